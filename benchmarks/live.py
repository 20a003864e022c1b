"""A score worker and a router in this process, with a clock on them."""

import queue
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.cheap import band, picture
from models.measure import Measurer
from schemas.codec import PAIR
from schemas.policy_file import shipped_for
from schemas.records import Pair
from streams.cluster import Cluster, Topic
from streams.loop import LoopSettings
from streams.router import RouteStage
from streams.router_policy import PolicyWish
from streams.scoring import ScoreStage
from streams.topics import ensure_topics
from streams.workers import run_stages

WARM_UP = Pair(picture(0), "a warm-up")


@contextmanager
def pipeline(broker: str, measurer: Measurer) -> Iterator[Callable[[Sequence[Pair]], float]]:
    """Gives a function that sends pairs to `raw`, and returns the seconds until the last one's route is committed."""
    layout = ensure_topics(cluster := Cluster(broker, f"b{uuid.uuid4().hex[:8]}."))
    producer, routed, settings = cluster.plain_producer(), queue.SimpleQueue[int](), LoopSettings()

    def sift(pairs: Sequence[Pair]) -> float:
        start, left = time.perf_counter(), len(pairs)
        for pair in pairs:
            while len(producer) > 500:
                producer.poll(0.01)
            producer.produce(cluster.name(Topic.RAW), PAIR.encode(pair))
        producer.flush()
        while left:
            left -= routed.get(timeout=600)
        return time.perf_counter() - start

    fingerprint = measurer.scorer.fingerprint
    wish = PolicyWish(shipped_for(fingerprint) or band(0.2, fingerprint))
    with tempfile.TemporaryDirectory() as state, ThreadPoolExecutor(1) as pool:
        stages = [ScoreStage(layout, measurer), RouteStage(layout, wish, Path(state), routed.put)]
        workers = pool.submit(run_stages, layout, stages, settings, False)
        try:
            # Both have then joined their groups, and met every partition.
            sift([WARM_UP, *(Pair(text=f"{n}") for n in range(20 * layout.partitions))])
            yield sift
        finally:
            settings.stop.set()
        workers.result()
