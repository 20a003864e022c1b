"""A policy's rules, each of which bounds one signal or one field of a pair, and the settings of its signals."""

import hashlib
import json
import math
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from pairsift.schemas.records import MARGIN, NAME, Measurements, Reason

EXACT_DIGITS = 15  # A longer whole number is an id, which a float would take for its neighbours.
FIELD_PREFIX = "field."  # A field's value is stored beside the signals, under its name after this.
ORIGINAL_SIZE = ("original_width", "original_height")  # img2dataset's fields for the size before it resized a picture.
ORIGINAL_SIGNALS = frozenset({"original_side", "original_aspect"})  # These read those two fields.


def _original_size(m: Measurements) -> list[float]:
    """Returns the shorter and the longer side before a downloader's resizing, or the picture's own if none is known."""
    found = (m.signals.values.get(FIELD_PREFIX + name) for name in ORIGINAL_SIZE)
    sides = [one.value for one in found if one and isinstance(one.value, float) and one.value >= 1]
    return sorted(sides if len(sides) == len(ORIGINAL_SIZE) else (m.image.width, m.image.height))


def _original_aspect(m: Measurements) -> float:
    shorter, longer = _original_size(m)
    return max(longer / shorter, m.image.aspect)


# Every measured pair has these signals, whatever its policy names.
BASIC_SIGNALS: dict[str, Callable[[Measurements], float]] = {
    "score": lambda m: m.score,
    "width": lambda m: m.image.width,
    "height": lambda m: m.image.height,
    "side": lambda m: m.image.side,
    "aspect": lambda m: m.image.aspect,
    "original_side": lambda m: min(_original_size(m)[0], m.image.side),
    "original_aspect": _original_aspect,
    "sharpness": lambda m: m.image.sharpness,
    "blankness": lambda m: m.image.blankness,
}


def value_of(m: Measurements, key: str) -> float | str | None:
    """Returns the value of a signal, or of a field whose name is given after FIELD_PREFIX."""
    if basic := BASIC_SIGNALS.get(key):
        return basic(m)
    return found.value if (found := m.signals.values.get(key)) else None


def comparable(value: object) -> float | str | None:
    """Returns a field's value as rules compare it, so that "0.9" from a CSV file equals 0.9, and "CC0" equals "cc0"."""
    text = (value if isinstance(value, str) else json.dumps(value)).strip().casefold()
    if text in ("", "null", "nan"):
        return None
    if text.isdecimal() and len(text) > EXACT_DIGITS:
        return text
    try:
        return number if math.isfinite(number := float(text)) else text
    except ValueError:
        return text


def _name(name: str) -> str:
    if NAME.fullmatch(name := name.strip().lower()):
        return name
    raise ValueError(f"{name!r} must start with a letter, and have at most 64 letters, digits and underscores")


def _rule_name(name: str) -> str:
    if name in list(Reason) and name != Reason.SMALL_IMAGE:  # The rule sets give that reason for a stricter bound.
        raise ValueError(f"{name} is a built-in reason, so a rule needs another name")
    return name


def _signal_name(name: str) -> str:
    if name == MARGIN or name in BASIC_SIGNALS:
        raise ValueError(f"{name} is built in, and has no settings")
    return name


def _asset_digest(digest: str) -> str:
    if len(digest) != 32 or digest.strip("0123456789abcdef"):
        raise ValueError("an asset is named by 32 hex digits, as `pairsift policy show` prints it")
    return digest


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_name)]
RuleName = Annotated[Name, AfterValidator(_rule_name)]
SignalName = Annotated[Name, AfterValidator(_signal_name)]
AssetDigest = Annotated[str, AfterValidator(_asset_digest)]
Bound = Annotated[float, Field(strict=True)]
Values = frozenset[Annotated[str | float, BeforeValidator(lambda value: "" if (c := comparable(value)) is None else c)]]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Action(StrEnum):
    """What becomes of a pair that fails a rule."""

    DROP = "drop"
    RECAPTION = "recaption"


class Missing(StrEnum):
    """What a rule does with a pair that has no value."""

    PASS = "pass"
    FAIL = "fail"


class SignalSetup(Section):
    """The settings of one signal. `kind` names its class, which gets the options and the assets as keywords."""

    kind: Name | None = None
    options: dict[str, JsonValue] = {}
    assets: dict[Name, AssetDigest] = {}

    @property
    def digest(self) -> str:
        """Identifies these settings in a stored value. It is empty for a signal that has none."""
        settings = self.model_dump(exclude_defaults=True)
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12] if settings else ""


class Rule(Section):
    """Bounds on a signal or on a field. The rule's name is the reason that a failing pair gets."""

    signal: Name | None = None
    field: Annotated[str, AfterValidator(_lower), Field(min_length=1, max_length=200)] | None = None
    min: Bound | None = None
    max: Bound | None = None
    one_of: Values | None = None
    none_of: Values = frozenset()
    missing: Annotated[Missing, BeforeValidator(_lower)] | None = None  # By default only `one_of` needs a value.
    action: Annotated[Action, BeforeValidator(_lower)] = Action.DROP

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.signal is None) == (self.field is None):
            raise ValueError("a rule needs either a `signal` or a `field`")
        if (self.min, self.max, self.one_of) == (None, None, None) and not self.none_of:
            if self.missing is not Missing.FAIL:
                raise ValueError("a rule needs a `min`, a `max`, `one_of` or `none_of`")
        elif self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is over max ({self.max})")
        return self

    @property
    def key(self) -> str:
        """The name under which a verdict stores this rule's value."""
        return self.signal or f"{FIELD_PREFIX}{self.field}"

    def value_in(self, m: Measurements) -> float | str | None:
        return value_of(m, self.key)

    def is_broken_by(self, m: Measurements) -> bool:
        """A rule skips measurements that were never given its signal, as a generated caption is given no fields."""
        if (value := self.value_in(m)) is None:
            needs_value = self.missing is Missing.FAIL if self.missing else self.one_of is not None
            return needs_value and self.key in m.signals.values
        if value in self.none_of or (self.one_of is not None and value not in self.one_of):
            return True
        if isinstance(value, str) and not value.isdecimal():  # Text is within no bounds.
            return self.min is not None or self.max is not None
        number = float(value)
        return (self.min is not None and number < self.min) or (self.max is not None and number > self.max)
