"""The re-caption worker: `recaption` to proposals on `scored`, each for the revision that it saw."""

from collections.abc import Callable, Iterator

from confluent_kafka import Message

from models.captioning.captioner import Captioner, Subject
from models.captioning.check import check
from models.images import decode
from models.measure import Measurer
from models.vlm.base import Picture
from schemas.codec import PROPOSAL
from schemas.errors import PairsiftError, Unreadable
from schemas.records import Proposal, Routed
from streams.cluster import Role, Topic
from streams.departures import Departures
from streams.live_policy import LivePolicy
from streams.loop import Outcome, Output, Stage
from streams.places import decode_placed
from streams.reading import Reader, partition_of, time_of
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
    ) -> None:
        self._captioner, self._measurer, self._on_captioned = captioner, measurer, on_captioned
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
        drafts = self._captioner.draft([_subject(routed) for _, routed in waiting])
        captions = check(self._measurer, [routed.pair for _, routed in waiting], drafts, self._live.get().file.policy)
        outputs = []
        for (partition, routed), caption in zip(waiting, captions, strict=True):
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


def _subject(routed: Routed) -> Subject:
    try:
        image, facts = decode(routed.pair.image or b"")
    except Unreadable as error:
        raise PairsiftError(
            f"A score worker has read the image of {routed.verdict.id}, but this machine cannot ({error}). "
            "Give all workers the same Pillow."
        ) from error
    return Subject(Picture.fitted(facts.sha256, image), routed.pair.source, routed.pair.text)
