"""The score worker: `raw` to proposals on `scored`. It keeps no state, so it can come and go."""

from collections.abc import Callable
from dataclasses import replace

from confluent_kafka import Message

from models.captioning.check import remeasure
from models.measure import Measurer
from schemas.codec import PROPOSAL, raw_pair
from streams.cluster import Role, Topic
from streams.live_policy import LivePolicy
from streams.loop import Outcome, Output, Stage
from streams.reading import Reader
from streams.resending import note_on
from streams.topics import Layout


class ScoreStage(Stage):
    role = Role.SCORE
    source = Topic.RAW
    looks_ahead = True

    def __init__(self, layout: Layout, measurer: Measurer, batch_size: int | None = None) -> None:
        self._layout, self._measurer = layout, measurer
        self.batch_size = batch_size or measurer.scorer.batch_size
        self._reader = Reader(layout.cluster)
        self._live = LivePolicy(layout.cluster, self._reader)
        self._check_model()

    def start(self, records: list[Message]) -> Callable[[], Outcome]:
        self._check_model()
        pairs, notes = [raw_pair(record.value()) for record in records], list(map(note_on, records))
        finish = self._measurer.start(pairs)

        def outcome() -> Outcome:
            stored = {row: note.caption for row, note in enumerate(notes) if note.caption}
            fresh = remeasure(self._measurer, [pairs[row] for row in stored], list(stored.values()))
            captions, outputs = dict(zip(stored, fresh, strict=True)), []
            for row, (proposal, note) in enumerate(zip(finish(), notes, strict=True)):
                whole = replace(proposal, caption=captions.get(row), counted=note.counted, arrived_at=note.arrived_at)
                outputs.append(
                    Output(Topic.SCORED, self._layout.partition_for(whole.id), whole.id, PROPOSAL.encode(whole))
                )
            return Outcome(outputs)

        return outcome

    def close(self) -> None:
        self._reader.close()

    def _check_model(self) -> None:
        self._live.require(self._measurer.scorer.fingerprint, self._measurer.scorer.name)
