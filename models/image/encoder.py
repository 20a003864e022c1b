"""Pairs' images to their facts and embeddings. One that came lately is neither decoded nor embedded again."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pairsift.models.cache import ResultCache
from pairsift.models.clip.embedder import Embedder
from pairsift.models.image.decoder_pool import end_idle_decoders, run_in_subprocess
from pairsift.models.image.preprocess import Prepared
from pairsift.models.noise.decoys import Vector
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.limits import LABEL_CHARS, MIB, excess
from pairsift.schemas.records import Fault, ImageFacts, Pair, Reason

MAX_DECODERS = 16  # Each may hold a decoded image of several hundred megabytes.
REMEMBERED = 16_384  # At 3 kB an embedding.
GROUP_FILES, GROUP_BYTES, GROUP_S = 8, MIB // 2, 3

Key = bytes | Fault  # The hash of an image, or why there is none.


class EncodedImage(NamedTuple):
    facts: ImageFacts
    vector: Vector


class ImageEncoder:
    def __init__(self, scorer: Embedder, remembered: int) -> None:
        self._scorer, self._recent = scorer, ResultCache[EncodedImage](remembered)
        self._hung = ResultCache[Fault](remembered)  # A batch that is done again must not wait for them again.
        self._width = min(scorer.cores, MAX_DECODERS)
        self._decoders = ThreadPoolExecutor(self._width, "decode")

    def start(
        self, pairs: Sequence[Pair], on_decoded: Callable[[], None] = lambda: None
    ) -> Callable[[], list[EncodedImage | Fault]]:
        """Starts decoding in the background. The result runs the model."""
        keys = [_fault(pair) or hashlib.sha256(pair.image or b"").digest() for pair in pairs]
        known: dict[Key, EncodedImage | Fault] = {}
        new: dict[Key, bytes] = {}
        for key, pair in zip(keys, pairs, strict=True):
            if found := key if isinstance(key, Fault) else self._recent.get(key) or self._hung.get(key):
                known[key] = found
            else:
                new[key] = pair.image or b""
        jobs = [self._decoders.submit(self._decode, group, on_decoded) for group in _groups(new, self._width)]

        def finish() -> list[EncodedImage | Fault]:
            sound = {}
            for key, image in (decoded for job in jobs for decoded in job.result().items()):
                if isinstance(image, Fault):
                    known[key] = image
                else:
                    sound[key] = image
            known.update(
                zip(sound, self._recent.get_or_compute(list(sound), list(sound.values()), self._embed), strict=True)
            )
            return [known[key] for key in keys]

        return finish

    def close(self) -> None:
        """Waits for the images that are being decoded, drops the rest, and ends the threads and idle processes."""
        self._decoders.shutdown(cancel_futures=True)
        end_idle_decoders()

    def _decode(self, files: dict[Key, bytes], on_decoded: Callable[[], None]) -> dict[Key, Prepared | Fault]:
        prepare, decoded = self._scorer.preprocess.files, dict[Key, Prepared | Fault]()
        if len(files) > 1:
            with suppress(Unreadable):  # One of them is slow, or has ended the decoder. Alone, each shows whether.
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

    def _embed(self, images: list[Prepared]) -> Iterator[EncodedImage]:
        vectors = self._scorer.embed_images([image.pixels for image in images])
        # Copies, since a row would keep its whole batch in memory.
        return (EncodedImage(image.facts, np.copy(vector)) for image, vector in zip(images, vectors, strict=True))


def _groups(files: dict[Key, bytes], decoders: int) -> Iterator[dict[Key, bytes]]:
    """Small files go to a decoder together, since the trip costs a fifth as much as one of them."""
    size, group, weight = min(GROUP_FILES, len(files) // decoders), dict[Key, bytes](), 0
    for key, file in files.items():
        if group and (len(group) >= size or weight + len(file) > GROUP_BYTES):
            yield group
            group, weight = {}, 0
        group[key], weight = file, weight + len(file)
    if group:
        yield group


def _fault(pair: Pair) -> Fault | None:
    if pair.fault:
        return Fault(pair.fault.reason, pair.fault.detail[:LABEL_CHARS])  # Its bytes stay in the pair.
    if fault := excess(pair):
        return fault
    if not pair.image:
        return Fault(Reason.NO_IMAGE, "the pair has no image" if pair.image is None else "the image is empty")
    return None
