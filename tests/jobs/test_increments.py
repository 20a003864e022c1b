import json
import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from pairsift.batch.writers.apply_increment import apply_increment
from pairsift.batch.writers.options import ExportOptions
from pairsift.jobs.export import export_to
from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.takedown import record_blocks
from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.cluster import Topic
from tests.pipelines import exported, feed, recaption, replayed, shards, sifted
from tests.support import apply, expire, on, pairsift, policy, proposal, propose, route


def withdrawn(out):
    return (out / "withdrawn.txt").read_text().split()


def test_a_trainer_that_takes_each_increment_holds_what_a_whole_export_does(broker, tmp_path):
    topic_set, last = sifted(broker, policy(0.2), feed(100), tmp_path), tmp_path / "0"
    export_to(Pipeline(topic_set), last, None)
    held, replaced, copy = shards(last), set(), shutil.copytree(last, tmp_path / "copy")
    for step, lows in enumerate([[0.3], [0.1], [0.4, 0.1], [], [0.35]], 1):
        for low in lows:
            apply(topic_set, policy(low))
            propose(topic_set, feed(20, seed=step))
            replayed(topic_set, tmp_path)
            recaption(topic_set, tmp_path)
        export_to(Pipeline(topic_set), out := tmp_path / str(step), last)
        for id_ in withdrawn(out):
            del held[id_]
        assert not held.keys() & shards(out).keys()
        held |= shards(out)
        apply_increment(out, copy)
        assert held == shards(copy) == exported(topic_set)[1]
        summary = json.loads((out / "summary.json").read_text())
        assert (summary["added"], summary["withdrawn"]) == (len(shards(out)), len(withdrawn(out)))
        assert bool(summary["added"]) == bool(lows)
        replaced |= shards(out).keys() & withdrawn(out)
        last = out
    assert replaced, "no pair changed its text"


def test_a_withdrawal_is_listed_after_its_tombstone_has_gone(broker, tmp_path):
    topic_set = sifted(broker, policy(0.2), [old := proposal("old", 0.25)], tmp_path)
    pairsift("export", "--out", tmp_path / "a", *on(topic_set.cluster))
    apply(topic_set, policy(0.3))
    replayed(topic_set, tmp_path)
    expire(topic_set.cluster, Topic.ACCEPTED)
    propose(topic_set, [new := proposal("new", 0.35)])
    route(topic_set, tmp_path, None)
    export_to(Pipeline(topic_set), tmp_path / "b", tmp_path / "a/verdicts.parquet")
    assert (withdrawn(tmp_path / "b"), list(shards(tmp_path / "b"))) == ([old.id], [new.id])


def test_an_increment_never_overwrites_and_follows_only_its_own_pipeline(broker, tmp_path):
    one, other = (Pipeline(sifted(broker, policy(0.2), feed(5), tmp_path)) for _ in range(2))
    export_to(one, tmp_path / "a", None)
    export_to(one, tmp_path / "b", tmp_path / "a")
    for pipeline, out, after, words in (
        (one, "a", "a", "already holds an export"),
        (one, "b", "a", "already holds an export"),
        (one, "b", None, "its command is not the same"),
        (one, "c", "nowhere", "not a finished export"),
        (one, "c", "a/summary.json", "not a finished export"),
        (other, "c", "a", "another pipeline"),
    ):
        with pytest.raises(PairsiftError, match=words):
            export_to(pipeline, tmp_path / out, after and tmp_path / after)
    assert not (tmp_path / "c").exists()


def test_an_increment_keeps_the_options_and_the_origin_of_every_pair(broker, tmp_path):
    def crawled(text, score):
        made = proposal(text, score)
        return replace(made, pair=replace(made.pair, url=f"{text}.org", metadata='{"n": 1}'), arrived_at=5000)

    first = [crawled("kept", 0.3), crawled("weak", 0.1), blocked := crawled("blocked", 0.3)]
    pipeline = Pipeline(topic_set := sifted(broker, policy(0.2), first, tmp_path, partitions=1))
    export_to(pipeline, tmp_path / "a", None, given=ExportOptions(format="parquet"))
    record_blocks(pipeline, {blocked.id})
    propose(topic_set, [crawled("new", 0.3)])
    route(topic_set, tmp_path, None)
    export_to(pipeline, tmp_path / "b", tmp_path / "a")
    rows = {row["text"]: row for row in pq.read_table(tmp_path / "b/verdicts.parquet").to_pylist()}
    assert {text: (row["url"], row["metadata"], row["arrived_at"].timestamp()) for text, row in rows.items()} == {
        **{text: (f"{text}.org", '{"n": 1}', 5) for text in ("kept", "weak", "new")},
        "blocked": (None, None, 5),
    }
    assert (tmp_path / "a/accepted" / rows["kept"]["shard"]).exists() and rows["blocked"]["shard"] is None
    assert [path.name for path in tmp_path.glob("b/accepted/*-00000.parquet")] == [rows["new"]["shard"]]
