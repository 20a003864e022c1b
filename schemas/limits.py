"""The limits on a pair's size, and what becomes of a pair that is over one."""

from dataclasses import replace

from pairsift.schemas.records import Fault, Pair, Reason

MIB = 1 << 20
IMAGE_BYTES = 20 * MIB
IMAGE_PIXELS = 110_000_000
IMAGE_SIDE = 200_000
DECODE_S = 30  # The CPU time that decoding one image may take.
DECODE_BYTES_A_PIXEL = 12  # The most memory that a pixel takes, with the copies that are made on the way to RGB.
TEXT_CHARS = 20_000
LABEL_CHARS = 2_000  # The limit for each of key, source, lang, domain and a fault's detail, which go into verdicts.
METADATA_BYTES = MIB  # The url counts towards this too.
RAW_BYTES = 22 * MIB  # This holds a pair that is at every limit above.
MESSAGE_BYTES = 24 * MIB  # This holds any record of `raw` with its verdict.
# The largest ratio of unpacked to packed size. A tar of tiny files reaches 50, and a run of one byte 1,000.
MAX_RATIO = 200
BATCH_BYTES = 64 * MIB  # A batch closes at this size, however few pairs it has.


def limit_fault(pair: Pair) -> Fault | None:
    """Returns the fault for the first limit that the pair is over, or None."""
    if (size := len(pair.image or b"")) > IMAGE_BYTES:
        return image_too_large(size)
    if len(pair.text) > TEXT_CHARS:
        return Fault(Reason.TEXT_TOO_LONG, f"the text has {len(pair.text):,} characters; the limit is {TEXT_CHARS:,}")
    for name in ("key", "source", "lang", "domain", "image_uri"):
        if (size := len(getattr(pair, name) or "")) > LABEL_CHARS:
            return Fault(Reason.METADATA_TOO_LARGE, f"`{name}` has {size:,} characters; the limit is {LABEL_CHARS:,}")
    if (size := len(f"{pair.url or ''}{pair.metadata or ''}".encode())) > METADATA_BYTES:
        return Fault(
            Reason.METADATA_TOO_LARGE, f"url and metadata have {size:,} bytes; the limit is {METADATA_BYTES:,}"
        )
    return None


def image_too_large(size: int) -> Fault:
    return Fault(Reason.IMAGE_TOO_LARGE, f"the image has {size:,} bytes; the limit is {IMAGE_BYTES:,}")


def clip(label: str | None) -> str | None:
    return label and label[:LABEL_CHARS]


def truncate_to_limits(pair: Pair) -> Pair:
    """Cuts a pair that is over a limit down to what fits in a message, and sets its fault. Other pairs stay as they
    are."""
    fault = pair.fault or limit_fault(pair)
    if fault is None:
        return pair
    image = pair.image if len(pair.image or b"") <= IMAGE_BYTES else None
    data = fault.data and fault.data[: IMAGE_BYTES - len(image or b"")]
    return replace(
        pair,
        image=image,
        text=pair.text[:TEXT_CHARS],
        key=clip(pair.key),
        url=clip(pair.url),
        image_uri=clip(pair.image_uri),
        source=clip(pair.source),
        lang=clip(pair.lang),
        domain=clip(pair.domain),
        metadata=pair.metadata if len((pair.metadata or "").encode()) <= METADATA_BYTES else None,
        fault=Fault(fault.reason, fault.detail[:LABEL_CHARS], data),
    )
