"""pairsift's side, in a process of its own so that its memory can be told. It answers as the peer does."""

import gc
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.live import WARM_UP, pipeline
from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.models.clip.engines.linear import Activation, Dense, Int8Dense
from pairsift.models.clip.engines.precision import NAMES
from pairsift.models.clip.scorer import Scorer
from pairsift.models.measure import Measurer

operations: list[int] = []  # Each core's thread adds its own.


@cache
def measurer_of(model: str) -> Measurer:
    """One, as in a worker: the threads of others would keep teams of OpenMP's, which slows the model's."""
    measurer = Measurer(Scorer(model), remembered=0)
    list(measurer.stream([WARM_UP]))
    return measurer


def count_operations(layer: type) -> None:
    multiply = layer.__call__

    def counted(self: Any, rows: torch.Tensor) -> torch.Tensor:
        result = multiply(self, rows)
        operations.append(2 * rows.numel() * result.shape[1])
        return result

    layer.__call__ = counted


def peak(dtype: torch.dtype, rows: int = 1600, width: int = 3072, out: int = 768) -> float:
    """Operations a second in the best of some bare products."""
    if dtype == torch.int8:
        layer, inputs = Int8Dense(torch.randn(out, width), torch.randn(out), Activation.NONE).product, torch.uint8
    else:
        layer, inputs = Dense(torch.randn(out, width), torch.randn(out), Activation.NONE, dtype), dtype
    given, times = (torch.rand(rows, width) * 100).to(inputs), []
    for _ in range(10):
        start = time.perf_counter()
        layer(given)
        times.append(time.perf_counter() - start)
    return 2 * rows * width * out / min(times)


def run(model: str, shard: str, pairs: int, broker: str | None) -> dict[str, Any]:
    measurer, feed = measurer_of(model), list(open_inputs([Path(shard)], ReadOptions()).pairs())
    gc.collect()  # The last run's Kafka clients.
    assert len({pair.image for pair in feed}) == len({pair.text for pair in feed}) == pairs
    if broker:
        with pipeline(broker, measurer) as sift:
            operations.clear()
            seconds = sift(feed)
    else:
        operations.clear()
        start = time.perf_counter()
        assert all(proposal.measurements for proposal in measurer.stream(feed))
        seconds = time.perf_counter() - start
    rate = sum(operations) / seconds
    with ThreadPoolExecutor(1) as passing:  # Its team ends with it.
        best = passing.submit(peak, measurer.scorer.dtype).result()
    return {"seconds": seconds, "rate": rate, "peak": best, "type": NAMES[measurer.scorer.dtype]}


if __name__ == "__main__":
    count_operations(Dense)
    count_operations(Int8Dense)
    for line in sys.stdin:
        print(json.dumps(run(**json.loads(line))), flush=True)
