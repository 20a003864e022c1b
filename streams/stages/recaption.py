"""The re-caption stage: reads `recaption`, and proposes a caption on `scored` for the revision that it saw."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from confluent_kafka import Message

from pairsift.models.captioning.captioner import Captioner, CaptionRequest
from pairsift.models.captioning.check import check
from pairsift.models.measure import Measurer
from pairsift.models.signals.catalog import Catalog
from pairsift.models.storage.store import ImageStore
from pairsift.models.vlm.base import Picture
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.records import NO_SIGNALS, Caption, Pair, Proposal, Reason, Routed, TextFlag, Verdict
from pairsift.schemas.wire.codec import PROPOSAL
from pairsift.streams.dedup.gate import DedupGate
from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.reader import Reader, offset_of, partition_of, time_of
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.ops.references import with_images
from pairsift.streams.runtime.loop import BatchResult, NotReady, Output, Stage
from pairsift.streams.stages.departures import Departures
from pairsift.streams.state.live_policy import LivePolicy
from pairsift.streams.state.outputs import decode_routed

HOLD_S = 1


class RecaptionStage(Stage):
    role = Role.RECAPTION
    source = Topic.RECAPTION
    pause_after_s = 2

    def __init__(
        self,
        topic_set: TopicSet,
        captioner: Captioner,
        measurer: Measurer,
        on_captioned: Callable[[int], None] = lambda count: None,
        store: ImageStore | None = None,
        catalog: Catalog | None = None,
        is_held: Callable[[], bool] = lambda: False,
    ) -> None:
        """While `is_held`, no caption is written, since the pairs that wait may be about to move."""
        self._is_held = is_held
        self._captioner, self._measurer, self._on_captioned = captioner, measurer, on_captioned
        self._store = store or ImageStore()
        self._catalog = replace(catalog or Catalog(), scorer=lambda: measurer.scorer)
        self.batch_size = captioner.vlm.batch_size
        self._reader = Reader(topic_set.cluster)
        self._live = LivePolicy(topic_set.cluster, self._reader)
        self._departures, self._gate = Departures(self._reader), DedupGate(topic_set.cluster, self._reader)
        self._check_policy()

    def start(self, records: list[Message]) -> Callable[[], BatchResult]:
        if self._is_held():
            time.sleep(HOLD_S)
            raise NotReady
        return lambda: self._caption(records)

    def close(self) -> None:
        self._departures.close()
        self._reader.close()

    def _check_policy(self) -> None:
        self._live.require(self._measurer.scorer.fingerprint, self._measurer.scorer.name)
        if self._live.file:
            self._live.file.require_readable(self._captioner.prompts.lang)
        if signals := self._live.signals(self._catalog):
            signals.require_code()

    def _caption(self, records: list[Message]) -> BatchResult:
        self._check_policy()
        if self._live.policy and self._live.policy.dedup:
            self._gate.wait({partition_of(record): offset_of(record) for record in records})
        waiting = list(self._still_waiting([record for record in records if record.value() is not None]))
        pairs = list(with_images(self._store, [routed for _, routed in waiting]))
        ids, texts = [routed.verdict.id for _, routed in waiting], [routed.verdict.own_text for _, routed in waiting]
        available = {id_: replace(pair, text=text) for id_, text, pair in zip(ids, texts, pairs, strict=True) if pair}
        subjects = {id_: subject for id_, pair in available.items() if (subject := _subject(id_, pair))}
        drafts, signals = self._captioner.draft(list(subjects.values())), self._live.signals(self._catalog)
        assert signals, "no pair is routed here without a policy"
        checked = check(self._measurer, [available[id_] for id_ in subjects], drafts, signals)
        captions = dict(zip(subjects, checked, strict=True))
        outputs = []
        for id_, (partition, routed) in zip(ids, waiting, strict=True):
            flag = TextFlag.REFUSED if id_ in available else TextFlag.IMAGE_GONE
            caption = captions.get(id_) or _no_caption(routed.verdict, flag)
            proposal = Proposal(routed.verdict.id, routed.pair, revision=routed.verdict.revision, caption=caption)
            outputs.append(Output(Topic.SCORED, partition, proposal.id, PROPOSAL.encode(proposal)))
        return BatchResult(outputs, lambda _: self._on_captioned(len(outputs)))

    def _still_waiting(self, records: list[Message]) -> Iterator[tuple[int, Routed]]:
        for partition in {partition_of(record) for record in records}:
            own = [record for record in records if partition_of(record) == partition]
            stored = list(map(decode_routed, own))
            latest = self._departures.revisions(partition, time_of(own[0]), [routed.verdict.id for routed in stored])
            for routed, revision in zip(stored, latest, strict=True):
                if revision <= routed.verdict.revision:
                    yield partition, routed


def _no_caption(verdict: Verdict, flag: TextFlag) -> Caption:
    assert verdict.measurements
    measurements = replace(verdict.measurements, text_flag=flag, decoys=None, signals=NO_SIGNALS)
    return Caption("", measurements, model="", prompt="")


def _subject(id_: str, pair: Pair) -> CaptionRequest | None:
    try:
        return CaptionRequest(Picture.of(pair.image or b""), pair.source, pair.text)
    except Unreadable as error:
        if error.fault.reason in (Reason.DECODER_CRASHED, Reason.DECODER_HUNG):
            return None
        raise PairsiftError(
            f"A score worker has read the image of {id_}, but this machine cannot ({error}). "
            "Give all workers the same Pillow."
        ) from error
