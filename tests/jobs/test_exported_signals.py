"""Embeddings, margins and signals in an export."""

import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from pairsift.batch.writers.apply_increment import apply_increment
from pairsift.batch.writers.options import ExportOptions
from pairsift.jobs.export import export_to
from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.takedown import record_blocks
from pairsift.schemas.records import Signals, SignalValue
from tests import trainers
from tests.banks import embedded, embedded_feed, embeddings
from tests.batch.writers.folders import publish
from tests.batch.writers.test_dataset import read
from tests.pipelines import sifted
from tests.support import caption, policy, proposal


def embedded_ids(out):
    return pq.read_table(out / "embeddings")["id"].to_pylist()


def test_the_embeddings_are_those_of_the_exported_pairs_and_texts(broker, tmp_path, monkeypatch, caplog):
    feed, old = embedded_feed(40), proposal("stored by 0.1.0")
    weakest, *_, blocked = sorted(feed, key=lambda one: one.measurements.score)
    (image,), _ = embeddings(1)
    generated = caption(image=weakest.measurements.image)
    feed[feed.index(weakest)] = replace(
        weakest, caption=replace(generated, measurements=embedded(generated.measurements, image, 0.9 * image))
    )
    pipeline = Pipeline(sifted(broker, policy(0.2), [*feed, old], tmp_path, partitions=1))
    export_to(pipeline, out := tmp_path / "out", None, given=ExportOptions(embeddings=True, shard_size=10))
    samples = [json.loads(sample["json"]) for sample in read(out) if sample["__key__"] != old.id]
    assert embedded_ids(out) == [sample["id"] for sample in samples] and weakest.id in embedded_ids(out)
    assert "1 of the exported pairs have no embeddings" in caplog.text and "replay --rescore" in caplog.text
    monkeypatch.chdir(tmp_path)
    exec(trainers.EMBEDDINGS, names := {})
    assert names["scores"].tolist() == pytest.approx([sample["score"] for sample in samples], abs=0.002)

    record_blocks(pipeline, {blocked.id})
    export_to(pipeline, tmp_path / "next", out)
    apply_increment(tmp_path / "next", out)
    left = [sample["id"] for sample in samples if sample["id"] != blocked.id]
    assert embedded_ids(out) == left and len(left) == len(samples) - 1
    export_to(pipeline, out, None)
    assert embedded_ids(out) == left
    export_to(pipeline, out, None, given=ExportOptions(embeddings=False))
    assert not (out / "embeddings").exists()


def test_each_signal_has_a_column_and_a_margin_keeps_its_type(tmp_path):
    values = {"margin": SignalValue(0.25), "beauty": SignalValue(4.5), "url": SignalValue(1.0)}
    proposals = [proposal("with", signals=Signals(values)), proposal("without")]
    publish(tmp_path, proposals, policy=policy(0.2, more="[signals.beauty]\n[signals.url]"))
    table = pq.read_table(tmp_path / "verdicts.parquet", columns=["beauty", "signal.url", "url"])
    assert table.to_pydict() == {"beauty": [4.5, None], "signal.url": [1.0, None], "url": [None, None]}
    fields = [json.loads(sample["json"]) for sample in read(tmp_path)]
    assert sorted((repr(one["margin"]), one["has_margin"]) for one in fields) == [("0.0", False), ("0.25", True)]
