"""Works out what each bound on one signal or field would keep, with the bands and the other rules as they are."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from typing import Any

from pairsift.batch.calibration.observations import Observation
from pairsift.batch.reports.distribution import DIGITS, Distribution
from pairsift.batch.reports.gallery import thumbnail
from pairsift.models.signals.reading import current_banded, signal_keys, was_taken
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import BASIC_SIGNALS, FIELD_PREFIX, Missing, Rule, value_of
from pairsift.schemas.records import Route
from pairsift.schemas.routing.decide import decide

DEFAULT_BOUNDS = 20
MAX_SAMPLES = 1000


@dataclass(frozen=True, slots=True)
class Bound:
    """One row of a signal's sweep. Each share is of all the pairs, and a retention counts those accepted as crawled."""

    bound: float
    pairs: int
    under: float
    over: float
    retention_as_min: float
    retention_as_max: float

    def flat(self) -> dict[str, Any]:
        return asdict(self)


def signal_key(name: str, policy: Policy) -> str:
    """Finds the signal or the field that the user means, by its own name or by the name of a rule on it."""
    name, known = name.strip().lower(), list(dict.fromkeys([*signal_keys(policy), *BASIC_SIGNALS]))
    for key in (name, FIELD_PREFIX + name, name in policy.rules and policy.rules[name].key):
        if key and key in known:
            return key
    raise PairsiftError(
        f"The policy has no signal, field or rule {name!r}. These can be swept: {', '.join(known)}. "
        "For another, pass a --policy with a rule on it."
    )


class SignalSweep:
    """Each bound stands in for all the policy's rules on this key."""

    def __init__(self, policy: Policy, key: str, bounds: Sequence[float] | None, *, with_samples: bool) -> None:
        self.policy, self.key, self._bounds, self._with_samples = policy, key, bounds, with_samples
        self.own_rules = {name: rule for name, rule in policy.rules.items() if rule.key == key}
        others = {name: rule for name, rule in policy.rules.items() if name not in self.own_rules}
        self._others = policy.model_copy(update={"rules": others})
        missing = Missing.FAIL if any(rule.missing is Missing.FAIL for rule in self.own_rules.values()) else None
        self._any_bound = Rule.model_construct(signal=key, min=-math.inf, missing=missing)
        digits = [len(Decimal(repr(bound)).normalize().as_tuple().digits) for bound in bounds or ()]
        self._values = Distribution[bool](max([DIGITS, *digits]))  # By whether all else accepts the pair.
        self._samples: dict[float, Observation] = {}
        self._always_kept = 0
        self.thumbnails: dict[str, str] = {}
        self.pairs = self.left_out = 0

    def add(self, observation: Observation) -> None:
        m = observation.measurements
        if not was_taken(m, self.key) or current_banded(m, self.policy) is None:
            self.left_out += 1
            return
        value, accepted = value_of(m, self.key), decide(m, self._others).route is Route.ACCEPT
        self.pairs += 1
        self._values.add(value, accepted)
        if value is None or isinstance(value, str):
            self._always_kept += accepted and not self._any_bound.is_broken_by(m)
        elif self._with_samples and accepted:
            self._sample(observation, value)

    def _sample(self, observation: Observation, value: float) -> None:
        """Keeps the first pair of each two-digit value."""
        if len(self._samples) < MAX_SAMPLES and (near := float(f"{value:.2g}")) not in self._samples:
            self._samples[near] = replace(observation, image=None, metadata=None)
            if observation.image and (uri := thumbnail(observation.image)):
                self.thumbnails[observation.id] = uri

    def samples(self, start: float, end: float) -> list[tuple[float, Observation]]:
        """Returns pairs that all else accepts, with values from `start` to just under `end`, the lowest first."""
        found = [(value_of(seen.measurements, self.key), seen) for _, seen in sorted(self._samples.items())]
        return [(value, seen) for value, seen in found if isinstance(value, int | float) and start <= value < end]

    def rows(self) -> list[Bound]:
        if not self._values.numbers:
            raise PairsiftError(f"No pair has a number for {self.key}, so there is nothing to sweep. {self._why()}")
        return [self._row(bound) for bound in self._bounds or self._values.ticks(most=DEFAULT_BOUNDS)]

    def _why(self) -> str:
        if self._values.texts:
            return "Its values are text, and the report lists the commonest."
        return "Check its spelling." if self.pairs else "Apply a policy that names it, and run `pairsift replay`."

    def _row(self, bound: float) -> Bound:
        under, over, kept = [0, 0], [0, 0], self._always_kept
        for (value, accepted), count in self._values.numbers.items():
            kept += count * accepted
            if value != bound:
                (under if value < bound else over)[accepted] += count
        counts = (sum(under), sum(over), kept - under[True], kept - over[True])
        return Bound(bound, self.pairs, *(round(count / self.pairs, 4) for count in counts))
