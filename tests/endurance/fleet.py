"""Worker processes, and a supervisor that starts each again when it ends, as Kubernetes would."""

import itertools
import signal
import subprocess
import threading
from collections import Counter
from dataclasses import dataclass, field

SESSION_S = 4
KAFKA = ["-X", f"session.timeout.ms={SESSION_S * 1000}", "-X", "transaction.timeout.ms=6000"]


@dataclass(eq=False)
class Worker:
    role: str
    number: int
    process: subprocess.Popen = None
    is_ready: bool = False
    is_frozen: bool = False
    retired: threading.Event = field(default_factory=threading.Event)


class Fleet:
    def __init__(self, folder, command, options):
        """`options` are by role."""
        self._folder, self._command, self._options = folder, command, options
        self._numbers, self._threads, self._starting = itertools.count(), [], threading.Lock()
        self.workers, self.exits, self.tracebacks = [], Counter(), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            self.remove(worker, signal.SIGKILL)
        for thread in self._threads:
            thread.join()

    def add(self, role):
        self.workers.append(worker := Worker(role, next(self._numbers)))
        self._threads.append(threading.Thread(target=self._supervise, args=[worker]))
        self._threads[-1].start()

    def remove(self, worker, how=signal.SIGTERM):
        with self._starting:
            worker.retired.set()
            if worker.process:
                worker.process.send_signal(how)

    def serving(self, *roles):
        return [w for w in self.workers if w.role in roles and not w.retired.is_set()]

    def state_dir(self, worker):
        return self._folder / f"state{worker.number}"

    def _supervise(self, worker):
        # With a name a restarted worker fences its former self. Without, it waits for that one's timeouts.
        name = ["--worker-name", f"w{worker.number}"] if worker.number % 2 == 0 else []
        own = [
            "--state-dir",
            self.state_dir(worker),
            "--metrics-port",
            0,
            "--batch-wait",
            0.2,
            *name,
            *KAFKA,
            *self._options[worker.role],
        ]
        command = list(map(str, [*self._command, "worker", worker.role, *own]))
        with (self._folder / f"{worker.role}{worker.number}.log").open("a", buffering=1) as log:
            while not worker.retired.wait(0.1):
                with self._starting:
                    if worker.retired.is_set():
                        break
                    worker.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace")
                lines = []
                with worker.process as process:
                    for line in process.stderr:
                        lines.append(line)
                        log.write(line)
                        worker.is_ready |= "Ready to" in line
                    worker.is_ready = False
                log.write(f"-- ended with {process.returncode}\n")
                if process.returncode not in (0, -signal.SIGKILL, -signal.SIGTERM):
                    self.exits[lines[-1].strip()[:60] if process.returncode == 1 else process.returncode] += 1
                if any("Traceback" in line for line in lines):
                    self.tracebacks.append("".join(lines[-40:]))
