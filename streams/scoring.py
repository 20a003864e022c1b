"""The score worker: `raw` to proposals on `scored`. It keeps no state, so it can come and go."""

from collections.abc import Callable
from dataclasses import replace

from confluent_kafka import Message

from models.measure import Measurer
from schemas.codec import PROPOSAL, raw_pair
from schemas.records import Caption, Pair, Proposal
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
        captioned = [_with_text(pair, note.caption) for pair, note in zip(pairs, notes, strict=True) if note.caption]
        finish = self._measurer.start(pairs + captioned)

        def outcome() -> Outcome:
            proposals = finish()
            of_captions = iter(proposals[len(pairs) :])
            outputs = []
            for proposal, note in zip(proposals, notes, strict=False):
                caption = note.caption and _remeasured(note.caption, next(of_captions))
                value = PROPOSAL.encode(
                    replace(proposal, caption=caption, counted=note.counted, arrived_at=note.arrived_at)
                )
                outputs.append(Output(Topic.SCORED, self._layout.partition_for(proposal.id), proposal.id, value))
            return Outcome(outputs)

        return outcome

    def close(self) -> None:
        self._reader.close()

    def _check_model(self) -> None:
        self._live.refresh()
        if self._live.file:
            self._live.file.require(self._measurer.scorer.fingerprint, self._measurer.scorer.name)


def _with_text(pair: Pair, caption: Caption) -> Pair:
    return replace(pair, text=caption.text, lang=caption.measurements.lang)


def _remeasured(caption: Caption, proposal: Proposal) -> Caption | None:
    return replace(caption, measurements=proposal.measurements) if proposal.measurements else None
