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
from pairsift.models.measure import Measurer
from pairsift.schemas.policy.file import shipped_for
from pairsift.schemas.records import Pair
from pairsift.schemas.wire.codec import PAIR
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.stages.score import ScoreStage

WARM_UP = Pair(picture(0), "a warm-up")


@contextmanager
def pipeline(broker: str, measurer: Measurer) -> Iterator[Callable[[Sequence[Pair]], float]]:
    """Gives a function that sends pairs to `raw`, and returns the seconds until the last one's route is committed."""
    topic_set = ensure_topics(cluster := Cluster(broker, f"b{uuid.uuid4().hex[:8]}."))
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
    requested = RequestedPolicy(shipped_for(fingerprint) or band(0.2, fingerprint))
    with tempfile.TemporaryDirectory() as state, ThreadPoolExecutor(1) as pool:
        stages = [ScoreStage(topic_set, measurer), RouteStage(topic_set, requested, Path(state), routed.put)]
        workers = pool.submit(run_stages, topic_set, stages, settings, False)
        try:
            # Both have then joined their groups, and met every partition.
            sift([WARM_UP, *(Pair(text=f"{n}") for n in range(20 * topic_set.partitions))])
            yield sift
        finally:
            settings.stop.set()
        workers.result()
