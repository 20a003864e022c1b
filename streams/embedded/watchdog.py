"""Runs a command for as long as its own stdin stays open.

The parent holds the other end of that pipe, and the system closes it however the parent dies, SIGKILL included.
Usage: python watchdog.py LOCK_FILE COMMAND...
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading

from filelock import FileLock

GRACE_S = 8  # The command is killed this long after SIGTERM. Kafka then recovers from its log at the next start.
PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    """Has Linux kill the command if the watchdog itself is killed."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def main(lock_file: str, *command: str) -> int:
    with FileLock(lock_file):
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, preexec_fn=_die_with_parent if sys.platform == "linux" else None
        )

        def stop_at_eof() -> None:
            os.read(sys.stdin.fileno(), 1)
            child.terminate()
            try:
                child.wait(GRACE_S)
            except subprocess.TimeoutExpired:
                child.kill()

        threading.Thread(target=stop_at_eof, daemon=True).start()
        return child.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
