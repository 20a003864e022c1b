"""Brings stored verdicts' signals up to date, as far as that can be done without a model."""

import sqlite3
from collections.abc import Sequence
from dataclasses import replace

from pairsift.models.signals.signal_set import SignalSet
from pairsift.models.text.cleaning import cleaned_or_none
from pairsift.schemas.records import Pair, Route, Verdict
from pairsift.schemas.wire.codec import PAIR
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.stages.departures import SKEW_MS
from pairsift.streams.state.embeddings import StoredEmbeddings
from pairsift.streams.state.outputs import decode_routed

IN_VERDICT = {"key", "source"}  # A verdict has these fields itself. The others are only in the output topics.


class Refresher:
    """Works on the verdicts of one partition. It reads the embeddings, or the stored pairs, only if it needs them."""

    def __init__(
        self, reader: Reader, partition: int, signals: SignalSet, since: int | None, *, wants_embeddings: bool
    ) -> None:
        """`since` is a time before which none of the pairs arrived, so that earlier embeddings need not be read."""
        start = reader.offset_at(Topic.EMBEDDINGS, partition, since - SKEW_MS) if since else 0
        self._reader, self._partition, self._signals = reader, partition, signals
        self._embeddings, self._wants_embeddings = StoredEmbeddings(reader, partition, start), wants_embeddings
        self._pairs: sqlite3.Connection | None = None

    def close(self) -> None:
        self._embeddings.close()
        if self._pairs:
            self._pairs.close()

    def refresh(self, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """Adds the derived signals and the fields. Every verdict must have measurements from the policy's model."""
        rows = [row for row, verdict in enumerate(verdicts) if self._wants_embeddings or self._can_derive(verdict)]
        result = list(verdicts)
        for row, verdict in zip(rows, self._embeddings.attach([verdicts[row] for row in rows]), strict=True):
            result[row] = verdict
        return list(map(self._with_fields, self._signals.derive_in(result)))

    def needs_scoring(self, refreshed: Verdict) -> bool:
        assert refreshed.measurements
        cleaned = cleaned_or_none(refreshed.crawled_text) if self._signals.file.policy.text.clean else None
        if cleaned != refreshed.measurements.cleaned_text:
            return True
        return bool(self._outdated(refreshed)) or (self._wants_embeddings and not refreshed.measurements.vectors)

    def _outdated(self, verdict: Verdict) -> set[str]:
        assert verdict.measurements
        names = self._signals.outdated(verdict.measurements)
        if verdict.caption and not verdict.caption.measurements.text_flag:
            names |= self._signals.outdated(verdict.caption.measurements)
        return names

    def _can_derive(self, verdict: Verdict) -> bool:
        return bool(names := self._outdated(verdict)) and self._signals.can_derive(names)

    def _with_fields(self, verdict: Verdict) -> Verdict:
        needs, m = self._signals.needs, verdict.measurements
        if not (m and needs.lacks_fields(m)):
            return verdict
        pair = Pair(key=verdict.key, source=verdict.source) if needs.fields <= IN_VERDICT else self._pair(verdict)
        return replace(verdict, measurements=needs.with_fields(m, pair)) if pair else verdict

    def _pair(self, verdict: Verdict) -> Pair | None:
        """Returns the stored pair without its image, or None if retention has removed it."""
        if self._pairs is None:
            self._pairs = sqlite3.connect("")
            self._pairs.execute("CREATE TABLE pairs (id, revision, pair, PRIMARY KEY (id, revision))")
            for route in (Route.ACCEPT, Route.RECAPTION, Route.DROP):
                records = self._reader.read(OUTPUT_TOPICS[route], self._partition)
                stored = (decode_routed(record) for record in records if record.value() is not None)
                rows = ((r.verdict.id, r.verdict.revision, PAIR.encode(replace(r.pair, image=None))) for r in stored)
                self._pairs.executemany("REPLACE INTO pairs VALUES (?, ?, ?)", rows)
        query = "SELECT pair FROM pairs WHERE id = ? AND revision >= ? ORDER BY revision"
        row = self._pairs.execute(query, (verdict.id, verdict.revision)).fetchone()
        return PAIR.decode(row[0]) if row else None
