"""Turns pairs into proposals, by measuring everything that the router needs to know, a batch at a time."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Self

import numpy as np

from pairsift.models.cache import ResultCache
from pairsift.models.clip.embedder import Embedder
from pairsift.models.image.encoder import REMEMBERED, EncodedImage, ImageEncoder
from pairsift.models.noise.decoys import DecoyImage, Reservoir, Vector, Wording, words_of
from pairsift.models.signals.vectors import pack
from pairsift.models.text.cleaning import cleaned_or_none
from pairsift.models.text.junk import junk_flag
from pairsift.models.text.language import language_of
from pairsift.schemas.limits import BATCH_BYTES
from pairsift.schemas.policy.model import subject_key
from pairsift.schemas.records import Decoys, Fault, Measurements, Pair, Proposal, Signals, TextFlag, id_from
from pairsift.schemas.wire.codec import id_of
from pairsift.schemas.words import phrase

SCOUTS = 128  # The most images that are sampled ahead as decoys.

_EMBEDDED = Signals(embedded=True)
_NO_LANGUAGE = (TextFlag.FILE_NAME, TextFlag.URL)


class Measurer:
    """Measures pairs with one model. Threads may share it. Close it, or use it in a `with` block, when done."""

    def __init__(self, scorer: Embedder, remembered: int = REMEMBERED) -> None:
        """`remembered` is how many image embeddings, and how many text embeddings, are cached."""
        self.scorer = scorer
        self._encoder, self._texts = ImageEncoder(scorer, remembered), ResultCache[Vector](remembered)
        self._model_threads = ThreadPoolExecutor(scorer.lanes, "model")
        self._reservoir, self._reservoir_lock = Reservoir(scorer.inner), threading.Lock()

    def close(self) -> None:
        """Drops the batches that have not begun, and ends the threads and the idle decoder processes.

        Other measurers keep working, even with the same scorer. Closing twice is harmless.
        """
        self._model_threads.shutdown(wait=False, cancel_futures=True)
        self._encoder.close()
        self._model_threads.shutdown()
        if close_scorer := getattr(self.scorer, "close", None):  # An embedder without threads needs none.
            close_scorer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def sample_decoys(self, count: int, pairs_at: Callable[[list[int]], Iterable[Pair]], start: int = 0) -> None:
        """Samples decoy images from all over a feed of `count` pairs, so that the feed's order does not matter.

        It suits a feed that can be read ahead. `pairs_at` returns the pairs at the given positions.
        """
        positions = scout_positions(count)
        remaining, decoy_images = iter(positions), dict[int, DecoyImage]()
        for batch in _batches(pairs_at(positions), self.scorer.batch_size):
            images = self._model_threads.submit(self._encoder.start(batch)).result()
            for pair, image, position in zip(batch, images, remaining, strict=False):
                if isinstance(image, EncodedImage):
                    decoy_images[position] = _decoy_image(pair, image, junk_flag(pair.text))
        self._reservoir.scout(decoy_images, count / max(len(positions), 1), start)

    def start(
        self, pairs: Sequence[Pair], on_decoded: Callable[[], None] = lambda: None, *, clean: bool = False
    ) -> Future[list[Proposal]]:
        """Starts measuring a batch in the background. Start the next one too, and the model never has to wait.

        With `clean`, each text is cleaned before it is measured. Its id is still that of the crawled text.
        """
        encode = self._encoder.start(pairs, on_decoded)
        return self._model_threads.submit(lambda: self._finish(pairs, encode(), clean=clean))

    def stream(
        self, pairs: Iterable[Pair], batch_size: int | None = None, *, clean: bool = False
    ) -> Iterator[Proposal]:
        """Yields a proposal for each pair, in order."""
        started = deque[Future[list[Proposal]]]()
        try:
            for batch in _batches(pairs, batch_size or self.scorer.batch_size):
                started.append(self.start(batch, clean=clean))
                if len(started) > self.scorer.lanes:
                    yield from started.popleft().result()
            while started:
                yield from started.popleft().result()
        finally:
            for unwanted in started:
                unwanted.cancel()

    def with_texts(self, pairs: Sequence[Pair], texts: Sequence[Sequence[str]]) -> list[list[Measurements]]:
        """Measures each pair's image against its row of `texts` instead of its own text.

        Each text's language is detected, whatever the pair's tag says. The texts are no part of the feed, so they get
        no decoys. A row of the result is empty where the image cannot be read.
        """
        encode = self._encoder.start(pairs)
        flat = [text for row in texts for text in row]
        images, vectors = self._model_threads.submit(lambda: (encode(), self._embed_texts(flat))).result()
        of_text = dict(zip(flat, vectors, strict=True))

        def measured(pair: Pair, image: EncodedImage, text: str) -> Measurements:
            return self._measurements(pair, image, text, of_text[text], language_of(text), junk_flag(text))

        return [
            [measured(pair, image, text) for text in row] if isinstance(image, EncodedImage) else []
            for pair, image, row in zip(pairs, images, texts, strict=True)
        ]

    def _finish(self, pairs: Sequence[Pair], images: list[EncodedImage | Fault], *, clean: bool) -> list[Proposal]:
        valid = [(pair, image) for pair, image in zip(pairs, images, strict=True) if isinstance(image, EncodedImage)]
        measure = self._measure_cleaned if clean else self._measure
        measured = iter(measure(valid, len(pairs)) if valid else [])
        return [
            Proposal(id_of(pair), pair, fault=image)
            if isinstance(image, Fault)
            else Proposal(id_from(image.facts.sha256, pair.text), pair, next(measured), cleaning=clean)
            for pair, image in zip(pairs, images, strict=True)
        ]

    def _measure_cleaned(self, valid: list[tuple[Pair, EncodedImage]], arrived: int) -> list[Measurements]:
        texts = [cleaned_or_none(pair.text) for pair, _ in valid]
        cleaned = [
            (pair if text is None else replace(pair, text=text), image)
            for (pair, image), text in zip(valid, texts, strict=True)
        ]
        return [
            m if text is None else replace(m, cleaned_text=text)
            for m, text in zip(self._measure(cleaned, arrived), texts, strict=True)
        ]

    def _measure(self, valid: list[tuple[Pair, EncodedImage]], arrived: int) -> list[Measurements]:
        texts = [pair.text for pair, _ in valid]
        flags = list(map(junk_flag, texts))
        decoy_images = [_decoy_image(pair, image, flag) for (pair, image), flag in zip(valid, flags, strict=True)]
        captions = [
            Wording(frozenset() if flag else words_of(text), vector)
            for text, flag, vector in zip(texts, flags, self._embed_texts(texts), strict=True)
        ]
        with self._reservoir_lock:
            decoys = self._reservoir.compare(decoy_images, captions, arrived)
        return [
            self._measurements(pair, image, pair.text, captions[n].vector, decoy_images[n].lang, flags[n], decoys[n])
            for n, (pair, image) in enumerate(valid)
        ]

    def _measurements(
        self,
        pair: Pair,
        image: EncodedImage,
        text: str,
        text_vector: Vector,
        lang: str,
        flag: TextFlag | None,
        decoys: Decoys | None = None,
    ) -> Measurements:
        return Measurements(
            fingerprint=self.scorer.fingerprint,
            score=float(image.vector @ text_vector),
            lang=lang,
            domain=pair.domain,
            text_flag=flag,
            phrase=phrase(text),
            image=image.facts,
            decoys=decoys,
            signals=_EMBEDDED,
            vectors=pack(self.scorer.fingerprint, image.vector, text_vector, image.thumbnail, len(pair.image or b"")),
        )

    def _embed_texts(self, texts: Sequence[str]) -> list[Vector]:
        digests = [hashlib.sha256(text.encode()).digest() for text in texts]
        # Each row is copied, since a view would keep its whole batch in memory.
        return self._texts.get_or_compute(digests, texts, lambda new: map(np.copy, self.scorer.embed_texts(new)))


def _decoy_image(pair: Pair, image: EncodedImage, flag: TextFlag | None) -> DecoyImage:
    lang = language_of("" if flag in _NO_LANGUAGE else pair.text, pair.lang)
    return DecoyImage(image.facts, lang, subject_key(pair.domain), image.vector)


def scout_positions(count: int) -> list[int]:
    """Cuts a feed of `count` pairs into equal stretches, and returns the position in the middle of each."""
    scouts = min(SCOUTS, count // 4)
    return [(2 * n + 1) * count // (2 * scouts) for n in range(scouts)]


def _batches(pairs: Iterable[Pair], size: int) -> Iterator[list[Pair]]:
    batch, size_bytes = [], 0
    for pair in pairs:
        batch.append(pair)
        size_bytes += len(pair.image or b"")
        if len(batch) == size or size_bytes >= BATCH_BYTES:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch
