"""The bytes of a file, unpacked as they are read if its name says gzip."""

import gzip
import io
import zlib
from pathlib import Path
from typing import Any

from schemas.errors import PairsiftError
from schemas.limits import MAX_RATIO, MIB

ANY_RATIO_BYTES = 64 * MIB


class CutShort(PairsiftError):
    """A gzip file breaks off. All that came before is sound."""


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".tgz")


def open_bytes(path: Path) -> io.BufferedReader:
    return io.BufferedReader(_Unpacked(path)) if is_gzip(path) else path.open("rb")


class _Unpacked(io.RawIOBase):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._packed = path.open("rb")
        self._file = gzip.GzipFile(fileobj=self._packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._file.readinto1(buffer)
        except EOFError as error:
            raise CutShort(f"{self.name} is cut short. Copy or download it again.") from error
        except (zlib.error, gzip.BadGzipFile) as error:
            raise PairsiftError(f"{self.name} is damaged, and there is no telling where: {error}") from error
        if self._file.tell() > ANY_RATIO_BYTES + MAX_RATIO * self._packed.tell():
            raise PairsiftError(
                f"{self.name} unpacks to over {MAX_RATIO} times its size, and might have no end. "
                "If you trust it, unpack it with gunzip and pass the result."
            )
        return size

    def close(self) -> None:
        if hasattr(self, "_packed"):  # It is also called when the file could not be opened.
            self._packed.close()
        super().close()
