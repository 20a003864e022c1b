"""WebDataset tars. Nothing is unpacked, and a sample's members need not stand together."""

import gzip
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from batch.inputs.rows import LazyPair, ReadOptions, Source, bad_row, printable
from batch.inputs.samples import PART_BYTES, sample_pair
from batch.inputs.tar_index import SPARSE, TarIndex
from schemas.errors import PairsiftError
from schemas.limits import IMAGE_BYTES, MAX_RATIO, MIB, image_too_large, sendable
from schemas.records import Fault, Pair, Reason

ANY_RATIO_BYTES = 64 * MIB


def open_tar(path: Path, options: ReadOptions) -> Source:
    with _indexed(path) as index:
        count, passed_over = index.count + (index.damaged_at is not None), [f"{n} in {path}" for n in index.passed_over]
        return Source(count, lambda: _rows(path, options), index.with_text > 0, passed_over)


def _rows(path: Path, options: ReadOptions) -> Iterator[LazyPair]:
    with _indexed(path) as index:
        cut = index.damaged_at

        def pair(sample: tuple[Any, ...]) -> Pair:
            stem, image_at, image_size, text_at, text_size, json_at, json_size = sample
            too_large = (image_size or 0) > IMAGE_BYTES
            image = image_too_large(image_size) if too_large else index.read(image_at, image_size, IMAGE_BYTES)
            text, sidecar = index.read(text_at, text_size, PART_BYTES), index.read(json_at, json_size, PART_BYTES)
            found = sample_pair(stem, image, text, sidecar, options)
            if SPARSE in (image_at, text_at, json_at) and not too_large:
                problem = f"{stem} is stored as a sparse file: pack it without --sparse"
                return sendable(replace(found, image=found.image or None, fault=Fault(Reason.BAD_ROW, problem)))
            if cut is not None and text is None and not found.text:  # It would pass for an image that has no text.
                return replace(found, fault=Fault(Reason.TRUNCATED_FILE, f"{printable(path.name)} lacks this text"))
            return found

        for sample in index.samples():
            yield partial(pair, sample)
        if cut is not None:
            problem = f"the tar is cut short or damaged at byte {cut:,}"
            yield partial(bad_row, path.name, problem, index.read(cut, MIB, MIB) or b"", Reason.TRUNCATED_FILE)


@contextmanager
def _indexed(path: Path) -> Iterator[TarIndex]:
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if path.suffix.lower() != ".tar":  # Seeking back in gzip would start from the top each time.
            packed, file = file, stack.enter_context(tempfile.TemporaryFile())
            _unpack(path, packed, file)
        yield stack.enter_context(closing(TarIndex(path, file)))


def _unpack(path: Path, packed: IO[bytes], out: IO[bytes]) -> None:
    try:
        with gzip.GzipFile(fileobj=packed) as file, suppress(EOFError):  # The tar then shows as cut.
            while chunk := file.read1(MIB):
                out.write(chunk)
                if out.tell() > ANY_RATIO_BYTES + MAX_RATIO * packed.tell():
                    raise PairsiftError(
                        f"{path} unpacks to over {MAX_RATIO} times its size, and might fill the disk. "
                        "If you trust it, unpack it with gunzip and pass the .tar."
                    )
    except (zlib.error, gzip.BadGzipFile) as error:
        raise PairsiftError(f"{path} is damaged, and there is no telling where: {error}") from error
