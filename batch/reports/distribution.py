"""Counts the values of one signal or field, whose range is not known beforehand, in bounded memory."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

DIGITS = 4
MAX_TEXTS = 1000
TAIL = 0.01  # A range leaves out this share of the values at each end, so that one outlier cannot flatten a plot.
LARGEST = 1e300  # The distance between any two counted values must be finite.

Group = TypeVar("Group")


@dataclass(slots=True)
class Distribution(Generic[Group]):
    """Counts values by group. A number keeps `digits` significant digits, and the side of them that it lies on.

    So the counts are exact for any bound of that many digits.
    """

    digits: int = DIGITS
    numbers: Counter[tuple[float, Group]] = field(default_factory=Counter)
    texts: Counter[str] = field(default_factory=Counter)
    other_texts: int = 0  # These came after MAX_TEXTS different ones.
    missing: int = 0

    def add(self, value: float | str | None, group: Group) -> None:
        if value is None:
            self.missing += 1
        elif not isinstance(value, str):
            value = min(max(value, -LARGEST), LARGEST)
            self.numbers[math.nextafter(float(f"{value:.{self.digits}g}"), value), group] += 1
        elif value in self.texts or len(self.texts) < MAX_TEXTS:
            self.texts[value] += 1
        else:
            self.other_texts += 1

    @property
    def with_value(self) -> int:
        return self.numbers.total() + self.texts.total() + self.other_texts

    def ticks(self, bounds: Iterable[float] = (), most: int = 10) -> list[float]:
        """Returns round numbers that span the bounds and all but the outliers. There must be some number."""
        values, total, seen = list(bounds), self.numbers.total(), 0
        for (value, _), count in sorted(self.numbers.items(), key=lambda item: item[0][0]):
            if seen + count > TAIL * total and seen < (1 - TAIL) * total:
                values.append(value)
            seen += count
        return round_ticks(min(values), max(values), most)


def round_ticks(low: float, high: float, most: int) -> list[float]:
    """Returns evenly spaced round numbers from `low` to `high`, with about `most` steps or fewer between them."""
    if high - low <= max(abs(low) * 1e-6, 1e-12):
        low, high = low - (abs(low) / 10 or 1), high + (abs(low) / 10 or 1)
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (unit * factor) <= most)
    steps = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    return [float(f"{n * step:.12g}") for n in steps]
