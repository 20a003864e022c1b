"""A run's whole folder, with its Kafka topics, as each format version wrote it.

The run has nine rows: six drawings with true captions, a mismatch, a missing file and a duplicate. It was interrupted
after the first four, and the green circle was then blocked.
"""

import json
import shutil
import tarfile

import pyarrow.parquet as pq
import pytest

from tests.pipelines import shards
from tests.stored.test_formats import each_version_with
from tests.support import pairsift, policy

pytestmark = pytest.mark.slow


def verdicts(out):
    return {row["text"]: row for row in pq.read_table(out / "verdicts.parquet").to_pylist()}


@each_version_with("run.tar.gz")
def test_an_interrupted_run_is_resumed_replayed_and_exported(folder, tmp_path):
    with tarfile.open(folder / "run.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    out = tmp_path / "out"
    stored, copy = verdicts(out), shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns("kafka"))

    resumed = pairsift("run", "crawl/pairs.jsonl", "--model", "clip-b32", "--no-recaption", "--out", out, cwd=tmp_path)
    assert "Going on after 4 of 9" in resumed.stderr and "which is not automatic" in resumed.stderr
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["submitted"], summary["duplicates"], summary["routes"]["dead"]) == (9, 1, 1)
    assert {text: row["score"] for text, row in verdicts(out).items()}.items() >= {
        text: row["score"] for text, row in stored.items()
    }.items()

    (tmp_path / "wide.toml").write_text(policy(0.22).toml)
    pairsift("policy", "apply", tmp_path / "wide.toml", "--run", out)
    assert "scored and routed those pairs itself" in pairsift("replay", "--rescore", "--run", out).stdout
    again = pairsift("replay", "--rescore", "--dry-run", "--run", out).stdout
    assert "Would move 0 of 8" in again and "score workers" not in again
    pairsift("export", "--run", out)
    drawings = {f"{colour} {shape}" for colour in ("red", "green", "blue") for shape in ("circle", "square")}
    assert dict(shards(out).values()).keys() == {
        f"A drawing of a {drawing} on a white background" for drawing in drawings - {"green circle"}
    }
    moved = verdicts(out)["A drawing of a red square on a white background"]
    assert (stored[moved["text"]]["route"], moved["route"], moved["policy_version"]) == ("recaption", "accept", 2)

    pairsift("export", "--run", out, "--out", tmp_path / "increment", "--after", copy)
    pairsift("apply-increment", tmp_path / "increment", "--to", copy)
    assert shards(copy).keys() == shards(out).keys()
