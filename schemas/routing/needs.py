"""Works out which signals and fields a policy needs, and which of them a pair's measurements lack."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from pairsift.schemas.limits import LABEL_CHARS
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import (
    BASIC_SIGNALS,
    FIELD_PREFIX,
    ORIGINAL_SIGNALS,
    ORIGINAL_SIZE,
    SignalSetup,
    comparable,
)
from pairsift.schemas.records import MARGIN, Measurements, Pair, Proposal, SignalValue, Verdict

LABELS = ("key", "url", "source", "lang", "domain")  # The fields of a pair that are not in its metadata.
SETUP_CHARS = 12

Measured = TypeVar("Measured", Proposal, Verdict)


class Needs:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        bounded = [rule.signal for rule in policy.rules.values() if rule.signal]
        plain = {name: SignalSetup() for name in bounded if name != MARGIN and name not in BASIC_SIGNALS}
        self.setups = plain | policy.signals  # This leaves out the margin, whose setup depends on the language.
        self.fields = {rule.field for rule in policy.rules.values() if rule.field}
        self.fields.update(ORIGINAL_SIZE if ORIGINAL_SIGNALS.intersection(bounded) else ())
        self._digests = {name: setup.digest for name, setup in self.setups.items()}

    def setup_digest(self, name: str, lang: str) -> str:
        return (self.policy.bank_for(lang) or "")[:SETUP_CHARS] if name == MARGIN else self._digests[name]

    def unmet(self, m: Measurements) -> list[str]:
        """Returns the signals that `m` lacks, or has from other settings or assets than the policy's."""
        values, names = m.signals.values, [MARGIN, *self._digests] if self.policy.banks else self._digests
        return [name for name in names if name not in values or values[name].setup != self.setup_digest(name, m.lang)]

    def lacks_fields(self, m: Measurements) -> bool:
        return any(FIELD_PREFIX + name not in m.signals.values for name in self.fields)

    def with_fields(self, m: Measurements, pair: Pair) -> Measurements:
        """Adds the pair's values of the fields that the rules name. A value that `m` has already stays."""
        if not self.lacks_fields(m):
            return m
        metadata = None
        with suppress(ValueError, RecursionError):  # A crawler may send any text as metadata.
            metadata = json.loads(pair.metadata or "{}")
        found = {FIELD_PREFIX + name: SignalValue(_field(name, pair, metadata)) for name in sorted(self.fields)}
        return replace(m, signals=replace(m.signals, values=found | m.signals.values))


def remeasured(record: Measured, change: Callable[[Measurements], Measurements]) -> Measured:
    """Returns the record with `change` applied to the measurements of its crawled text and of its caption."""
    caption = record.caption and replace(record.caption, measurements=change(record.caption.measurements))
    return replace(record, measurements=record.measurements and change(record.measurements), caption=caption)


def _field(name: str, pair: Pair, metadata: Any) -> float | str | None:
    label = getattr(pair, name) if name in LABELS else None
    value = comparable(_lookup(name, metadata) if label is None else label)
    # JSON can spell half an emoji, which Avro's UTF-8 cannot hold.
    return value[:LABEL_CHARS].encode(errors="replace").decode() if isinstance(value, str) else value


def _lookup(name: str, table: Any) -> Any:
    """Finds a key in any letter case. A name with dots, such as `exif.model`, may also lead into nested objects."""
    if not isinstance(table, dict):
        return None
    folded = {key.strip().lower(): value for key, value in table.items()}
    outer, dot, inner = name.partition(".")
    return _lookup(inner, folded.get(outer)) if dot and name not in folded else folded.get(name)
