"""The score stage: reads `raw`, and writes proposals to `scored`. It keeps no state, so workers can come and go."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from confluent_kafka import Message

from pairsift.models.captioning.check import remeasure
from pairsift.models.measure import Measurer
from pairsift.models.signals.catalog import Catalog
from pairsift.models.storage.store import READERS, ImageStore
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Fault, Pair, Proposal, Reason
from pairsift.schemas.wire.codec import PROPOSAL, id_of, raw_pair
from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.reader import Reader, key_of
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.runtime.loop import BatchResult, Output, Stage
from pairsift.streams.stages.resend import note_on
from pairsift.streams.state.live_policy import LivePolicy


class ScoreStage(Stage):
    role = Role.SCORE
    source = Topic.RAW

    def __init__(
        self,
        topic_set: TopicSet,
        measurer: Measurer,
        batch_size: int | None = None,
        store: ImageStore | None = None,
        catalog: Catalog | None = None,
    ) -> None:
        self._catalog = replace(catalog or Catalog(), scorer=lambda: measurer.scorer)
        self._topic_set, self._measurer, self._store = topic_set, measurer, store or ImageStore()
        self.batch_size = batch_size or measurer.scorer.batch_size
        # A store may be down for any time, and a batch may be full of images that hang their decoders.
        self.pause_after_s, self.ahead = (2, 0) if store else (60, measurer.scorer.lanes)
        self._started = deque[Future[list[Proposal]]](maxlen=self.ahead + 1)
        self._reader = Reader(topic_set.cluster)
        self._live = LivePolicy(topic_set.cluster, self._reader)
        self._check_model()

    def start(self, records: list[Message]) -> Callable[[], BatchResult]:
        self._check_model()
        pairs = [raw_pair(record.value()) for record in records]
        clean = self._signals is not None and self._signals.file.policy.text.clean
        if self._store:  # Streamed, so that the images of a whole batch are never held at once.
            size = max(self.batch_size // 4, min(self.batch_size, READERS))
            stream = partial(self._measurer.stream, batch_size=size, clean=clean)
            return lambda: self._outcome(records, pairs, stream(self._store.filled(pairs)))
        job = self._measurer.start(list(map(self._store.fill, pairs)), self.heartbeat.beat, clean=clean)
        self._started.append(job)
        return lambda: self._outcome(records, pairs, job.result())

    def _outcome(self, records: list[Message], pairs: list[Pair], measured: Iterable[Proposal]) -> BatchResult:
        outputs, signals = [], self._signals
        if signals:
            measured = signals.measure_stream(measured)
        for record, pair, proposal in zip(records, pairs, measured, strict=True):
            note = note_on(record)
            if pair.image_uri and not pair.image:
                proposal = _identified(proposal, pair, key_of(record) if note.counted else "")
            caption = note.caption and remeasure(self._measurer, [proposal.pair], [note.caption], signals)[0]
            whole = replace(proposal, pair=pair, caption=caption, counted=note.counted, arrived_at=note.arrived_at)
            if note.counted and (dead_id := key_of(record)) != whole.id:
                # A retry has read a dead record. It arrives under its true id, and its old id goes.
                outputs.append(self._propose(Proposal(dead_id, Pair(), fault=Fault(Reason.SUPERSEDED, whole.id))))
                whole = replace(whole, counted=False)
            outputs.append(self._propose(whole))
        return BatchResult(outputs)

    def _propose(self, proposal: Proposal) -> Output:
        return Output(Topic.SCORED, self._topic_set.partition_for(proposal.id), proposal.id, PROPOSAL.encode(proposal))

    def close(self) -> None:
        for job in self._started:
            job.cancel()
        self._reader.close()

    def _check_model(self) -> None:
        self._live.require(self._measurer.scorer.fingerprint, self._measurer.scorer.name)
        self._signals = self._live.signals(self._catalog)
        if self._signals:
            self._signals.require_code()


def _identified(proposal: Proposal, sent: Pair, stored_id: str) -> Proposal:
    """Settles the id of an image reference.

    One whose image could not be fetched keeps the id of its record. A pair that is scored again must still be the
    stored one, or else it gets a fault.
    """
    if not proposal.pair.image:
        proposal = replace(proposal, id=id_of(sent))
    if stored_id in ("", proposal.id, id_of(sent)):
        return proposal
    if proposal.fault and proposal.fault.reason is Reason.URI_NOT_ALLOWED:
        raise PairsiftError(f"The image of {stored_id} is in a store: {proposal.fault.detail}.")
    fault = proposal.fault or Fault(Reason.MISSING_IMAGE, "the object has changed since it was first scored")
    return Proposal(stored_id, replace(sent, fault=fault), fault=fault)
