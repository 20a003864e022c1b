"""A real PostgreSQL server with pgvector, on the loopback address."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager

from tests.support import eventually, free_ports, program


@contextmanager
def running_postgres(*settings):
    initdb, server, is_ready = map(program, ("initdb", "postgres", "pg_isready"))
    user, [port] = "nobody" if os.geteuid() == 0 else None, free_ports(1)  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run([initdb, "-D", "data", "-U", "pairsift", "--auth=trust", "--no-sync"], check=True, **options)
        command = [server, "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", *settings]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
            try:
                eventually(lambda: not subprocess.call([is_ready, "-q", "-h", "127.0.0.1", "-p", str(port)]))
                yield f"postgresql://pairsift@127.0.0.1:{port}/postgres"
            finally:
                process.send_signal(signal.SIGQUIT)
