"""Reads and writes the text file that carries takedowns between pipelines. Each line is one block."""

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from pairsift.batch.writers.out_dir import BLOCKS, OutDir
from pairsift.schemas.blocks import kind_of, source_block, url_block
from pairsift.schemas.errors import PairsiftError

LINE_CHARS = 10_000


def format_blocks(digests: Iterable[str]) -> str:
    return "".join(f"{digest}\n" for digest in sorted(digests))


def stored_blocks(out: OutDir) -> set[str]:
    """Returns the blocks that the folder's pipeline had when the folder was last written."""
    return read_blocks(path) if (path := out.work / BLOCKS).exists() else set()


def read_blocks(path: Path) -> set[str]:
    """Returns the file's blocks. A block cannot be undone, so one invalid line refuses the whole file."""
    digests = set()
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(LINE_CHARS), ""), start=1):
            digest = _block_in(line.partition("#")[0].strip())
            if (digest and not kind_of(digest)) or len(line) == LINE_CHARS:
                raise PairsiftError(
                    f"{path}, line {number} is neither an id (32 hex digits), a SHA-256 (64), a URL nor a line of "
                    f"`pairsift block --list`, in UTF-8: {line.strip()[:80]!r}. Nothing was blocked."
                )
            digests.add(digest)
    return digests - {""}


def _block_in(line: str) -> str:
    """A file that was written by hand may have a URL or a source as a complaint gave it."""
    if re.fullmatch(r"https?://\S+", line, re.IGNORECASE):
        return url_block(line)
    if line.startswith("source:"):
        return source_block(unquote(line.removeprefix("source:")))
    return line if kind_of(line) else line.lower()
