"""Pairs to proposals: everything that is measured about a pair, a batch at a time."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from models.decoys import Picture, Reservoir, Wording, words_of
from models.images import decode
from models.language import language_of
from models.scorer import Embeddings, Scorer
from models.text import junk_flag
from schemas.codec import id_of
from schemas.errors import Unreadable
from schemas.limits import BATCH_BYTES, LABEL_CHARS, excess
from schemas.records import Fault, ImageFacts, Measurements, Pair, Proposal, Reason, TextFlag
from schemas.words import phrase

MAX_DECODERS = 16  # Each may hold a decoded image of several hundred megabytes.
REMEMBERED_IMAGES = 4096  # A picture often comes with several captions.
SCOUTS = 128

_NO_LANGUAGE = (TextFlag.FILE_NAME, TextFlag.URL)


@dataclass(frozen=True, slots=True)
class _Decoded:
    pixels: NDArray[np.uint8]
    facts: ImageFacts


class Measurer:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self._decoders = ThreadPoolExecutor(min(torch.get_num_threads(), MAX_DECODERS), "decode")
        self._remembered: OrderedDict[str, Embeddings] = OrderedDict()
        self._reservoir = Reservoir()
        self._lock = threading.Lock()  # The score and re-caption loops of one worker share the model.

    def scout(self, count: int, pairs_at: Callable[[list[int]], Iterable[Pair]], start: int = 0) -> None:
        """For a feed that can be read ahead: takes decoys from all over it, so that its order does not matter."""
        positions = scout_positions(count)
        places, pictures = iter(positions), dict[int, Picture]()
        for batch in _batches(pairs_at(positions), self.scorer.batch_size):
            decoded = zip(batch, self._decoders.map(self._decode, batch), places, strict=False)
            if sound := {place: (pair, image) for pair, image, place in decoded if isinstance(image, _Decoded)}:
                flags = [junk_flag(pair.text) for pair, _ in sound.values()]
                pictures.update(zip(sound, self._pictures(list(sound.values()), flags), strict=True))
        self._reservoir.scout(pictures, count / max(len(positions), 1), start)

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

    def with_texts(self, pairs: Sequence[Pair], texts: Sequence[Sequence[str]]) -> list[list[Measurements]]:
        """Each pair's image with other texts than its own, in whatever language they are. They are no part of the
        feed, so they get no decoys. A row is empty where the image cannot be read."""
        decoded = self._decoders.map(self._decode, pairs)
        sound = {row: image for row, image in enumerate(decoded) if isinstance(image, _Decoded)}
        rows: list[list[Measurements]] = [[] for _ in pairs]
        if not sound:
            return rows
        distinct = list({text: None for row in sound for text in texts[row]})
        with self._lock:
            vectors = self._embed_images(list(sound.values()))
            of_text = dict(zip(distinct, self.scorer.embed_texts(distinct), strict=True))
        for (row, image), vector in zip(sound.items(), vectors, strict=True):
            for text in texts[row]:
                score, lang, domain = float(vector @ of_text[text]), language_of(text), pairs[row].domain
                rows[row].append(
                    Measurements(
                        self.scorer.fingerprint, score, lang, domain, junk_flag(text), phrase(text), image.facts
                    )
                )
        return rows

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
        with self._lock:
            measured = iter(self._measure(sound, len(pairs)) if sound else [])
        return [
            Proposal(id_of(pair), pair, fault=image)
            if isinstance(image, Fault)
            else Proposal(id_of(pair), pair, next(measured))
            for pair, image in zip(pairs, decoded, strict=True)
        ]

    def _measure(self, sound: list[tuple[Pair, _Decoded]], arrived: int) -> list[Measurements]:
        texts = [pair.text for pair, _ in sound]
        flags = list(map(junk_flag, texts))
        pictures = self._pictures(sound, flags)
        captions = [
            Wording(frozenset() if flag else words_of(text), vector)
            for text, flag, vector in zip(texts, flags, self.scorer.embed_texts(texts), strict=True)
        ]
        decoys = self._reservoir.compare(pictures, captions, arrived)
        return [
            Measurements(
                fingerprint=self.scorer.fingerprint,
                score=float(picture.vector @ captions[row].vector),
                lang=picture.lang,
                domain=picture.domain,
                text_flag=flags[row],
                phrase=phrase(texts[row]),
                image=picture.facts,
                decoys=decoys[row],
            )
            for row, picture in enumerate(pictures)
        ]

    def _pictures(self, sound: list[tuple[Pair, _Decoded]], flags: list[TextFlag | None]) -> list[Picture]:
        vectors = self._embed_images([image for _, image in sound])
        return [
            Picture(image.facts, language_of("" if flag in _NO_LANGUAGE else pair.text, pair.lang), pair.domain, vector)
            for (pair, image), flag, vector in zip(sound, flags, vectors, strict=True)
        ]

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


def scout_positions(count: int) -> list[int]:
    """One in the middle of each equal stretch of the feed."""
    scouts = min(SCOUTS, count // 4)
    return [(2 * n + 1) * count // (2 * scouts) for n in range(scouts)]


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
