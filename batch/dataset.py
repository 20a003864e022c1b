"""The files of an output folder, written from a stream of verdicts and accepted pairs."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from batch.gallery import FetchImages, Gallery
from batch.out_dir import ACCEPTED, REPORT, SUMMARY, VERDICTS
from batch.report import render_report
from batch.shards import ShardWriter
from batch.tally import Tally
from batch.verdict_rows import SCHEMA, verdict_row
from schemas.policy import Policy
from schemas.records import Routed, Verdict

ROW_GROUP = 20_000


class DatasetWriter:
    def __init__(self, folder: Path, policy: Policy | None) -> None:
        self._folder, self._policy = folder, policy
        self._shards = ShardWriter(folder / ACCEPTED)
        self._parquet = pq.ParquetWriter(folder / VERDICTS, SCHEMA, compression="zstd")
        self._rows: list[dict[str, Any]] = []
        self._tally, self._gallery = Tally(policy), Gallery(policy)

    def add_verdict(self, verdict: Verdict) -> None:
        self._tally.add(verdict)
        self._gallery.add(verdict)
        self._rows.append(verdict_row(verdict))
        if len(self._rows) == ROW_GROUP:
            self._flush()

    def add_accepted(self, routed: Routed) -> None:
        self._shards.add(routed)

    def finish(self, fetch_images: FetchImages) -> Tally:
        self._flush()
        self._parquet.close()
        self._shards.close()
        report = render_report(self._tally, self._gallery, self._gallery.thumbnails(fetch_images), self._policy)
        (self._folder / REPORT).write_text(report, encoding="utf-8")
        (self._folder / SUMMARY).write_text(json.dumps(self._tally.summary(), indent=2) + "\n", encoding="utf-8")
        return self._tally

    def _flush(self) -> None:
        self._parquet.write_table(pa.Table.from_pylist(self._rows, SCHEMA))
        self._rows.clear()
