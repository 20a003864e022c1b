import json
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pairsift.batch.writers.apply_increment import apply_increment
from pairsift.batch.writers.shards import ids_in, shards_in
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import parse_policy
from pairsift.schemas.records import Vectors
from tests.batch.writers.folders import publish
from tests.batch.writers.test_publishing import contents
from tests.support import B32, BELOW_BAND, proposal


def pairs(accepted, count=30):
    return [proposal(f"pair {n}") if n in accepted else proposal(f"pair {n}", BELOW_BAND) for n in range(count)]


def embedded_pairs(accepted, fingerprint=B32.policy.fingerprint):
    vectors = Vectors(fingerprint, bytes(8), bytes(8))
    return [replace(one, measurements=replace(one.measurements, vectors=vectors)) for one in pairs(accepted)]


def held(copy):
    """Each pair's shard, on which the shards, their sizes and the verdicts must agree."""
    ids = {shard.name: ids_in(shard) for shard in shards_in(copy / "accepted")}
    assert json.loads((copy / "accepted/sizes.json").read_text()) == {name: len(one) for name, one in ids.items()}
    assert all(ids.values())
    return {id_: name for name, one in ids.items() for id_ in one}


@pytest.mark.parametrize("format_", ["webdataset", "parquet"])
@pytest.mark.parametrize("has_work_folder", [True, False])
def test_a_copy_follows_every_increment(tmp_path, format_, has_work_folder):
    publish(last := tmp_path / "0", pairs(range(20)), format=format_)
    shutil.copytree(last, copy := tmp_path / "copy")
    if not has_work_folder:
        shutil.rmtree(copy / ".pairsift")
    (copy / "accepted/notes.txt").write_text("mine")
    for step, accepted in enumerate([range(5, 25), range(5, 25), [0, 24, 29], []], 1):
        publish(increment := tmp_path / str(step), now := pairs(accepted), last, format=format_)
        last = increment
        assert apply_increment(increment, copy) and apply_increment(increment, copy) is None
        assert held(copy).keys() == {now[n].id for n in accepted}
        rows = pq.read_table(copy / "verdicts.parquet").to_pylist()
        assert held(copy) == {row["id"]: row["shard"] for row in rows if row["shard"]}
    assert (copy / "accepted/notes.txt").exists() and "added" not in (copy / "summary.json").read_text()


def test_only_the_embeddings_that_an_export_wrote_follow_the_shards(tmp_path):
    publish(copy := tmp_path / "copy", first := embedded_pairs(range(20)), embeddings=True)
    publish(tmp_path / "next", embedded_pairs(range(10, 30)), copy, embeddings=True)
    shutil.rmtree(copy / ".pairsift")
    ids = ids_in(mine := copy / "embeddings/00000.parquet")
    pq.write_table(pa.table({"id": [one.id for one in first]}), mine)
    before = mine.read_bytes()
    assert apply_increment(tmp_path / "next", copy) and mine.read_bytes() == before
    mine.unlink()
    assert sorted(pq.read_table(copy / "embeddings")["id"].to_pylist()) == sorted(held(copy).keys() - ids)


def test_the_embeddings_of_two_models_are_not_mixed(tmp_path):
    other = parse_policy(f'fingerprint = "{"0" * 16}"\n[default]\nlow = 0.2\nhigh = 1.0\n', "policy.toml")
    publish(copy := tmp_path / "copy", embedded_pairs(range(20)), embeddings=True)
    publish(tmp_path / "next", embedded_pairs(range(30), "0" * 16), copy, other, embeddings=True)
    with pytest.raises(PairsiftError, match="another model"):
        apply_increment(tmp_path / "next", copy)
    assert len(held(copy)) == 20


@pytest.fixture
def week(tmp_path):
    publish(tmp_path / "mon", pairs(range(20)))
    publish(tmp_path / "tue", pairs(range(5, 25)), tmp_path / "mon")
    publish(tmp_path / "wed", pairs(range(10, 30)), tmp_path / "tue")
    return tmp_path


def test_an_increment_that_does_not_fit_changes_nothing(week):
    publish(week / "other", pairs(range(5, 25)), week / "mon", format="parquet")
    for name in ("cut", "unlisted", "unfinished"):
        shutil.copytree(week / "tue", week / name)
    (shard := shards_in(week / "cut/accepted")[0]).write_bytes(shard.read_bytes()[:1200])
    (week / "unlisted/withdrawn.txt").write_text("")
    (week / "unfinished/summary.json").unlink()
    for increment, copy, words in (
        ("wed", "mon", "in order"),
        ("wed", "tue", "must hold a whole export"),
        ("mon", "tue", "is a whole export"),
        ("other", "mon", "another --format"),
        ("cut", "mon", "damaged|cut short"),
        ("unlisted", "mon", "is not whole"),
        ("unfinished", "mon", "is not whole"),
        ("tue", "tue", "two folders"),
        ("nowhere", "mon", "not a finished export"),
    ):
        before = contents(week / copy)
        with pytest.raises(PairsiftError, match=words):
            apply_increment(week / increment, week / copy)
        assert contents(week / copy) == before


def test_an_application_that_was_killed_is_done_again(week, monkeypatch):
    rename, calls = Path.replace, iter(range(12))

    def dying(source, target):
        if next(calls, None) is None:
            raise OSError("the disk has gone")
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Path, "replace", dying)
        apply_increment(week / "tue", week / "mon")
    assert not (week / "mon/summary.json").exists()
    assert apply_increment(week / "tue", week / "mon")
    assert held(week / "mon").keys() == {one.id for one in pairs([])[5:25]}
