"""Commands that could destroy or forget, after the slips that operators make."""

import hashlib
import json
import os
import shutil
import time
from dataclasses import replace

import pytest

from pairsift.batch.demo import build_demo
from pairsift.batch.writers.block_file import read_blocks
from pairsift.batch.writers.out_dir import OutDir, Owner
from pairsift.jobs.export import export_to
from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.takedown import list_blocks, record_blocks
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import parse_policy
from pairsift.schemas.records import Fault, Pair, Proposal, Reason
from pairsift.schemas.wire.codec import PAIR, ROUTED, id_of, raw_pair, reference_id, salvage
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.ops import backlog
from pairsift.streams.ops.policy_check import why_nothing_passes
from tests.cli.test_run import FAST, FAST_RUN
from tests.pipelines import feed, shards, sifted
from tests.support import (
    B32,
    PHOTO,
    apply,
    compacted,
    delete_topics,
    encoded,
    jsonl,
    measurements,
    on,
    pairsift,
    photo,
    policy,
    produce,
    proposal,
    propose,
    route,
    write_jsonl,
)


@pytest.mark.parametrize("version", [1, 2])
def test_an_export_outlives_its_topics(broker, tmp_path, version):
    topic_set, out = sifted(broker, policy(0.2), feed(30), tmp_path, partitions=1), tmp_path / "out"

    def export(topic_set):
        if version == 1:  # Its folders name no identity.
            (out / ".pairsift/pipeline").unlink(missing_ok=True)
        export_to(Pipeline(topic_set), out, None)

    export(topic_set)
    export(topic_set)
    before = shards(out)
    delete_topics(topic_set.cluster, Topic)
    again = ensure_topics(topic_set.cluster, 1)
    with pytest.raises(PairsiftError, match="deleted and made again"):
        export(again)
    apply(again, policy(0.2))
    propose(again, feed(30))
    route(again, tmp_path, None)
    with pytest.raises(PairsiftError, match="another pipeline"):
        export_to(Pipeline(again), tmp_path / "next", out)
    assert shards(out) == before != {}


def test_a_folder_of_format_version_1_notices_that_only_its_blocks_are_gone(cluster, tmp_path):
    cat, out = proposal("a cat"), tmp_path / "out"

    def crawl_and_export(blocks):
        pipeline = Pipeline(ensure_topics(cluster, 1))
        record_blocks(pipeline, blocks)
        propose(pipeline.topic_set, [cat])
        route(pipeline.topic_set, tmp_path)
        export_to(pipeline, out, None)

    crawl_and_export({cat.id})
    for name in ("pipeline", "blocks.txt"):
        (out / ".pairsift" / name).unlink()
    delete_topics(cluster, Topic)
    with pytest.raises(PairsiftError, match="deleted and made again"):
        crawl_and_export(set())


def test_a_run_of_format_version_1_is_told_from_its_copy(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("pairsift.jobs.pipeline.CLOCK_SKEW_S", 0)
    (original := OutDir(tmp_path / "original")).work.mkdir(parents=True)
    original.bind(Owner("run", cluster.describe().cluster_id, cluster.prefix))
    apply(ensure_topics(cluster, 1), B32)
    time.sleep(0.05)  # A file's time is coarser than the broker's.
    copy = shutil.copytree(original.path, tmp_path / "copy")
    for _ in range(2):
        with pytest.raises(PairsiftError, match="is a copy of"):
            list_blocks(copy, cluster)
    assert list_blocks(original.path, cluster) == set()
    (copy / ".pairsift/home.json").unlink()
    assert list_blocks(copy, cluster) == set()


def test_an_export_keeps_the_blocks_that_its_pipeline_has_forgotten(broker, tmp_path):
    topic_set, out = sifted(broker, B32, [proposal("a cat")], tmp_path, partitions=1), tmp_path / "out"
    record_blocks(Pipeline(topic_set), blocks := {"0" * 32})
    export_to(Pipeline(topic_set), out, None)
    delete_topics(topic_set.cluster, [Topic.BLOCKS])
    pipeline = Pipeline(ensure_topics(topic_set.cluster, recreate=[Topic.BLOCKS]))
    with pytest.raises(PairsiftError, match="forgotten 1 of the blocks"):
        export_to(pipeline, out, None)
    record_blocks(pipeline, read_blocks(out / ".pairsift/blocks.txt"))
    export_to(pipeline, out, None)
    delete_topics(topic_set.cluster, [Topic.STATE])
    assert list_blocks(None, topic_set.cluster) == blocks


def test_no_repair_brings_back_the_bytes_of_a_blocked_image(broker, tmp_path):
    whole = encoded(photo(), "JPEG")
    facts = replace(PHOTO, sha256=hashlib.sha256(whole[:-2]).hexdigest())
    short = replace(proposal("short", image=whole[:-2]), measurements=replace(measurements(), image=facts))
    pipeline = Pipeline(sifted(broker, B32, [short, other := proposal("other")], tmp_path, partitions=1))
    record_blocks(pipeline, {hashlib.sha256(whole).hexdigest()})
    export_to(pipeline, tmp_path / "out", None)
    assert list(shards(tmp_path / "out")) == [other.id]


def test_a_dead_record_is_blocked_under_the_id_that_it_may_yet_get(broker, tmp_path):
    reference, newer = Pair(text="a cat", key="1", image_uri="s3://crawl/a.jpg"), Pair(b"picture", "a dog")
    fault = Fault(Reason.MISSING_IMAGE, "not yet")
    dead = [Proposal(id_of(pair), pair, fault=fault) for pair in (reference, salvage(PAIR.encode(newer), fault))]
    topic_set = sifted(broker, B32, dead, tmp_path, partitions=1)
    record_blocks(Pipeline(topic_set), {one.id for one in dead})
    again = [replace(proposal("a cat"), pair=replace(reference, key="2")), proposal("a dog")]
    propose(topic_set, again)
    route(topic_set, tmp_path, None)
    state = compacted(topic_set.cluster, Topic.STATE)
    assert [state[one.id].reason for one in again] == ["blocked", "blocked"]


@pytest.mark.slow
def test_a_run_never_forgets_its_blocks_and_hands_them_on(tmp_path):
    rows, out = jsonl(build_demo(tmp_path))[0:5:4], tmp_path / "out"
    run = ["run", write_jsonl(tmp_path / "two.jsonl", rows), *FAST_RUN, "--out"]
    pairsift(*run, out)
    assert len(shards(out)) == 2
    said = pairsift("block", "--image", tmp_path / rows[0]["image"], "--run", out).stdout
    assert "erased from the folder" in said
    shutil.rmtree(out / ".pairsift/kafka")
    assert f"{out / '.pairsift/blocks.txt'}: pass that to --blocks" in pairsift(*run, out, status=1).stderr
    pairsift(*run, tmp_path / "new", "--blocks", out / ".pairsift/blocks.txt")
    assert [text for text, _ in shards(out).values()] == [rows[1]["text"]]
    assert shards(tmp_path / "new") == shards(out)


def test_a_block_reaches_dead_records_and_can_be_put_back_after_its_topic_is_lost(broker, tmp_path):
    image, cut = b"picture", Fault(Reason.BROKEN_IMAGE, "cut")
    digest, bare = hashlib.sha256(image).hexdigest(), raw_pair(image)
    inline, reference, other = (
        replace(proposal(text, image=data), measurements=None, fault=cut)
        for text, data in (("inline", image), ("reference", image), ("other", b"another"))
    )
    reference = replace(reference, pair=Pair(text="reference", image_uri="s3://crawl/a.jpg"))
    dead = [inline, reference, other, Proposal(id_of(bare), bare, fault=bare.fault)]
    cluster = sifted(broker, B32, dead, tmp_path, partitions=1).cluster
    said = pairsift("block", "--image", inline.id, "--state-dir", tmp_path, *on(cluster)).stdout
    assert "Taken down: 3" in said and "No stored pair" not in said
    assert f"{cluster.name('raw')}, until you give it a retention" in said and f"{cluster.name('dead')}, behind" in said
    assert compacted(cluster, Topic.DEAD, ROUTED).keys() == {other.id}

    (file := tmp_path / "blocks.txt").write_text(listed := pairsift("block", "--list", *on(cluster)).stdout)
    assert set(listed.split()) == {digest, inline.id, reference.id, reference_id(reference.pair), id_of(bare)}
    delete_topics(cluster, [Topic.BLOCKS])
    assert "--recreate blocks --blocks FILE" in pairsift("init", *FAST, *on(cluster), status=1).stderr
    file.write_text(f"{listed}{other.id}")
    restore = ["init", *FAST, "--recreate", "blocks", "--blocks", file, *on(cluster)]
    assert "taken down: 1" in pairsift(*restore, env=os.environ | {"PAIRSIFT_CACHE_DIR": tmp_path}).stderr
    assert list_blocks(None, cluster) >= {*listed.split(), other.id}


def test_a_file_of_blocks_may_be_typed_by_hand_but_a_doubtful_line_refuses_it(tmp_path):
    file = tmp_path / "blocks.txt"
    file.write_bytes(f"\ufeff# Complaints\r\n\r\n {'AB' * 16}  # of May\r\n{'c' * 64}".encode())
    assert read_blocks(file) == {"ab" * 16, "c" * 64}
    file.write_text(f"{'a' * 32}\n{'b' * 33}\n")
    with pytest.raises(PairsiftError, match="line 2 is neither an id"):
        read_blocks(file)


def test_an_export_says_how_many_pairs_still_wait(topic_set, tmp_path, monkeypatch):
    produce(topic_set.cluster, Topic.RAW, [(n % 3, None, PAIR.encode(Pair(b"picture", str(n)))) for n in range(7)])
    propose(topic_set, feed(5))
    route(topic_set, tmp_path)
    propose(topic_set, feed(2, seed=1))
    assert "not counted above: 9 " in pairsift("export", "--out", tmp_path / "out", *on(topic_set.cluster)).stdout
    assert json.loads((tmp_path / "out/summary.json").read_text())["waiting"] == 9
    monkeypatch.setattr(backlog, "COUNTED_OFFSETS", 1)
    assert export_to(Pipeline(topic_set), tmp_path / "out", None).waiting == 9


def test_a_policy_that_passes_nothing_needs_a_yes(topic_set, tmp_path):
    def passes_nothing(file):
        with Reader(topic_set.cluster) as reader:
            return bool(why_nothing_passes(SignalSet(file), topic_set, reader))

    one_language = policy(0.9, more="languages.en = {low = 0.3, high = 1.0}")
    tiny_only = parse_policy(f"{policy(0.3).toml}[image]\nmin_side = 3200", "p")
    candidates = (policy(0.9), policy(0.3, 0.3), policy(0.4), tiny_only, one_language)
    assert list(map(passes_nothing, candidates)) == [True, True, False, False, False]
    propose(topic_set, [proposal("a cat", 0.33)])
    route(topic_set, tmp_path)
    assert list(map(passes_nothing, candidates)) == [True, True, True, True, False]

    (file := tmp_path / "p.toml").write_text(policy(0.9).toml)
    assert "--yes" in pairsift("policy", "apply", file, *on(topic_set.cluster), input="y\n", status=1).stderr
    assert "Version 2 is live" in pairsift("policy", "apply", file, "--yes", *on(topic_set.cluster)).stdout
