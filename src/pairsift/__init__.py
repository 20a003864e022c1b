"""A streaming filter for crawled image-text pairs.

    with pairsift.Sifter() as sifter:
        for verdict in sifter.score([pairsift.Pair(image=jpeg_bytes, text="A tabby cat")]):
            print(verdict.route, verdict.reason, verdict.score)

Each name is imported when it is first used, so that `import pairsift` is quick. docs/python.md is the manual.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Band",
    "Client",
    "Decision",
    "DerivedSignal",
    "Interrupted",
    "MeasuredSignal",
    "Pair",
    "PairsiftError",
    "Policy",
    "Reason",
    "Route",
    "Sample",
    "Sifter",
    "Summary",
    "Verdict",
    "calibrate",
    "decide",
    "run",
]

if TYPE_CHECKING:
    from pairsift.api.client import Client
    from pairsift.api.policy import Policy, decide
    from pairsift.api.records import Pair, Summary, Verdict
    from pairsift.api.sifter import Sifter, calibrate, run
    from pairsift.models.signals.base import DerivedSignal, MeasuredSignal, Sample
    from pairsift.schemas.errors import Interrupted, PairsiftError
    from pairsift.schemas.policy.model import Band
    from pairsift.schemas.records import Reason, Route
    from pairsift.schemas.routing.decide import Decision
else:  # mypy must not see `__getattr__`, or it would accept any misspelt name.
    _MODULES = {
        "api.client": ("Client",),
        "api.policy": ("Policy", "decide"),
        "api.records": ("Pair", "Summary", "Verdict"),
        "api.sifter": ("Sifter", "calibrate", "run"),
        "models.signals.base": ("DerivedSignal", "MeasuredSignal", "Sample"),
        "schemas.errors": ("Interrupted", "PairsiftError"),
        "schemas.policy.model": ("Band",),
        "schemas.records": ("Reason", "Route"),
        "schemas.routing.decide": ("Decision",),
    }

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
