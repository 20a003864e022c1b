"""Reads and writes the text file that carries takedowns between pipelines. Each line is an id or an image's hash."""

from collections.abc import Iterable
from pathlib import Path

from pairsift.batch.writers.out_dir import BLOCKS, OutDir
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import DIGEST

LINE_CHARS = 10_000


def format_blocks(digests: Iterable[str]) -> str:
    return "".join(f"{digest}\n" for digest in sorted(digests))


def stored_blocks(out: OutDir) -> set[str]:
    """Returns the blocks that the folder's pipeline had when the folder was last written."""
    return read_blocks(path) if (path := out.work / BLOCKS).exists() else set()


def read_blocks(path: Path) -> set[str]:
    """Returns the file's ids and hashes. A block cannot be undone, so one invalid line refuses the whole file."""
    digests = set()
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(LINE_CHARS), ""), start=1):
            digest = line.partition("#")[0].strip().lower()
            if (digest and not DIGEST.fullmatch(digest)) or len(line) == LINE_CHARS:
                raise PairsiftError(
                    f"{path}, line {number} is neither an id (32 hex digits) nor a SHA-256 (64), in UTF-8: "
                    f"{line.strip()[:80]!r}. Nothing was blocked."
                )
            digests.add(digest)
    return digests - {""}
