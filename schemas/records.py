"""The records that flow through pairsift. `avro/` has their wire form, with a note on every field."""

import hashlib
import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from pairsift.schemas.words import UNDETERMINED

NAME = re.compile("[a-z][a-z0-9_]{0,63}")  # The form of a rule's or a signal's name.
MARGIN = "margin"


class Route(StrEnum):
    """Where a verdict sends its pair. Each route has an output topic."""

    ACCEPT = "accept"
    RECAPTION = "recaption"
    DROP = "drop"
    DEAD = "dead"


class Reason(StrEnum):
    """Why a pair took its route. The name of any rule in a policy is a reason too, though it is not listed here."""

    IN_BAND = "in_band"
    BELOW_BAND = "below_band"
    ABOVE_BAND = "above_band"
    JUNK_TEXT = "junk_text"
    UNREADABLE_LANGUAGE = "unreadable_language"
    JUNK_IMAGE = "junk_image"
    SMALL_IMAGE = "small_image"
    CAPTION_REJECTED = "caption_rejected"
    BLOCKED = "blocked"
    NEAR_DUPLICATE = "near_duplicate"
    SUPERSEDED = "superseded"  # In a proposal only: this dead record has been read after all, under another id.
    # The causes of a dead record. They stand last, since DEAD_CAUSES takes all from here on.
    NOT_AVRO = "not_avro"
    UNKNOWN_SCHEMA = "unknown_schema"
    BROKEN_RECORD = "broken_record"
    BAD_ROW = "bad_row"
    TRUNCATED_FILE = "truncated_file"
    NO_IMAGE = "no_image"
    MISSING_IMAGE = "missing_image"
    URI_NOT_ALLOWED = "uri_not_allowed"
    DOWNLOAD_FAILED = "download_failed"
    NOT_AN_IMAGE = "not_an_image"
    BROKEN_IMAGE = "broken_image"
    IMAGE_TOO_LARGE = "image_too_large"
    DECODER_CRASHED = "decoder_crashed"
    DECODER_HUNG = "decoder_hung"
    TEXT_TOO_LONG = "text_too_long"
    METADATA_TOO_LARGE = "metadata_too_large"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not (isinstance(value, str) and NAME.fullmatch(value)):
            return None
        reason = str.__new__(cls, value)
        reason._name_, reason._value_ = value.upper(), value
        return reason

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return Reason, (self.value,)  # Some versions of Python would pickle the name, which only listed reasons have.


DEAD_CAUSES = tuple(Reason)[tuple(Reason).index(Reason.NOT_AVRO) :]


class TextFlag(StrEnum):
    """The kinds of junk text."""

    EMPTY = "empty"
    FILE_NAME = "file_name"
    URL = "url"
    PLACEHOLDER = "placeholder"
    KEYWORDS = "keywords"
    # Only a generated text can have the flags below.
    LOOPING = "looping"
    CUT_OFF = "cut_off"
    MALFORMED = "malformed"
    REFUSED = "refused"
    IMAGE_GONE = "image_gone"


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a pair or a record cannot be read. `data` holds the bytes that could not be read, if any are kept."""

    reason: Reason
    detail: str
    data: bytes | None = None


@dataclass(frozen=True, slots=True)
class Pair:
    """An image and its text, as crawled. `image` holds the bytes of the image file, and `metadata` a JSON object."""

    image: bytes | None = None
    text: str = ""
    key: str | None = None
    url: str | None = None
    source: str | None = None
    lang: str | None = None
    domain: str | None = None
    metadata: str | None = None
    fault: Fault | None = None
    image_uri: str | None = None

    @property
    def bytes_sha256(self) -> str | None:
        """The SHA-256 of the image, or else of a record that could not be read, which may be a bare image file."""
        data = self.image or (self.fault.data if self.fault else None)
        return hashlib.sha256(data).hexdigest() if data else None


@dataclass(frozen=True, slots=True)
class ImageFacts:
    """What decoding tells about an image. `blankness` is the share of its pixels that have the median colour."""

    sha256: str
    format: str
    width: int
    height: int
    sharpness: float
    blankness: float

    @property
    def side(self) -> int:
        return min(self.width, self.height)

    @property
    def aspect(self) -> float:
        return max(self.width, self.height) / self.side


@dataclass(frozen=True, slots=True)
class Decoys:
    """How a text scores against other images of its feed, which are called decoys."""

    rank: float
    scores: tuple[float, ...]
    echo: float | None


@dataclass(frozen=True, slots=True)
class SignalValue:
    """One signal of one pair. `setup` identifies the settings and assets that it was made with, `version` the code."""

    value: float | str | None
    setup: str = ""
    version: str = ""


@dataclass(frozen=True, slots=True)
class Signals:
    """The measurements that depend on a policy, and that a replay keeps up to date."""

    values: dict[str, SignalValue] = field(default_factory=dict, hash=False)
    decoy_margins: tuple[float, ...] = ()  # The text's margins with a few pictures of the bank.
    embedded: bool = False  # Whether the pair's embeddings have been kept.


NO_SIGNALS = Signals()


@dataclass(frozen=True, slots=True)
class Vectors:
    """The embeddings of an image and of a text, as little-endian float16, from the model with this fingerprint.

    The image's `thumbnail` confirms that two pictures are copies, and `file_size` helps to choose between them.
    """

    fingerprint: str
    image: bytes = field(repr=False)
    text: bytes = field(repr=False)
    thumbnail: bytes = field(default=b"", repr=False)
    file_size: int = 0


@dataclass(frozen=True, slots=True)
class Measurements:
    """All that a policy needs to route a pair. `fingerprint` identifies the model that gave the score.

    A stored verdict has no `vectors`. They travel in a proposal, and the router keeps them on a topic of their own.
    """

    fingerprint: str
    score: float
    lang: str
    domain: str | None
    text_flag: TextFlag | None
    phrase: str | None
    image: ImageFacts
    decoys: Decoys | None = None
    signals: Signals = NO_SIGNALS
    vectors: Vectors | None = field(default=None, compare=False)
    cleaned_text: str | None = None  # The text that was measured, if cleaning changed the crawled one.

    def text_of(self, pair: Pair) -> str:
        """Returns the pair's own text as it was measured."""
        return pair.text if self.cleaned_text is None else self.cleaned_text

    @property
    def margin(self) -> float | None:
        found = self.signals.values.get(MARGIN)
        return found.value if found and isinstance(found.value, float) else None


@dataclass(frozen=True, slots=True)
class Caption:
    """A text that a VLM wrote for an image, with its measurements."""

    text: str
    measurements: Measurements
    model: str
    prompt: str
    details: str | None = None
    nameless: str | None = None
    detection: str | None = None


@dataclass(frozen=True, slots=True)
class Resent:
    """Marks a pair that pairsift itself has put back on `raw`."""

    counted: bool
    arrived_at: int
    caption: Caption | None = None


@dataclass(frozen=True, slots=True)
class Mark:
    """What dedup has against a pair: it is a copy of `duplicate_of`, or its picture has many unrelated texts."""

    duplicate_of: str | None = None
    repeated: bool = False


UNMARKED = Mark()
REPEATED_IMAGE = Reason("repeated_image")  # It is not listed, since a policy may have a rule of this name.
MANY_TEXTS = "found by dedup"  # This detail tells dedup's `repeated_image` from that of the policy's rule.


class _Measured:
    """Gives the codec the signals of a record's measurements.

    On the wire they stand at the record's end, so that a program with an earlier schema can still read all before them.
    """

    __slots__ = ()
    measurements: Measurements | None
    caption: Caption | None

    @property
    def signals(self) -> Signals | None:
        return self.measurements.signals if self.measurements else None

    @property
    def caption_signals(self) -> Signals | None:
        return self.caption.measurements.signals if self.caption else None

    @property
    def vectors(self) -> Vectors | None:
        return self.measurements.vectors if self.measurements else None

    @property
    def caption_vectors(self) -> Vectors | None:
        return self.caption.measurements.vectors if self.caption else None


@dataclass(frozen=True, slots=True)
class Proposal(_Measured):
    """What a worker asks the router to decide on: a pair with its measurements, or with the fault that prevented them,
    or with the revision of the verdict to move it from."""

    id: str
    pair: Pair
    measurements: Measurements | None = None
    fault: Fault | None = None
    revision: int | None = None
    caption: Caption | None = None
    counted: bool = False
    arrived_at: int = 0
    mark: Mark | None = None  # None leaves the verdict's mark as it is.
    cleaning: bool = False  # Whether the text went through cleaning before it was measured.

    @property
    def cleaned_text(self) -> str | None:
        return self.measurements.cleaned_text if self.measurements else None


@dataclass(frozen=True, slots=True)
class SignalUpdate:
    """A replay's request to give a stored verdict new signals. It carries no pair, so it never moves one."""

    id: str
    revision: int
    signals: Signals
    caption_signals: Signals | None = None


@dataclass(frozen=True, slots=True)
class Verdict(_Measured):
    """The router's decision on one pair. `revision` goes up each time that the decision changes.

    `failed` has the reasons of all the rules that the pair failed, and `reason` is the first of them.
    """

    id: str
    revision: int
    route: Route
    reason: Reason
    detail: str | None
    policy_version: int
    key: str | None
    source: str | None
    text: str
    original_text: str | None
    measurements: Measurements | None
    duplicates: int = 0
    caption: Caption | None = None
    arrived_at: int = 0
    failed: tuple[Reason, ...] = ()
    duplicate_of: str | None = None

    @property
    def mark(self) -> Mark:
        if self.duplicate_of:
            return Mark(self.duplicate_of)
        return Mark(repeated=True) if self.detail == MANY_TEXTS and self.route is Route.DROP else UNMARKED

    @property
    def own_route(self) -> Route:
        """The route that the pair would take without dedup, which marks only pairs that would not be dropped."""
        if self.mark == UNMARKED:
            return self.route
        return Route.RECAPTION if self.failed[1:] else Route.ACCEPT

    uncleaned_text: str | None = None  # The crawled text, if cleaning changed it.

    @property
    def recaptioned(self) -> bool:
        """Whether `text` is the generated one."""
        return self.original_text is not None

    @property
    def is_blocked(self) -> bool:
        """Whether the pair has been taken down. A stored dead record may have the same reason, from its crawler."""
        return self.route is Route.DROP and self.reason is Reason.BLOCKED

    @property
    def own_text(self) -> str:
        """The pair's own text as it was scored, which is after cleaning, and never a generated one."""
        return self.text if self.original_text is None else self.original_text

    @property
    def crawled_text(self) -> str:
        return self.own_text if self.uncleaned_text is None else self.uncleaned_text

    @property
    def lang(self) -> str:
        """The language of the crawled text, which counts and limits go by even after re-captioning."""
        return self.measurements.lang if self.measurements else UNDETERMINED

    @property
    def image_sha256(self) -> str | None:
        return self.measurements.image.sha256 if self.measurements else None

    @property
    def judged(self) -> Measurements | None:
        """The measurements of `text`."""
        return self.caption.measurements if self.caption and self.recaptioned else self.measurements


@dataclass(frozen=True, slots=True)
class Routed:
    """A pair with its verdict, as the topics `accepted`, `recaption`, `dropped` and `dead` hold it."""

    pair: Pair
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class AppliedPolicy:
    version: int
    toml: str
    automatic: bool = False  # Whether pairsift may replace this version with one that it has fitted to the feed.
    fitted_from: int = 0  # The version that calibration started from, or 0 if pairsift did not fit this one.


@dataclass(frozen=True, slots=True)
class AssetPart:
    """One of the `count` parts of an asset, which is split so that each part fits any broker's limit."""

    digest: str
    index: int
    count: int
    data: bytes


@dataclass(frozen=True, slots=True)
class Block:
    """A takedown. `digest` is a line of one of the forms in blocks.py."""

    digest: str


def cause_of_death(reason: str, detail: str) -> tuple[Reason, str]:
    """Maps a crawler's own words for a failure to a reason and a detail. An unknown reason counts as a failed
    download."""
    return (Reason(reason), detail) if reason in DEAD_CAUSES else (Reason.DOWNLOAD_FAILED, f"{reason}: {detail}")


def pair_id(image: bytes, text: str) -> str:
    return id_from(hashlib.sha256(image).hexdigest(), text)


def id_from(image_sha256: str, text: str) -> str:
    return hashlib.sha256(b"pair" + bytes.fromhex(image_sha256) + text.encode()).hexdigest()[:32]


def record_id(record: bytes) -> str:
    """Returns the id of a record that holds no image."""
    return hashlib.sha256(b"record" + record).hexdigest()[:32]
