"""A tar's members, past any damage. tarfile parses each header, but believes every size in it."""

import tarfile
from collections.abc import Iterator
from typing import IO, cast

from schemas.limits import MIB

HEADER_BYTES = 64 * 1024  # With its long name, extended attributes and map of holes.
PADDING_BYTES = MIB + 1024  # More zeros are a hole, as in a download that was given its full size and then stopped.
_MAGIC, _MAGIC_AT = b"ustar", 257
_ZEROS = bytes(MIB)


class _HeaderFile:
    """Refuses to read more than one member's headers may take."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._left = file, HEADER_BYTES
        self.tell, self.seek = file.tell, file.seek

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._left:
            raise tarfile.ReadError("the header is too long")
        self._left -= size
        return self._file.read(size)


class Members:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._length = file, file.seek(0, 2)
        self.has_header = False
        self.damaged_at: int | None = None  # The first place.

    def __iter__(self) -> Iterator[tarfile.TarInfo]:
        at = whole_to = 0
        while at < self._length:
            found = self._member(at)
            last_read = self._file.tell() // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE - tarfile.BLOCKSIZE
            if found:
                yield found[0]
                at = whole_to = found[1]
            elif (after := self._past_zeros(at)) > at:  # At the end, and between tars joined with cat.
                if after - at > PADDING_BYTES:
                    self._damaged(whole_to)
                at = after
            else:
                self._damaged(whole_to)
                at = self._next_header(max(at + tarfile.BLOCKSIZE, last_read))
        if self._length - whole_to < tarfile.BLOCKSIZE:  # A whole tar ends in zeros.
            self._damaged(whole_to)

    def _damaged(self, at: int) -> None:
        if self.damaged_at is None:
            self.damaged_at = at

    def _member(self, at: int) -> tuple[tarfile.TarInfo, int] | None:
        """With the place of the next one."""
        self._file.seek(at)
        try:
            tar = tarfile.TarFile(fileobj=cast(IO[bytes], _HeaderFile(self._file)))
            member = tar.next()
        except (tarfile.TarError, ValueError, IndexError):  # The last two from pax's numbers and maps of holes.
            return None
        if member is None:
            return None
        self.has_header = True
        end = tar.offset if member.issparse() else member.offset_data + member.size
        is_whole = member.size >= 0 and at < member.offset_data <= tar.offset and end <= self._length
        # A pax header can give one size for the member, and leave another for the way to the next.
        sizes_agree = tar.offset - end < tarfile.BLOCKSIZE and (end <= tar.offset or not member.isreg())
        return (member, tar.offset) if is_whole and sizes_agree else None

    def _past_zeros(self, start: int) -> int:
        """The first block with anything else in it."""
        for at, chunk in self._chunks(start):
            if chunk != _ZEROS and (rest := chunk.lstrip(b"\0")):
                return at + (len(chunk) - len(rest)) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE
        return self._length

    def _next_header(self, start: int) -> int:
        for at, chunk in self._chunks(start):
            block = -1
            while (block := chunk[_MAGIC_AT :: tarfile.BLOCKSIZE].find(_MAGIC[0], block + 1)) >= 0:
                if chunk.startswith(_MAGIC, block * tarfile.BLOCKSIZE + _MAGIC_AT):
                    return at + block * tarfile.BLOCKSIZE
        return self._length

    def _chunks(self, at: int) -> Iterator[tuple[int, bytes]]:
        size = tarfile.BLOCKSIZE  # Most searches end within a few blocks.
        self._file.seek(at)
        while chunk := self._file.read(size):
            yield at, chunk
            at, size = at + size, min(2 * size, MIB)
