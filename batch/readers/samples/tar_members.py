"""Lists a tar's members, even past any damage. tarfile parses each header, but believes every size in it."""

import tarfile
from collections.abc import Iterator
from typing import IO, cast

from pairsift.schemas.limits import MIB

HEADER_BYTES = 64 * 1024  # This includes a member's long name, extended attributes and map of holes.
PADDING_BYTES = MIB + 1024  # More zeros are a hole, as in a download that was given its full size and then stopped.
MAGIC, MAGIC_AT = b"ustar", 257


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


def members(file: IO[bytes]) -> Iterator[tarfile.TarInfo | int]:
    """Yields each whole member and, wherever there is damage, the offset at which it starts."""
    at, length = 0, file.seek(0, 2)
    while True:
        file.seek(at)
        if found := _member(file, at, length):
            member, at = found
            yield member
            continue
        # Skip what tarfile has read, so that a chain of long names is not read again from each of its links.
        file.seek(max(at + tarfile.BLOCKSIZE, (file.tell() // tarfile.BLOCKSIZE - 1) * tarfile.BLOCKSIZE))
        while (block := file.read(tarfile.BLOCKSIZE)) and not block.startswith(MAGIC, MAGIC_AT):
            pass
        following = min(file.tell() - len(block), length)
        file.seek(at)
        gap = file.read(max(0, min(following - at, PADDING_BYTES + 1)))
        if not tarfile.BLOCKSIZE <= len(gap) <= PADDING_BYTES or gap.strip(b"\0"):  # A whole tar ends in zeros.
            yield at
        if not block:
            return
        at = following


def _member(file: IO[bytes], at: int, length: int) -> tuple[tarfile.TarInfo, int] | None:
    """Returns the member at this offset with the offset of the next one, or None if there is no whole member."""
    try:
        tar = tarfile.TarFile(fileobj=cast(IO[bytes], _HeaderFile(file)))
        member = tar.next()
    except (tarfile.TarError, ValueError, IndexError):  # Bad pax numbers and maps of holes raise the last two.
        return None
    if member is None or member.size < 0:
        return None
    end = tar.offset if member.issparse() else member.offset_data + member.size
    # A pax header can give one size for the member, and leave another for the way to the next.
    sizes_agree = tar.offset - end < tarfile.BLOCKSIZE and (end <= tar.offset or not member.isreg())
    return (member, tar.offset) if sizes_agree and at < member.offset_data <= tar.offset and end <= length else None
