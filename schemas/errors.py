"""The two kinds of failure: one stops the command, the other affects a single pair."""

from pairsift.schemas.records import Fault, Reason


class PairsiftError(Exception):
    """A failure that the user can act on. The message says what was wrong, where, and what to do."""


class Stopped(Exception):
    """Long work has given up, because the process was asked to stop."""


class Unreadable(Exception):
    """One record cannot be read. It goes to `dead`, and the work goes on."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.fault = Fault(reason, detail)

    def __str__(self) -> str:
        return f"{self.fault.reason}: {self.fault.detail}"
