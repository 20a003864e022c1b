"""Measured pairs to learn from, whether fresh from the model, from an output folder or from a cluster."""

import json
import logging
import re
import sqlite3
import statistics
import tarfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from batch.out_dir import ACCEPTED, VERDICTS, OutDir
from batch.verdict_rows import as_crawled, row_measurements
from schemas.errors import PairsiftError
from schemas.policy import Policy
from schemas.records import Measurements, Pair, Proposal, Reason, Verdict

log = logging.getLogger(f"pairsift.{__name__}")

MATCHING_GRADE = 3  # Of 1 (unrelated) to 4 (describes the image), 3 is "describes it with minor errors".
WORDS = dict.fromkeys(("true", "yes", "y", "1", "1.0"), True) | dict.fromkeys(("false", "no", "n", "0", "0.0"), False)


@dataclass(frozen=True, slots=True)
class Observation:
    id: str
    text: str
    measurements: Measurements
    match: bool | None = None
    image: bytes | None = None


def from_proposals(proposals: Iterable[Proposal]) -> Iterator[Observation]:
    """Each id once, as a router would have it."""
    with closing(sqlite3.connect("", check_same_thread=False)) as seen:  # Spills to disk.
        seen.execute("CREATE TABLE ids (id PRIMARY KEY) WITHOUT ROWID")
        for p in proposals:
            if p.measurements and seen.execute("INSERT OR IGNORE INTO ids VALUES (?)", (p.id,)).rowcount:
                yield Observation(p.id, p.pair.text, p.measurements, label_of(p.pair), p.pair.image)


def from_verdicts(verdicts: Iterable[Verdict], policy: Policy | None) -> Iterator[Observation]:
    seen = (
        Observation(v.id, v.crawled_text, v.measurements)
        for v in verdicts
        if v.measurements and v.reason is not Reason.BLOCKED
    )
    return _of_one_model(seen, policy)


def from_folder(folder: Path) -> Iterator[Observation]:
    def seen() -> Iterator[Observation]:
        with pq.ParquetFile(folder / VERDICTS) as file:
            for batch in file.iter_batches(5000):
                for row in map(as_crawled, batch.to_pylist()):
                    if row["reason"] != Reason.BLOCKED and (measurements := row_measurements(row)):
                        yield Observation(row["id"], row["text"], measurements)

    used = OutDir(folder).policy()
    return _of_one_model(seen(), used.policy if used else None)


def _of_one_model(observations: Iterable[Observation], policy: Policy | None) -> Iterator[Observation]:
    left_out = 0
    for seen in observations:
        if policy is None or policy.holds_for(seen.measurements):
            yield seen
        else:
            left_out += 1
    if left_out:
        log.warning("Left out %d pairs with an earlier model's scores. See `pairsift replay --rescore`.", left_out)


def shard_images(folder: Path, ids: Collection[str]) -> Iterator[tuple[str, bytes]]:
    for path in sorted((folder / ACCEPTED).glob("*.tar")):
        with tarfile.open(path) as tar:
            for member in tar:
                id_, _, suffix = member.name.partition(".")
                if id_ in ids and suffix not in ("txt", "json") and (file := tar.extractfile(member)):
                    yield id_, file.read()


def label_of(pair: Pair) -> bool | None:
    """From a `match` or a `grades` column. An empty cell is no label."""
    columns = {name.strip().casefold(): value for name, value in json.loads(pair.metadata or "{}").items()}
    for name, read in (("match", _match), ("grades", _grades), ("grade", _grades)):
        if (value := columns.get(name)) is not None and str(value).strip() not in ("", "[]"):
            if (label := read(value)) is None:
                expected = "true or false, yes or no, or 1 or 0" if name == "match" else "whole numbers from 1 to 4"
                raise PairsiftError(f"The pair {pair.key!r} has {name} = {str(value)[:50]!r}. It takes {expected}.")
            return label
    return None


def _match(value: Any) -> bool | None:
    return WORDS.get(str(value).strip().casefold())


def _grades(value: Any) -> bool | None:
    grades = [grade.removesuffix(".0") for grade in re.findall(r"[^\s,;\[\]]+", str(value))]
    if not grades or not set(grades) <= set("1234"):
        return None
    return statistics.median(map(int, grades)) >= MATCHING_GRADE
