"""Decodes and embeds the images of pairs. An image that came recently is taken from a cache instead."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pairsift.models.cache import ResultCache
from pairsift.models.clip.embedder import Embedder
from pairsift.models.image.decoder_pool import end_idle_decoders, run_in_subprocess
from pairsift.models.image.preprocess import PreparedImage
from pairsift.models.noise.decoys import Vector
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.limits import LABEL_CHARS, MIB, limit_fault
from pairsift.schemas.records import Fault, ImageFacts, Pair, Reason

MAX_DECODERS = 16  # Each may hold a decoded image of several hundred megabytes.
REMEMBERED = 16_384  # The size of each cache of embeddings. One takes 3 kB.
GROUP_FILES, GROUP_BYTES, GROUP_S = 8, MIB // 2, 3

Key = bytes | Fault  # The hash of an image, or why there is none.


class EncodedImage(NamedTuple):
    facts: ImageFacts
    vector: Vector
    thumbnail: bytes


class ImageEncoder:
    def __init__(self, scorer: Embedder, remembered: int) -> None:
        self._scorer, self._cache = scorer, ResultCache[EncodedImage](remembered)
        self._hung = ResultCache[Fault](remembered)  # A repeated batch must not wait for these images again.
        self._decoder_count = min(scorer.cores, MAX_DECODERS)
        self._decoders = ThreadPoolExecutor(self._decoder_count, "decode")

    def start(
        self, pairs: Sequence[Pair], on_decoded: Callable[[], None] = lambda: None
    ) -> Callable[[], list[EncodedImage | Fault]]:
        """Starts decoding in the background, and returns a function that waits for that and then runs the model."""
        keys = [_fault(pair) or hashlib.sha256(pair.image or b"").digest() for pair in pairs]
        known: dict[Key, EncodedImage | Fault] = {}
        new: dict[Key, bytes] = {}
        for key, pair in zip(keys, pairs, strict=True):
            if found := key if isinstance(key, Fault) else self._cache.get(key) or self._hung.get(key):
                known[key] = found
            else:
                new[key] = pair.image or b""
        jobs = [self._decoders.submit(self._decode, group, on_decoded) for group in _groups(new, self._decoder_count)]

        def finish() -> list[EncodedImage | Fault]:
            valid = {}
            for key, image in (decoded for job in jobs for decoded in job.result().items()):
                if isinstance(image, Fault):
                    known[key] = image
                else:
                    valid[key] = image
            known.update(
                zip(valid, self._cache.get_or_compute(list(valid), list(valid.values()), self._embed), strict=True)
            )
            return [known[key] for key in keys]

        return finish

    def close(self) -> None:
        """Waits for the images that are being decoded, drops the rest, and ends the threads and idle processes."""
        self._decoders.shutdown(cancel_futures=True)
        end_idle_decoders()

    def _decode(self, files: dict[Key, bytes], on_decoded: Callable[[], None]) -> dict[Key, PreparedImage | Fault]:
        prepare, decoded = self._scorer.preprocess.files, dict[Key, PreparedImage | Fault]()
        if len(files) > 1:
            with suppress(Unreadable):  # One file is slow or kills the decoder. Decoding each alone shows which.
                decoded = run_in_subprocess(prepare, files, limit_s=GROUP_S)
                on_decoded()
        for key in files.keys() - decoded.keys():
            try:
                decoded |= run_in_subprocess(prepare, {key: files[key]})
            except Unreadable as error:
                decoded[key] = error.fault
                if error.fault.reason is Reason.DECODER_HUNG:
                    self._hung.put(key, error.fault)
            on_decoded()
        return {key: decoded[key] for key in files}

    def _embed(self, images: list[PreparedImage]) -> Iterator[EncodedImage]:
        vectors = self._scorer.embed_images([image.pixels for image in images])
        # Each row is copied, since a view would keep its whole batch in memory.
        return (
            EncodedImage(image.facts, np.copy(vector), image.thumbnail)
            for image, vector in zip(images, vectors, strict=True)
        )


def _groups(files: dict[Key, bytes], decoders: int) -> Iterator[dict[Key, bytes]]:
    """Groups small files for one call of a decoder, since each call costs a fifth as much as decoding one of them."""
    size, group, size_bytes = min(GROUP_FILES, len(files) // decoders), dict[Key, bytes](), 0
    for key, file in files.items():
        if group and (len(group) >= size or size_bytes + len(file) > GROUP_BYTES):
            yield group
            group, size_bytes = {}, 0
        group[key], size_bytes = file, size_bytes + len(file)
    if group:
        yield group


def _fault(pair: Pair) -> Fault | None:
    if pair.fault:
        return Fault(pair.fault.reason, pair.fault.detail[:LABEL_CHARS])  # Its bytes stay in the pair.
    if fault := limit_fault(pair):
        return fault
    if not pair.image:
        return Fault(Reason.NO_IMAGE, "the pair has no image" if pair.image is None else "the image is empty")
    return None
