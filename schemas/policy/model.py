"""The policy: which pairs to accept, and which images are worth a new caption."""

# ruff: noqa: RUF012 (pydantic copies a field's default.)

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pairsift.schemas.policy.rules import AssetDigest, Rule, RuleName, Section, SignalName, SignalSetup
from pairsift.schemas.policy.shorthand import expanded
from pairsift.schemas.records import MARGIN, Measurements
from pairsift.schemas.words import PHRASE_CHARS, UNDETERMINED, language_code, phrase, subject

DEFAULT_BANK = "default"


def _language(tag: str) -> str:
    if code := language_code(tag):
        return code
    if tag.lower() == UNDETERMINED:
        raise ValueError("text of no known language always gets the default band")
    raise ValueError(f"{tag!r} is not a language code such as en or zh")


def _bank_name(name: str) -> str:
    return name if name == DEFAULT_BANK else _language(name)


def _placeholder(text: str) -> str:
    if words := phrase(text):
        return words
    raise ValueError(f"a placeholder needs a letter, and at most {PHRASE_CHARS} characters")


def _domain(name: str) -> str:
    return name.strip().casefold()


def subject_key(domain: str | None) -> str | None:
    """Returns the subject in a pair's `domain`, as a policy spells it.

    A host name gives None. It groups no pairs, though a band that names it still holds.
    """
    return _domain(name) if (name := subject(domain)) else None


Score = Annotated[float, Field(ge=-1, le=1, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Pixels = Annotated[int, Field(ge=1, strict=True)]
Language = Annotated[str, AfterValidator(_language)]
Domain = Annotated[str, AfterValidator(_domain)]


class Band(Section):
    """The margins to accept, or the scores if the policy has no bank. Both ends are included."""

    low: Score
    high: Score
    target: Share | None = None  # The share of decoys that passed when the band was fitted. Routing does not use it.

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is over high ({self.high})")
        return self


class LanguageBand(Band):
    domains: dict[Domain, Band] = {}


class ImageRules(Section):
    """What an image needs in order to be kept at all."""

    min_side: Pixels = 32
    max_blankness: Share = 0.999


class TextRules(Section):
    """What is done to a crawled text before it is scored."""

    clean: Annotated[bool, Field(strict=True)] = False


class RecaptionRules(Section):
    """What an image needs in order to be worth a new caption.

    The defaults pass a sharp photo of 224 px, whether it is upright, wide or padded to a square.
    """

    min_side: Pixels = 112
    max_aspect: Annotated[float, Field(ge=1, strict=True)] = 4.0
    min_sharpness: Annotated[float, Field(ge=0, strict=True)] = 15.0
    max_blankness: Share = 0.95


class DedupRules(Section):
    """Which copies of a picture stay."""

    max_captions: Annotated[int, Field(ge=1, le=1000, strict=True)] = 5  # The kept file's different good captions.
    min_cosine: Annotated[float, Field(ge=0.5, le=1, strict=True)] | None = None  # By default, the model's own.


class Policy(Section):
    """The bands and rules that route pairs. It holds only for scores from the model with this `fingerprint`."""

    fingerprint: str
    model: str | None = None  # Only names the fingerprint in messages.
    default: Band
    languages: dict[Language, LanguageBand] = {}
    domains: dict[Domain, Band] = {}
    unreadable: frozenset[Language] = frozenset()
    placeholders: frozenset[Annotated[str, AfterValidator(_placeholder)]] = frozenset()
    recaption_below: Score | None = None
    text: TextRules = TextRules()
    image: ImageRules = ImageRules()
    recaption: RecaptionRules = RecaptionRules()
    banks: dict[Annotated[str, AfterValidator(_bank_name)], AssetDigest] = {}
    signals: dict[SignalName, SignalSetup] = {}
    rules: dict[RuleName, Rule] = {}
    dedup: DedupRules | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, table: object) -> object:
        return expanded(table)

    @model_validator(mode="after")
    def _has_banks(self) -> Self:
        if self.banks and DEFAULT_BANK not in self.banks:
            raise ValueError("[banks] needs a `default`, for the languages that have no bank of their own")
        if not self.banks and (names := [name for name, rule in self.rules.items() if rule.signal == MARGIN]):
            raise ValueError(
                f"the rule {names[0]} bounds the margin, which needs [banks]: `pairsift calibrate` fits them"
            )
        return self

    def __eq__(self, other: object) -> bool:
        """The order of the rules counts, since a verdict's reason is the first that failed."""
        return isinstance(other, Policy) and super().__eq__(other) and list(self.rules) == list(other.rules)

    @property
    def asset_digests(self) -> set[str]:
        return {*self.banks.values(), *(digest for setup in self.signals.values() for digest in setup.assets.values())}

    @property
    def banded_name(self) -> str:
        """The name of the signal that the bands apply to."""
        return MARGIN if self.banks else "score"

    def banded(self, m: Measurements) -> float | None:
        """Returns the value that the bands apply to. It is None for a pair that has yet to get its margin."""
        return m.margin if self.banks else m.score

    def banded_decoys(self, m: Measurements) -> tuple[float, ...]:
        """Returns what `banded` would be for the same text with a few unrelated pictures."""
        return m.signals.decoy_margins if self.banks else m.decoys.scores if m.decoys else ()

    def bank_for(self, lang: str) -> str | None:
        return self.banks.get(lang) or self.banks.get(DEFAULT_BANK)

    def holds_for(self, measurements: Measurements) -> bool:
        return measurements.fingerprint == self.fingerprint

    def band_for(self, lang: str, domain: str | None = None) -> Band:
        """Returns the most specific band: for language and domain, then domain, then language, then the default."""
        language = self.languages.get(lang)
        name = _domain(domain or "")
        if language and name in language.domains:
            return language.domains[name]
        return self.domains.get(name) or language or self.default
