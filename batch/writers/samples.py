"""Turns accepted pairs into the samples that a trainer gets, and converts their images on all cores."""

import os
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pairsift.batch.writers.conversion import ImageFile, convert, unconverted
from pairsift.batch.writers.options import ExportOptions
from pairsift.models.image.decoder_pool import run_in_subprocess
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.limits import DECODE_S
from pairsift.schemas.records import Routed, Vectors

CONVERT_S = 4 * DECODE_S  # Saving a PNG takes several times as long as decoding it.
QUEUED_A_CORE = 4

# No field is ever null or nested, because `datasets` takes the types of all samples from the first five.
FIELDS = pa.schema(
    {
        **dict.fromkeys(("id", "text", "lang", "text_origin", "original_text"), pa.string()),
        **dict.fromkeys(("score", "margin"), pa.float64()),
        "has_margin": pa.bool_(),
        **dict.fromkeys(("width", "height"), pa.int32()),
        **dict.fromkeys(("key", "url", "source", "domain", "image_sha256", "metadata"), pa.string()),
    }
)


@dataclass(frozen=True)  # With slots, it would be several times as slow to pickle.
class Sample:
    id: str
    image: ImageFile
    fields: dict[str, Any]
    vectors: Vectors | None  # These are the embeddings of the image and of the exported text.


class SampleMaker:
    """Calls `on_sample` once for each pair that it is given, in any order, and always in the caller's thread."""

    def __init__(self, options: ExportOptions, on_sample: Callable[[Sample], None]) -> None:
        self._shape, self._on_sample = (options.images, options.max_side), on_sample
        self._cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._threads = ThreadPoolExecutor(self._cores, "convert")
        self._converting: set[Future[Sample]] = set()

    def add(self, routed: Routed) -> None:
        assert routed.pair.image and routed.verdict.measurements
        if image := unconverted(routed.pair.image, routed.verdict.measurements.image, *self._shape):
            self._on_sample(_sample(routed, image))
        else:
            self._converting.add(self._threads.submit(self._convert, routed))
            self._collect(at_most=QUEUED_A_CORE * self._cores)

    def finish(self) -> None:
        self._collect(at_most=0)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _collect(self, at_most: int) -> None:
        while len(self._converting) > at_most:
            done, self._converting = wait(self._converting, return_when=FIRST_COMPLETED)
            for future in done:
                self._on_sample(future.result())

    def _convert(self, routed: Routed) -> Sample:
        try:
            return _sample(routed, run_in_subprocess(convert, routed.pair.image, *self._shape, limit_s=CONVERT_S))
        except Unreadable as error:  # The score worker may have had a decoder that this machine lacks.
            raise PairsiftError(
                f"The image of {routed.verdict.id} cannot be converted here: {error.fault.detail}. Export on a machine "
                "like the score workers', pass --images original, or leave the pair out for good with `pairsift block`."
            ) from error


def _sample(routed: Routed, image: ImageFile) -> Sample:
    pair, verdict, judged = routed.pair, routed.verdict, routed.verdict.judged
    assert judged
    fields = {
        "id": verdict.id,
        "text": verdict.text,
        "lang": judged.lang,
        "text_origin": "generated" if verdict.recaptioned else "crawled",
        "original_text": verdict.crawled_text,
        "score": float(judged.score),
        "margin": judged.margin or 0.0,
        "has_margin": judged.margin is not None,
        "width": image.size[0],
        "height": image.size[1],
        "key": verdict.key or "",
        "url": pair.url or "",
        "source": verdict.source or "",
        "domain": judged.domain or "",
        "image_sha256": verdict.image_sha256,
        "metadata": pair.metadata or "{}",
    }
    return Sample(verdict.id, image, fields, judged.vectors)
