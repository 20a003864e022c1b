"""Pairs' images to their facts and embeddings. One that came lately is neither decoded nor embedded again."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from models.decoys import Vector
from models.embedder import Embedder
from models.isolation import apart
from models.preprocess import Prepared
from models.recent import Recent
from schemas.errors import Unreadable
from schemas.limits import LABEL_CHARS, excess
from schemas.records import Fault, ImageFacts, Pair, Reason

MAX_DECODERS = 16  # Each may hold a decoded image of several hundred megabytes.
REMEMBERED = 16_384  # At 3 kB an embedding.


class Seen(NamedTuple):
    facts: ImageFacts
    vector: Vector


class Sight:
    def __init__(self, scorer: Embedder, remembered: int) -> None:
        self._scorer, self._recent = scorer, Recent[Seen](remembered)
        self._hung = Recent[Fault](remembered)  # A batch that is done again must not wait for them again.
        self._decoders = ThreadPoolExecutor(min(scorer.cores, MAX_DECODERS), "decode")

    def start(
        self, pairs: Sequence[Pair], on_decoded: Callable[[], None] = lambda: None
    ) -> Callable[[], list[Seen | Fault]]:
        """Starts decoding in the background. The result runs the model."""
        keys = [_fault(pair) or hashlib.sha256(pair.image or b"").digest() for pair in pairs]
        known: dict[bytes | Fault, Seen | Fault] = {}
        decoding: dict[bytes | Fault, Future[Prepared | Fault]] = {}
        for key, pair in zip(keys, pairs, strict=True):
            if found := key if isinstance(key, Fault) else self._recent.get(key) or self._hung.get(key):
                known[key] = found
            elif key not in decoding:
                decoding[key] = self._decoders.submit(self._decode, key, pair.image or b"")

        def finish() -> list[Seen | Fault]:
            sound = {}
            for key, job in decoding.items():
                if isinstance(image := job.result(), Fault):
                    known[key] = image
                else:
                    sound[key] = image
                on_decoded()
            known.update(zip(sound, self._recent.each(list(sound), list(sound.values()), self._embed), strict=True))
            return [known[key] for key in keys]

        return finish

    def _decode(self, key: Hashable, data: bytes) -> Prepared | Fault:
        try:
            return apart(self._scorer.preprocess.file, data)
        except Unreadable as error:
            if error.fault.reason is Reason.DECODER_HUNG:
                self._hung.put(key, error.fault)
            return error.fault

    def _embed(self, images: list[Prepared]) -> Iterator[Seen]:
        vectors = self._scorer.embed_images([image.pixels for image in images])
        # Copies, since a row would keep its whole batch in memory.
        return (Seen(image.facts, np.copy(vector)) for image, vector in zip(images, vectors, strict=True))


def _fault(pair: Pair) -> Fault | None:
    if pair.fault:
        return Fault(pair.fault.reason, pair.fault.detail[:LABEL_CHARS])  # Its bytes stay in the pair.
    if fault := excess(pair):
        return fault
    if not pair.image:
        return Fault(Reason.NO_IMAGE, "the pair has no image" if pair.image is None else "the image is empty")
    return None
