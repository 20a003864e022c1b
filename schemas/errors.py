"""pairsift's errors. A `PairsiftError` ends a command or a call, and `Unreadable` affects only one pair."""

from pairsift.schemas.records import Fault, Reason


class PairsiftError(Exception):
    """A failure that the user can act on. The message says what was wrong, where, and what to do."""


class Interrupted(PairsiftError):
    """A job ended before it was done, because its caller asked it to stop."""


class Stopped(Exception):
    """Raised inside a worker's loop when a long wait gives up because the worker was asked to stop."""


class Unreadable(Exception):
    """One record cannot be read. It goes to `dead`, and the work goes on."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.fault = Fault(reason, detail)

    def __str__(self) -> str:
        return f"{self.fault.reason}: {self.fault.detail}"
