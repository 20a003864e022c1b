"""Finds the code of a signal by its name: among those passed in, pairsift's own, or an installed package's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import entry_points

from pairsift.models.clip.embedder import Embedder
from pairsift.models.signals.base import DerivedSignal, MeasuredSignal, Signal
from pairsift.models.signals.classifier import Classifier
from pairsift.models.signals.excluded import Excluded
from pairsift.models.signals.head import Head
from pairsift.models.signals.prompts import Prompts
from pairsift.models.signals.repeated_image import RepeatedImage
from pairsift.models.signals.text_only import TextOnly
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.rules import BASIC_SIGNALS
from pairsift.schemas.records import MARGIN, NAME

ENTRY_POINTS = "pairsift.signals"
BUILT_IN: dict[str, type[Signal]] = {
    signal.name: signal for signal in (Classifier, Excluded, Head, Prompts, RepeatedImage, TextOnly)
}
RESERVED = frozenset({MARGIN, *BASIC_SIGNALS, *BUILT_IN})

SignalCode = type[Signal] | Signal  # A class, or an object that its user has already set up.


def _no_scorer() -> Embedder:
    raise PairsiftError("This process has no model to score with.")


@dataclass(frozen=True, slots=True)
class Catalog:
    """The signals that this process can take. A policy holds only their names, and never a path to import."""

    passed: tuple[SignalCode, ...] = ()
    installed: bool = True  # A router leaves installed packages alone, since it needs none of their code.
    scorer: Callable[[], Embedder] = _no_scorer  # A signal calls it only when it measures, as it may load weights.

    def __post_init__(self) -> None:
        for code in self.passed:
            _check(code, name := getattr(code, "name", None))
            if not (isinstance(name, str) and NAME.fullmatch(name)) or name in RESERVED:
                raise PairsiftError(
                    f"The signal {code!r} needs a `name` of small letters, digits and underscores that is not built in."
                )

    def find(self, kind: str) -> SignalCode | None:
        if found := BUILT_IN.get(kind) or next((code for code in self.passed if code.name == kind), None):
            return found
        for entry in entry_points(group=ENTRY_POINTS, name=kind) if self.installed else ():
            try:
                code: SignalCode = entry.load()
            except Exception as error:  # It is the user's own package, which may raise anything.
                raise PairsiftError(f"The signal {kind} cannot be loaded from {entry.value}: {error!r}") from error
            _check(code, kind)
            return code
        return None

    def names(self) -> Iterable[str]:
        return sorted({*RESERVED, *(code.name for code in self.passed), *entry_points(group=ENTRY_POINTS).names})


def _check(code: object, name: object) -> None:
    if not issubclass(code if isinstance(code, type) else type(code), MeasuredSignal | DerivedSignal):
        raise PairsiftError(f"The signal {name or code!r} must subclass pairsift.MeasuredSignal or DerivedSignal.")
