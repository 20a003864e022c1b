"""The kinds of block. Each block is one line of text, which the topic `blocks` and a file of blocks hold alike."""

import hashlib
import re
from collections.abc import Iterable
from enum import StrEnum
from urllib.parse import quote, unquote

from pairsift.schemas.limits import clip
from pairsift.schemas.records import Pair


class Match(StrEnum):
    """How a block matches a pair. A blocked verdict has one of these as its detail."""

    ID = "by id"
    IMAGE = "by image"
    COPY = "by copy"
    URL = "by url"
    SOURCE = "by source"


FORMS = {
    Match.ID: re.compile("[0-9a-f]{32}"),
    Match.IMAGE: re.compile("[0-9a-f]{64}"),
    # The SHA-256 of the blocked file, the fingerprint of a model, and sketches of the embedding and the thumbnail.
    Match.COPY: re.compile(
        r"copies:[0-9a-f]{64}:(?P<model>[^\s#:]+):(?P<embedding>[0-9a-f]{1032}):"
        r"(?:(?P<fine>[0-9a-f]{256})(?P<coarse>[0-9a-f]{256}))?"
    ),
    Match.URL: re.compile("url:[0-9a-f]{64}"),
    Match.SOURCE: re.compile("source:[a-z0-9_.~%-]+"),
}

_URL = re.compile(r"(?:(?:https?:)?//)?([a-z][a-z0-9+.-]*://)?([^/?#]*)([^#]*)", re.IGNORECASE)


def kind_of(block: str) -> Match | None:
    """Returns None for a line that is no block."""
    return next((kind for kind, form in FORMS.items() if form.fullmatch(block)), None)


def of_kind(kind: Match, blocks: Iterable[str]) -> set[str]:
    return set(filter(FORMS[kind].fullmatch, blocks))


def picture_of(copies_block: str) -> tuple[str, str]:
    """Returns the SHA-256 of the file whose copies are blocked, and the fingerprint of the model that finds them."""
    _, image_sha256, fingerprint, *_ = copies_block.split(":")
    return image_sha256, fingerprint


def url_block(url: str) -> str:
    """Returns a hash of the URL, so that a list of blocks leads nobody to the pictures.

    These make no difference: spaces or brackets around it, http or https or neither, the host's letter case, a login,
    a default port, percent-encoding and a fragment.
    """
    parts = _URL.match(url.strip().strip("<>\"'").strip())
    assert parts
    host = re.sub(r"\.?(:(80|443))?$", "", parts[2].rpartition("@")[2].lower(), count=1)
    plain = f"{(parts[1] or '').lower()}{host}/{unquote(parts[3], errors='surrogateescape').removeprefix('/')}"
    return f"url:{hashlib.sha256(plain.encode(errors='surrogatepass')).hexdigest()}"


def url_blocks(pair: Pair) -> set[str]:
    """Returns the blocks that would match this pair by its URL, or by the URI of its image."""
    return {url_block(url) for url in (pair.url, pair.image_uri) if url}


def source_block(source: str) -> str:
    name = (clip(source) or "").strip().casefold()  # A verdict has only the start of a very long source.
    return f"source:{quote(name, safe='', errors='replace').lower()}"
