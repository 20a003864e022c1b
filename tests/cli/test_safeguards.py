"""Commands that could destroy or forget, after the slips that operators make."""

import hashlib
import json
import shutil
from dataclasses import replace

import pytest

from batch.block_file import read_blocks
from batch.demo import build_demo
from cli.export import export_to
from cli.pipeline import Pipeline
from schemas.codec import PAIR, ROUTED, id_of, raw_pair
from schemas.errors import PairsiftError
from schemas.policy_file import parse_policy
from schemas.records import Fault, Pair, Proposal, Reason
from streams import backlog
from streams.cluster import Topic
from streams.policy_check import why_nothing_passes
from streams.reading import Reader
from streams.topics import ensure_topics
from tests.cli.test_run import FAST, FAST_RUN
from tests.pipelines import feed, shards, sifted
from tests.support import (
    B32,
    apply,
    compacted,
    delete_topics,
    jsonl,
    on,
    pairsift,
    policy,
    produce,
    proposal,
    propose,
    route,
    write_jsonl,
)


@pytest.mark.parametrize("version", [1, 2])
def test_an_export_outlives_its_topics(broker, tmp_path, version):
    layout, out = sifted(broker, policy(0.2), feed(30), tmp_path, partitions=1), tmp_path / "out"

    def export(layout):
        if version == 1:  # Its folders name no identity.
            (out / ".pairsift/pipeline").unlink(missing_ok=True)
        export_to(Pipeline(layout), out, None)

    export(layout)
    export(layout)
    before = shards(out)
    delete_topics(layout.cluster, Topic)
    again = ensure_topics(layout.cluster, 1)
    with pytest.raises(PairsiftError, match="deleted and made again"):
        export(again)
    apply(again, policy(0.2))
    propose(again, feed(30))
    route(again, tmp_path, None)
    with pytest.raises(PairsiftError, match="another pipeline"):
        export_to(Pipeline(again), tmp_path / "next", out)
    assert shards(out) == before != {}


def test_a_run_never_forgets_its_blocks_and_hands_them_on(tmp_path):
    rows, out = jsonl(build_demo(tmp_path))[0:5:4], tmp_path / "out"
    run = ["run", write_jsonl(tmp_path / "two.jsonl", rows), *FAST_RUN, "--out"]
    pairsift(*run, out)
    assert len(shards(out)) == 2
    said = pairsift("block", "--image", tmp_path / rows[0]["image"], "--run", out).stdout
    assert f"until you delete {out / '.pairsift/kafka'}" in said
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
    assert set(listed.split()) == {digest, inline.id, reference.id, id_of(bare)}
    delete_topics(cluster, [Topic.BLOCKS])
    assert "--recreate blocks --blocks FILE" in pairsift("init", *FAST, *on(cluster), status=1).stderr
    pairsift("init", *FAST, "--recreate", "blocks", "--blocks", file, *on(cluster))
    assert pairsift("block", "--list", *on(cluster)).stdout == listed


def test_a_file_of_blocks_may_be_typed_by_hand_but_a_doubtful_line_refuses_it(tmp_path):
    file = tmp_path / "blocks.txt"
    file.write_bytes(f"\ufeff# Complaints\r\n\r\n {'AB' * 16}  # of May\r\n{'c' * 64}".encode())
    assert read_blocks(file) == {"ab" * 16, "c" * 64}
    file.write_text(f"{'a' * 32}\n{'b' * 33}\n")
    with pytest.raises(PairsiftError, match="line 2 is neither an id"):
        read_blocks(file)


def test_an_export_says_how_many_pairs_still_wait(layout, tmp_path, monkeypatch):
    produce(layout.cluster, Topic.RAW, [(n % 3, None, PAIR.encode(Pair(b"picture", str(n)))) for n in range(7)])
    propose(layout, feed(5))
    route(layout, tmp_path)
    propose(layout, feed(2, seed=1))
    assert "Not in this export: 9 " in pairsift("export", "--out", tmp_path / "out", *on(layout.cluster)).stdout
    assert json.loads((tmp_path / "out/summary.json").read_text())["waiting"] == 9
    monkeypatch.setattr(backlog, "COUNTED_OFFSETS", 1)
    assert export_to(Pipeline(layout), tmp_path / "out", None).waiting == 9


def test_a_policy_that_passes_nothing_needs_a_yes(layout, tmp_path):
    def passes_nothing(file):
        with Reader(layout.cluster) as reader:
            return bool(why_nothing_passes(file.policy, layout, reader))

    one_language = policy(0.9, more="languages.en = {low = 0.3, high = 1.0}")
    tiny_only = parse_policy(f"{policy(0.3).toml}[image]\nmin_side = 3200", "p")
    candidates = (policy(0.9), policy(0.3, 0.3), policy(0.4), tiny_only, one_language)
    assert list(map(passes_nothing, candidates)) == [True, True, False, False, False]
    propose(layout, [proposal("a cat", 0.33)])
    route(layout, tmp_path)
    assert list(map(passes_nothing, candidates)) == [True, True, True, True, False]

    (file := tmp_path / "p.toml").write_text(policy(0.9).toml)
    assert "--yes" in pairsift("policy", "apply", file, *on(layout.cluster), input="y\n", status=1).stderr
    assert "Version 2 is live" in pairsift("policy", "apply", file, "--yes", *on(layout.cluster)).stdout
