"""Pairs to proposals: everything that is measured about a pair, a batch at a time."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from models.images import decode
from models.language import language_of
from models.scorer import Embeddings, Scorer
from models.text import junk_flag
from schemas.codec import PAIR
from schemas.errors import Unreadable
from schemas.limits import BATCH_BYTES, LABEL_CHARS, excess
from schemas.records import Fault, ImageFacts, Measurements, Pair, Proposal, Reason, TextFlag, pair_id, record_id
from schemas.words import phrase

MAX_DECODERS = 16  # Each may hold a decoded image of several hundred megabytes.
REMEMBERED_IMAGES = 4096  # A picture often comes with several captions.


@dataclass(frozen=True, slots=True)
class _Decoded:
    pixels: NDArray[np.uint8]
    facts: ImageFacts


class Measurer:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self._decoders = ThreadPoolExecutor(min(torch.get_num_threads(), MAX_DECODERS), "decode")
        self._remembered: OrderedDict[str, Embeddings] = OrderedDict()

    def start(self, pairs: Sequence[Pair]) -> Callable[[], list[Proposal]]:
        """Starts decoding in the background. Call the result to run the model, after starting the next batch."""
        decoding = [self._decoders.submit(self._decode, pair) for pair in pairs]
        return lambda: self._finish(pairs, [job.result() for job in decoding])

    def stream(self, pairs: Iterable[Pair], batch_size: int | None = None) -> Iterator[Proposal]:
        """A proposal for each pair, in order."""
        finish: Callable[[], list[Proposal]] = list
        for batch in _batches(pairs, batch_size or self.scorer.batch_size):
            finish, previous = self.start(batch), finish
            yield from previous()
        yield from finish()

    def _decode(self, pair: Pair) -> _Decoded | Fault:
        if pair.fault:
            return Fault(pair.fault.reason, pair.fault.detail[:LABEL_CHARS])  # Its bytes stay in the pair.
        if fault := excess(pair):
            return fault
        if not pair.image:
            return Fault(Reason.NO_IMAGE, "the pair has no image" if pair.image is None else "the image is empty")
        try:
            image, facts = decode(pair.image)
        except Unreadable as error:
            return error.fault
        return _Decoded(self.scorer.preprocess(image), facts)

    def _finish(self, pairs: Sequence[Pair], decoded: list[_Decoded | Fault]) -> list[Proposal]:
        sound = [(pair, image) for pair, image in zip(pairs, decoded, strict=True) if isinstance(image, _Decoded)]
        measured = iter(self._measure(sound) if sound else [])
        return [
            Proposal(_id(pair), pair, fault=image)
            if isinstance(image, Fault)
            else Proposal(_id(pair), pair, next(measured))
            for pair, image in zip(pairs, decoded, strict=True)
        ]

    def _measure(self, sound: list[tuple[Pair, _Decoded]]) -> list[Measurements]:
        images = self._embed_images([image for _, image in sound])
        texts = self.scorer.embed_texts([pair.text for pair, _ in sound])
        scores = (images * texts).sum(axis=1).tolist()
        return [
            self._measurements(pair, image.facts, score) for (pair, image), score in zip(sound, scores, strict=True)
        ]

    def _measurements(self, pair: Pair, image: ImageFacts, score: float) -> Measurements:
        flag = junk_flag(pair.text)
        prose = "" if flag in (TextFlag.FILE_NAME, TextFlag.URL) else pair.text  # Those are in no language.
        return Measurements(
            fingerprint=self.scorer.fingerprint,
            score=score,
            lang=language_of(prose, pair.lang),
            domain=pair.domain,
            text_flag=flag,
            phrase=phrase(pair.text),
            image=image,
        )

    def _embed_images(self, images: list[_Decoded]) -> Embeddings:
        known = self._remembered
        if new := {image.facts.sha256: image.pixels for image in images if image.facts.sha256 not in known}:
            known.update(zip(new, map(np.copy, self.scorer.embed_images(list(new.values()))), strict=True))
        for image in images:
            known.move_to_end(image.facts.sha256)
        embeddings = np.stack([known[image.facts.sha256] for image in images])
        while len(known) > REMEMBERED_IMAGES:
            known.popitem(last=False)
        return embeddings


def _id(pair: Pair) -> str:
    return pair_id(pair.image, pair.text) if pair.image else record_id(PAIR.encode(pair))


def _batches(pairs: Iterable[Pair], size: int) -> Iterator[list[Pair]]:
    batch, weight = [], 0
    for pair in pairs:
        batch.append(pair)
        weight += len(pair.image or b"")
        if len(batch) == size or weight >= BATCH_BYTES:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch
