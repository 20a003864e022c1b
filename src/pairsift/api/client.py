"""A client of a live pipeline, whose workers run elsewhere."""

import json
import math
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import TypeVar

from pairsift import settings as s
from pairsift.api.errors import api_errors
from pairsift.api.lifetime import Closable
from pairsift.api.options import settings_from
from pairsift.api.policy import Policy
from pairsift.api.records import Pair, StrPath, Verdict, pair_records
from pairsift.jobs.submit import submit_pairs
from pairsift.jobs.wiring import cluster_of, image_store
from pairsift.schemas.errors import PairsiftError, Stopped
from pairsift.schemas.records import Routed
from pairsift.schemas.routing.needs import LABELS
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet, ensure_topics
from pairsift.streams.ops.backlog import backlog, has_backlog
from pairsift.streams.ops.references import ReferenceFiller
from pairsift.streams.state.calibration_mark import CalibrationProgress
from pairsift.streams.state.snapshot import Snapshot

POLL_S = 0.2
READ_AHEAD = 16  # Pairs.

T = TypeVar("T")


class Client(Closable):
    """Submits pairs to a pipeline on a Kafka cluster, and reads what its workers have made of them. It loads no model.

    `kafka` holds librdkafka settings, such as those for TLS and SASL, or names a file of them. `allow_images` lists the
    prefixes from which `accepted` may fetch the images that were submitted by reference.
    """

    def __init__(
        self,
        bootstrap_servers: str,
        *,
        topic_prefix: str | None = None,
        kafka: Mapping[str, str] | StrPath | None = None,
        allow_images: Sequence[str] = (),
    ) -> None:
        super().__init__()
        options = {"bootstrap_servers": bootstrap_servers or "", "topic_prefix": topic_prefix, "kafka": kafka}
        with api_errors():
            self._cluster = cluster_of(settings_from(s.ClusterSettings, options))
            self._store = settings_from(s.StoreSettings, {"allow_images": allow_images})

    def submit(self, pairs: Iterable[Pair]) -> int:
        """Sends the pairs, and returns their number once Kafka has them all. It creates a new pipeline's topics."""
        self._require_open()
        with api_errors():
            return submit_pairs(self._cluster, pair_records(pairs)).pairs

    def wait(self, timeout: float | None = None) -> None:
        """Waits until every submitted pair has a verdict, and calibration is done with it. Captions may come later."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with (
            api_errors(),
            Reader(self._topic_set().cluster) as reader,
            closing(CalibrationProgress(self._cluster)) as calibration,
        ):
            while (is_behind := has_backlog(self._cluster, reader)) or calibration.is_under_way():
                if time.monotonic() >= deadline and not is_behind:
                    raise PairsiftError(f"Every pair has a verdict, but calibration is not done after {timeout:g} s.")
                if time.monotonic() >= deadline and (waiting := backlog(self._cluster, reader)):
                    raise PairsiftError(
                        f"{waiting:,} pairs still have no verdict after {timeout:g} s. Check that workers are running "
                        f"on {self._cluster.prefix}*, or wait longer."
                    )
                time.sleep(POLL_S)

    def policy(self) -> Policy:
        """Returns the policy that the pipeline routes by now."""
        with api_errors(), Reader(self._cluster) as reader:
            return Policy(Snapshot(self._topic_set(), reader).policy().get().file)

    def verdicts(self) -> Iterator[Verdict]:
        """Yields the present verdict of every pair, once each and in no particular order."""

        def read() -> Generator[Verdict, None, None]:
            with Reader(self._cluster) as reader:
                yield from map(Verdict._of, Snapshot(self._topic_set(), reader).verdicts())

        return self._iterate(read())

    def accepted(self) -> Iterator[tuple[Pair, Verdict]]:
        """Yields every pair that is accepted now, and its verdict. The pair has the image's bytes and its last text."""
        return self._iterate(_with_verdict(routed) for routed in _as_iterator(self._walk_accepted))

    def _walk_accepted(self, on_accepted: Callable[[Routed], None]) -> None:
        references = ReferenceFiller(image_store(self._store), on_accepted)
        with Reader(self._cluster) as reader:
            Snapshot(self._topic_set(), reader).walk(lambda _: None, references.add)
        if gone := references.finish():
            raise PairsiftError(
                f"The images of {len(gone):,} accepted pairs have left their store, or have changed. The first has the "
                f"id {gone[0]}. Restore them, or leave the pairs out for good with `pairsift block`."
            )

    def _topic_set(self) -> TopicSet:
        self._require_open()
        return ensure_topics(self._cluster, create=False)


def _with_verdict(routed: Routed) -> tuple[Pair, Verdict]:
    labels = {name: getattr(routed.pair, name) for name in LABELS}
    if routed.verdict.recaptioned:  # The crawler's language tag described the old text.
        labels["lang"] = None
    pair = Pair(routed.pair.image or b"", routed.verdict.text, **labels, metadata=_columns(routed.pair.metadata))
    return pair, Verdict._of(routed.verdict)


def _columns(metadata: str | None) -> dict[str, object] | None:
    """A crawler that writes to the topic itself may send any text as metadata. That is returned as one column."""
    if metadata is None:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(columns := json.loads(metadata), dict):
            return columns
    return {"metadata": metadata}


def _as_iterator(walk: Callable[[Callable[[T], None]], None]) -> Generator[T, None, None]:
    """Runs `walk` in a thread, and yields each item that it passes to its callback."""
    items, abandoned, result = queue.Queue[T | None](READ_AHEAD), threading.Event(), Future[None]()

    def put(item: T | None) -> None:
        while not abandoned.is_set():
            with suppress(queue.Full):
                return items.put(item, timeout=POLL_S)
        raise Stopped

    def work() -> None:
        try:
            walk(put)
            result.set_result(None)
        except BaseException as error:
            result.set_exception(error)
        with suppress(Stopped):
            put(None)

    # As a daemon, it lets the program end even if the iterator is never finished or closed.
    (thread := threading.Thread(target=work, name="pairsift-reader", daemon=True)).start()
    try:
        while (item := items.get()) is not None:
            yield item
        result.result()
    finally:
        abandoned.set()
        thread.join()
