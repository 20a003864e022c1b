"""How large a pair may be."""

from dataclasses import replace

from pairsift.schemas.records import Fault, Pair, Reason

MIB = 1 << 20
IMAGE_BYTES = 20 * MIB
IMAGE_PIXELS = 110_000_000
IMAGE_SIDE = 200_000
DECODE_S = 30  # Of CPU time, for one image.
DECODE_BYTES_A_PIXEL = 12  # At most, with the copies that are made on the way to RGB.
TEXT_CHARS = 20_000
LABEL_CHARS = 2_000  # Each of key, source, lang and domain, and a fault's detail: these go into verdicts.
METADATA_BYTES = MIB  # With the url.
RAW_BYTES = 22 * MIB  # A pair at every limit above.
MESSAGE_BYTES = 24 * MIB  # Any record of `raw`, with its verdict.
# Of unpacked to packed size. A tar of tiny files shrinks to a fiftieth, and a run of one byte to a thousandth.
MAX_RATIO = 200
BATCH_BYTES = 64 * MIB  # A batch closes at this size, however few pairs it has.


def excess(pair: Pair) -> Fault | None:
    """The first limit that the pair is over."""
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
    """The pair itself or, when it is over a limit, as much of it as fits in a message, with the fault."""
    fault = pair.fault or excess(pair)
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
