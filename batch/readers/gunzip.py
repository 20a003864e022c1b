"""Reads the bytes of a file, and unpacks them on the way if they are gzip."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import MAX_RATIO, MIB

ANY_RATIO_BYTES = 64 * MIB


class CutShort(PairsiftError):
    """A gzip file breaks off. All that came before is valid."""


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Detects gzip by content, since `tar czf` takes any name, and a browser may unpack a file and keep its name."""
    with path.open("rb") as file:
        yield cast(IO[bytes], Gunzip(fileobj=file)) if file.peek().startswith(b"\x1f\x8b") else file


class Gunzip(gzip.GzipFile):
    """Explains damage, and stops at a bomb. Only `read1` does so, which is all that TextIOWrapper calls."""

    def read1(self, size: int = -1) -> bytes:
        try:
            data = super().read1(size)
        except EOFError as error:
            raise CutShort(f"{self.name} is cut short. Copy or download it again.") from error
        except (zlib.error, gzip.BadGzipFile) as error:
            raise PairsiftError(f"{self.name} is damaged, and there is no telling where: {error}") from error
        if self.tell() > ANY_RATIO_BYTES + MAX_RATIO * cast(IO[bytes], self.fileobj).tell():
            raise PairsiftError(
                f"{self.name} unpacks to over {MAX_RATIO} times its size, and might have no end. "
                "If you trust it, unpack it with gunzip and pass the result."
            )
        return data
