"""Reads the measured pairs that calibrate and sweep learn from: from the model, an output folder or a cluster."""

import logging
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from pairsift.batch.writers.out_dir import ACCEPTED, VERDICTS, OutDir
from pairsift.batch.writers.shards import images_in, shards_in
from pairsift.batch.writers.verdict_rows import as_crawled, row_measurements
from pairsift.models.clip.embedder import Embeddings
from pairsift.models.signals import margin
from pairsift.models.signals.vectors import unpack
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import MARGIN, Measurements, Pair, Proposal, Reason, SignalValue, Verdict
from pairsift.schemas.routing.needs import LABELS, Needs

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Observation:
    id: str
    text: str
    measurements: Measurements
    match: bool | None = None  # This is the user's label, if labels were asked for.
    image: bytes | None = None
    key: str | None = None
    metadata: str | None = None  # These are the input's other columns, as JSON. A verdict does not keep them.


def embeddings_of(observations: Sequence[Observation]) -> tuple[Embeddings, Embeddings]:
    """Returns the images' embeddings and the texts', of pairs that all have them."""
    vectors = [seen.measurements.vectors for seen in observations if seen.measurements.vectors]
    assert len(vectors) == len(observations)
    return unpack(vectors) if vectors else (np.zeros((0, 0), np.float32), np.zeros((0, 0), np.float32))


def from_proposals(proposals: Iterable[Proposal]) -> Iterator[Observation]:
    """Yields each id once, since a router would not count a duplicate either."""
    with closing(sqlite3.connect("", check_same_thread=False)) as seen:  # SQLite spills the ids to disk.
        seen.execute("CREATE TABLE ids (id PRIMARY KEY) WITHOUT ROWID")
        for p in proposals:
            if p.measurements and seen.execute("INSERT OR IGNORE INTO ids VALUES (?)", (p.id,)).rowcount:
                pair, metadata = p.pair, p.pair.metadata or "{}"
                text = p.measurements.text_of(pair)
                yield Observation(p.id, text, p.measurements, image=pair.image, key=pair.key, metadata=metadata)


def from_verdicts(verdicts: Iterable[Verdict], policy: Policy | None) -> Iterator[Observation]:
    observations = (
        Observation(v.id, v.own_text, v.measurements)
        for v in verdicts
        if v.measurements and v.reason is not Reason.BLOCKED
    )
    return _of_one_model(observations, policy)


def from_folder(folder: Path) -> Iterator[Observation]:
    def observations() -> Iterator[Observation]:
        with pq.ParquetFile(folder / VERDICTS) as file:
            has_fields = bool(needs and needs.fields)  # Only then is the metadata read, since it may be large.
            columns = [name for name in file.schema_arrow.names if has_fields or name != "metadata"]
            for batch in file.iter_batches(100 if has_fields else 5000, columns=columns):
                for row in map(as_crawled, batch.to_pylist()):
                    if row["reason"] != Reason.BLOCKED and (m := row_measurements(row)):
                        yield Observation(row["id"], row["text"], _with_signals(m, row, needs) if needs else m)

    used = OutDir(folder).policy()
    needs = Needs(used.policy) if used else None
    return _of_one_model(observations(), used.policy if used else None)


def _with_signals(m: Measurements, row: dict[str, Any], needs: Needs) -> Measurements:
    """Adds the signals and the fields that the folder's policy names, so that its rules hold for the pair again."""
    columns = {name: column for name in needs.setups for column in (name, f"signal.{name}") if column in row}
    if columns:
        values = {name: SignalValue(row[column], needs.setup_digest(name, m.lang)) for name, column in columns.items()}
        m = replace(m, signals=replace(m.signals, values=values))
    if needs.fields:
        labels: dict[str, Any] = {name: row.get(name) for name in LABELS}
        m = needs.with_fields(m, Pair(**labels, metadata=row.get("metadata")))
    return _with_margin(m, row, needs)


def _with_margin(m: Measurements, row: dict[str, Any], needs: Needs) -> Measurements:
    """Adds the crawled text's margin, which is taken to be from the bank of the folder's policy."""
    value = row["margin" if row["original_text"] is None else "original_margin"] if needs.policy.banks else None
    if value is None:
        return m
    values = m.signals.values | {MARGIN: SignalValue(value, needs.setup_digest(MARGIN, m.lang), margin.VERSION)}
    return replace(m, signals=replace(m.signals, values=values, decoy_margins=tuple(row["decoy_margins"] or ())))


def _of_one_model(observations: Iterable[Observation], policy: Policy | None) -> Iterator[Observation]:
    left_out = 0
    for observation in observations:
        if policy is None or policy.holds_for(observation.measurements):
            yield observation
        else:
            left_out += 1
    if left_out:
        log.warning("Left out %d pairs with an earlier model's scores. See `pairsift replay --rescore`.", left_out)


def shard_images(folder: Path, ids: Collection[str]) -> Iterator[tuple[str, bytes]]:
    for shard in shards_in(folder / ACCEPTED):
        yield from images_in(shard, ids)
