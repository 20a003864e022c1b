"""The re-caption worker: `recaption` to proposals on `scored`, each for the revision that it saw."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from confluent_kafka import Message

from models.captioning.captioner import Captioner, Subject
from models.captioning.check import check
from models.images import decode
from models.measure import Measurer
from models.store import ImageStore
from models.vlm.base import Picture
from schemas.codec import PROPOSAL
from schemas.errors import PairsiftError, Unreadable
from schemas.records import Caption, Pair, Proposal, Routed, TextFlag, Verdict
from streams.cluster import Role, Topic
from streams.departures import Departures
from streams.live_policy import LivePolicy
from streams.loop import Outcome, Output, Stage
from streams.places import decode_placed
from streams.reading import Reader, partition_of, time_of
from streams.references import with_images
from streams.topics import Layout


class RecaptionStage(Stage):
    role = Role.RECAPTION
    source = Topic.RECAPTION
    is_slow = True

    def __init__(
        self,
        layout: Layout,
        captioner: Captioner,
        measurer: Measurer,
        on_captioned: Callable[[int], None] = lambda count: None,
        store: ImageStore | None = None,
    ) -> None:
        self._captioner, self._measurer, self._on_captioned = captioner, measurer, on_captioned
        self._store = store or ImageStore()
        self.batch_size = captioner.vlm.batch_size
        self._reader = Reader(layout.cluster)
        self._live = LivePolicy(layout.cluster, self._reader)
        self._departures = Departures(self._reader)
        self._check_policy()

    def start(self, records: list[Message]) -> Callable[[], Outcome]:
        return lambda: self._caption(records)

    def close(self) -> None:
        self._departures.close()
        self._reader.close()

    def _check_policy(self) -> None:
        self._live.require(self._measurer.scorer.fingerprint, self._measurer.scorer.name)
        if self._live.file:
            self._live.file.require_readable(self._captioner.prompts.lang)

    def _caption(self, records: list[Message]) -> Outcome:
        self._check_policy()
        waiting = list(self._still_waiting([record for record in records if record.value() is not None]))
        pairs = list(with_images(self._store, [routed for _, routed in waiting]))
        there = [(routed, pair) for (_, routed), pair in zip(waiting, pairs, strict=True) if pair]
        drafts = self._captioner.draft([_subject(routed.verdict.id, pair) for routed, pair in there])
        captions = iter(check(self._measurer, [pair for _, pair in there], drafts, self._live.get().file.policy))
        outputs = []
        for (partition, routed), pair in zip(waiting, pairs, strict=True):
            caption = next(captions) if pair else _no_caption(routed.verdict)
            proposal = Proposal(routed.verdict.id, routed.pair, revision=routed.verdict.revision, caption=caption)
            outputs.append(Output(Topic.SCORED, partition, proposal.id, PROPOSAL.encode(proposal)))
        return Outcome(outputs, lambda _: self._on_captioned(len(outputs)))

    def _still_waiting(self, records: list[Message]) -> Iterator[tuple[int, Routed]]:
        for partition in {partition_of(record) for record in records}:
            own = [record for record in records if partition_of(record) == partition]
            placed = list(map(decode_placed, own))
            latest = self._departures.revisions(partition, time_of(own[0]), [routed.verdict.id for routed in placed])
            for routed, revision in zip(placed, latest, strict=True):
                if revision <= routed.verdict.revision:
                    yield partition, routed


def _no_caption(verdict: Verdict) -> Caption:
    """For a pair whose image has left its store."""
    assert verdict.measurements
    return Caption("", replace(verdict.measurements, text_flag=TextFlag.IMAGE_GONE, decoys=None), model="", prompt="")


def _subject(id_: str, pair: Pair) -> Subject:
    try:
        image, facts = decode(pair.image or b"")
    except Unreadable as error:
        raise PairsiftError(
            f"A score worker has read the image of {id_}, but this machine cannot ({error}). "
            "Give all workers the same Pillow."
        ) from error
    return Subject(Picture.fitted(facts.sha256, image), pair.source, pair.text)
