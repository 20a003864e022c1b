"""Strangers' images are decoded in child processes, so that one which kills or hangs the decoder costs only itself."""

import os
import pickle
import queue
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.limits import DECODE_BYTES_A_PIXEL, DECODE_S, IMAGE_PIXELS, MIB
from pairsift.schemas.records import Reason

ASLEEP_FACTOR = 4  # A decoder that waits for ever uses no CPU time. It gets this many times the limit on the clock.
NO_MEMORY = "This machine has too little memory left to decode an image. No pair is dead for it."
# Left alone, glibc hands each image's memory back to the system, and the page faults cost a quarter of the time.
_CHILD_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(8 * MIB),
    "MALLOC_TOP_PAD_": str(16 * MIB),
}

T = TypeVar("T")


class _ChildDied(Exception):
    """A decoder process ended before it answered. The message names the signal or the exit status."""


class _Pipe:
    """Sends pickles over a socket. multiprocessing's pipe would copy each image four times, and take the interpreter's
    lock for each piece."""

    def __init__(self, end: socket.socket) -> None:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * MIB)
        self._end, self._incoming = end, end.makefile("rb")

    def send(self, message: object) -> None:
        self._end.sendall(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def recv(self) -> Any:
        try:
            return pickle.load(self._incoming)
        except pickle.UnpicklingError as error:  # The message was cut short.
            raise EOFError from error

    def close(self) -> None:
        self._incoming.close()
        self._end.close()


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._pipe = _Pipe(ours)
        self._answered = select.poll()
        self._answered.register(ours, select.POLLIN)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | _CHILD_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C must leave it to finish the last batch.
            )
        try:
            self._pipe.recv()
        except EOFError:
            raise PairsiftError(f"A decoder process could not start: it ended with {self.end()}.") from None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], limit_s: float) -> Any:
        try:
            self._pipe.send((function, arguments, limit_s))
            # The wait is cut into slices, so that a machine which was frozen for an hour has used up only one.
            if any(self._answered.poll(1000 * limit_s * ASLEEP_FACTOR / 100) for _ in range(100)):
                return self._pipe.recv()
        except (EOFError, OSError):
            if (how := self.end()) != "SIGPROF":
                raise _ChildDied(how) from None
        self.end()
        raise Unreadable(Reason.DECODER_HUNG, f"decoding the image took over {limit_s:g} s")

    def end(self) -> str:
        """Ends the process, and returns the signal or the exit status that it ended with."""
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        status = self._process.wait()
        return signal.Signals(-status).name if status < 0 else f"status {status}"


_idle: queue.LifoQueue[_Child] = queue.LifoQueue()


def run_in_subprocess(function: Callable[..., T], *arguments: Any, limit_s: float = DECODE_S) -> T:
    """Calls the function in a child process. The pool grows to as many children as threads have needed at once.

    `limit_s` limits CPU time, so a busy machine does not make an image time out. This raises whatever the function
    raises, or `Unreadable` if the child hangs or dies twice.
    """
    try:
        child = _idle.get_nowait()
    except queue.Empty:
        child = _Child()
    try:
        answer = child.call(function, arguments, limit_s)
    except _ChildDied:  # The image may not be the cause. A second try in a new child shows whether it is.
        try:
            answer = (child := _Child()).call(function, arguments, limit_s)
        except _ChildDied as ended:
            if (needed := _memory_needed(str(ended))) and not _has_memory(needed):
                raise PairsiftError(NO_MEMORY) from None
            raise Unreadable(Reason.DECODER_CRASHED, f"the image ended its decoder twice, with {ended}") from None
    _idle.put(child)
    result: T
    result, error = answer
    if isinstance(error, MemoryError):
        raise PairsiftError(NO_MEMORY)
    if error:
        raise error
    return result


def end_idle_decoders() -> None:
    """Ends every child that is not decoding right now. A later call of `run_in_subprocess` starts a new one."""
    with suppress(queue.Empty):
        while True:
            _idle.get_nowait().end()


def _memory_needed(ending: str) -> int | None:
    """Returns the most memory that a child with this ending can have lacked, or None if memory was not the cause.

    When memory runs out, the kernel kills a process, or the resizer aborts it.
    """
    return {"SIGKILL": DECODE_BYTES_A_PIXEL * IMAGE_PIXELS, "SIGABRT": 64 * MIB}.get(ending)


def _has_memory(size: int) -> bool:
    child = _Child()
    try:
        return bool(child.call(_allocate, (size,), DECODE_S)[0])
    except _ChildDied:
        return False
    finally:
        child.end()


def _allocate(size: int) -> int:
    return len(b"x" * size)


def _serve(pipe: _Pipe) -> None:
    """Runs in the child, and answers calls until the parent's end of the pipe closes, however the parent ends."""
    import resource

    import pairsift.models.image.preprocess  # noqa: F401  A broken installation must show before any image can be blamed.

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to all of a service's processes.
    pipe.send(None)
    while True:
        function, arguments, limit_s = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, limit_s)  # Unhandled, its signal ends the process even inside C code.
        try:
            pipe.send((function(*arguments), None))
        except Exception as error:
            pipe.send((None, error))
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(_Pipe(socket.socket(fileno=int(sys.argv[1]))))
