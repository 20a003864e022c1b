"""Pairs to proposals: everything that is measured about a pair, a batch at a time."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np

from pairsift.models.cache import ResultCache
from pairsift.models.clip.embedder import Embedder
from pairsift.models.image.encoder import REMEMBERED, EncodedImage, ImageEncoder
from pairsift.models.noise.decoys import DecoyImage, Reservoir, Vector, Wording, words_of
from pairsift.models.text.junk import junk_flag
from pairsift.models.text.language import language_of
from pairsift.schemas.limits import BATCH_BYTES
from pairsift.schemas.policy.model import subject_key
from pairsift.schemas.records import Fault, Measurements, Pair, Proposal, TextFlag, id_from
from pairsift.schemas.wire.codec import id_of
from pairsift.schemas.words import phrase

SCOUTS = 128

_NO_LANGUAGE = (TextFlag.FILE_NAME, TextFlag.URL)


class Measurer:
    """Measures pairs with one model. Threads may share it. Close it, or use it in a `with` block, when done."""

    def __init__(self, scorer: Embedder, remembered: int = REMEMBERED) -> None:
        self.scorer = scorer
        self._encoder, self._texts = ImageEncoder(scorer, remembered), ResultCache[Vector](remembered)
        self._lanes = ThreadPoolExecutor(scorer.lanes, "model")
        self._reservoir, self._comparing = Reservoir(scorer.inner), threading.Lock()

    def close(self) -> None:
        """Drops the batches that have not begun, and ends the threads and the idle decoder processes.

        Other measurers keep working, even with the same scorer. Closing twice is harmless.
        """
        self._lanes.shutdown(wait=False, cancel_futures=True)
        self._encoder.close()
        self._lanes.shutdown()
        if close_scorer := getattr(self.scorer, "close", None):  # An embedder without threads needs none.
            close_scorer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def scout(self, count: int, pairs_at: Callable[[list[int]], Iterable[Pair]], start: int = 0) -> None:
        """For a feed that can be read ahead: takes decoys from all over it, so that its order does not matter."""
        positions = scout_positions(count)
        places, pictures = iter(positions), dict[int, DecoyImage]()
        for batch in _batches(pairs_at(positions), self.scorer.batch_size):
            for pair, seen, place in zip(batch, self._lanes.submit(self._encoder.start(batch)).result(), places):  # noqa: B905
                if isinstance(seen, EncodedImage):
                    pictures[place] = _picture(pair, seen, junk_flag(pair.text))
        self._reservoir.scout(pictures, count / max(len(positions), 1), start)

    def start(self, pairs: Sequence[Pair], on_decoded: Callable[[], None] = lambda: None) -> Future[list[Proposal]]:
        """In the background. With the next batch started too, the model never waits for the caller."""
        look = self._encoder.start(pairs, on_decoded)
        return self._lanes.submit(lambda: self._finish(pairs, look()))

    def stream(self, pairs: Iterable[Pair], batch_size: int | None = None) -> Iterator[Proposal]:
        """A proposal for each pair, in order."""
        started = deque[Future[list[Proposal]]]()
        try:
            for batch in _batches(pairs, batch_size or self.scorer.batch_size):
                started.append(self.start(batch))
                if len(started) > self.scorer.lanes:
                    yield from started.popleft().result()
            while started:
                yield from started.popleft().result()
        finally:
            for unwanted in started:
                unwanted.cancel()

    def with_texts(self, pairs: Sequence[Pair], texts: Sequence[Sequence[str]]) -> list[list[Measurements]]:
        """Each pair's image with other texts than its own, in whatever language they are. They are no part of the
        feed, so they get no decoys. A row is empty where the image cannot be read."""
        look, fingerprint = self._encoder.start(pairs), self.scorer.fingerprint
        flat = [text for row in texts for text in row]
        images, vectors = self._lanes.submit(lambda: (look(), self._embed_texts(flat))).result()
        of_text = dict(zip(flat, vectors, strict=True))

        def measured(pair: Pair, seen: EncodedImage, text: str) -> Measurements:
            score, flag = float(seen.vector @ of_text[text]), junk_flag(text)
            return Measurements(fingerprint, score, language_of(text), pair.domain, flag, phrase(text), seen.facts)

        return [
            [measured(pair, seen, text) for text in row] if isinstance(seen, EncodedImage) else []
            for pair, seen, row in zip(pairs, images, texts, strict=True)
        ]

    def _finish(self, pairs: Sequence[Pair], images: list[EncodedImage | Fault]) -> list[Proposal]:
        sound = [(pair, seen) for pair, seen in zip(pairs, images, strict=True) if isinstance(seen, EncodedImage)]
        measured = iter(self._measure(sound, len(pairs)) if sound else [])
        return [
            Proposal(id_of(pair), pair, fault=seen)
            if isinstance(seen, Fault)
            else Proposal(id_from(seen.facts.sha256, pair.text), pair, next(measured))
            for pair, seen in zip(pairs, images, strict=True)
        ]

    def _measure(self, sound: list[tuple[Pair, EncodedImage]], arrived: int) -> list[Measurements]:
        texts = [pair.text for pair, _ in sound]
        flags = list(map(junk_flag, texts))
        pictures = [_picture(pair, seen, flag) for (pair, seen), flag in zip(sound, flags, strict=True)]
        captions = [
            Wording(frozenset() if flag else words_of(text), vector)
            for text, flag, vector in zip(texts, flags, self._embed_texts(texts), strict=True)
        ]
        with self._comparing:
            decoys = self._reservoir.compare(pictures, captions, arrived)
        return [
            Measurements(
                fingerprint=self.scorer.fingerprint,
                score=float(picture.vector @ captions[row].vector),
                lang=picture.lang,
                domain=sound[row][0].domain,
                text_flag=flags[row],
                phrase=phrase(texts[row]),
                image=picture.facts,
                decoys=decoys[row],
            )
            for row, picture in enumerate(pictures)
        ]

    def _embed_texts(self, texts: Sequence[str]) -> list[Vector]:
        digests = [hashlib.sha256(text.encode()).digest() for text in texts]
        # Copies, since a row would keep its whole batch in memory.
        return self._texts.get_or_compute(digests, texts, lambda new: map(np.copy, self.scorer.embed_texts(new)))


def _picture(pair: Pair, seen: EncodedImage, flag: TextFlag | None) -> DecoyImage:
    lang = language_of("" if flag in _NO_LANGUAGE else pair.text, pair.lang)
    return DecoyImage(seen.facts, lang, subject_key(pair.domain), seen.vector)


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
