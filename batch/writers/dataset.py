"""Writes the files of an output folder from a stream of verdicts and accepted pairs."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.batch.reports.gallery import FetchImages, Gallery
from pairsift.batch.reports.report import render_report
from pairsift.batch.reports.tally import Tally
from pairsift.batch.writers.increment import POSITION, POSITION_KEY, EarlierExport, Position
from pairsift.batch.writers.out_dir import REPORT, SUMMARY, VERDICTS, WITHDRAWN
from pairsift.batch.writers.publishing import Draft
from pairsift.batch.writers.shards import ShardWriter
from pairsift.batch.writers.verdict_rows import SCHEMA, verdict_row
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Routed, Verdict

ROW_GROUP = 20_000


@dataclass(slots=True)
class Changes:
    added: int = 0
    withdrawn: int = 0


class DatasetWriter:
    """Writes one export.

    Given an earlier export, the shards and the report's samples hold only what is new. The verdicts and the counts
    always cover every pair.
    """

    def __init__(
        self, draft: Draft, policy: Policy | None, earlier: EarlierExport | None = None, waiting: int = 0
    ) -> None:
        """`waiting` counts the submitted pairs that workers have yet to handle."""
        self._folder, self._policy, self._earlier = draft.top, policy, earlier
        self._shards = ShardWriter(draft.shards)
        self.repairs = self._shards.repairs
        self._parquet = pq.ParquetWriter(draft.top / VERDICTS, SCHEMA, compression="zstd")
        self._rows: list[dict[str, Any]] = []
        self._withdrawn: list[str] = []
        self._earlier_pairs_found = 0
        self._gallery = Gallery(policy)
        self.tally, self.changes, self.waiting = Tally(policy), Changes(), waiting

    def add_verdict(self, verdict: Verdict) -> None:
        self.tally.add(verdict)
        self._earlier_pairs_found += bool(self._earlier and self._earlier.has_predecessor_of(verdict))
        if not self._earlier or self._earlier.revision(verdict.id) != verdict.revision:
            self._gallery.add(verdict)
        if self._earlier and self._earlier.withdraws(verdict):
            self._withdrawn.append(verdict.id)
        self._rows.append(verdict_row(verdict))
        if len(self._rows) == ROW_GROUP:
            self._flush()

    def wants(self, verdict: Verdict) -> bool:
        """Says whether an accepted pair belongs in the shards."""
        return self._earlier is None or self._earlier.adds(verdict)

    def add_accepted(self, routed: Routed) -> None:
        self._shards.add(routed)
        self.changes.added += 1

    def finish(self, fetch_images: FetchImages, position: Position) -> None:
        if self._earlier and self._earlier_pairs_found != self._earlier.lasting:
            raise PairsiftError(f"{self._earlier.path} has pairs or blocks that these topics lack. Are they new?")
        self._flush()
        self._parquet.add_key_value_metadata({POSITION_KEY: POSITION.dump_json(position)})
        self._parquet.close()
        self._shards.close()
        report = render_report(self.tally, self._gallery, self._gallery.thumbnails(fetch_images), self._policy)
        (self._folder / REPORT).write_text(report, encoding="utf-8")
        summary = {"waiting": self.waiting} | self.tally.summary() | (asdict(self.changes) if self._earlier else {})
        (self._folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")

    def _flush(self) -> None:
        self._parquet.write_table(pa.Table.from_pylist(self._rows, SCHEMA))
        self._rows.clear()
        if self._earlier:
            with (self._folder / WITHDRAWN).open("a", encoding="utf-8") as file:
                file.writelines(f"{id_}\n" for id_ in self._withdrawn)
            self.changes.withdrawn += len(self._withdrawn)
            self._withdrawn.clear()
