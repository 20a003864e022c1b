"""Takedowns by image, URL and source, and their erasure from a run's folder."""

import base64
import json
import random
import threading
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.batch.writers.block_file import format_blocks, read_blocks
from pairsift.batch.writers.out_dir import EMBEDDED, RUN, OutDir, Owner
from pairsift.jobs.complaint import Complaint
from pairsift.jobs.export import export, export_to
from pairsift.jobs.pipeline import Pipeline, open_pipeline, open_run
from pairsift.jobs.takedown import block_pairs, list_blocks, record_blocks, take_down
from pairsift.models.blocked_pictures import BlockedPictures, copies_block
from pairsift.models.measure import Measurer
from pairsift.schemas.blocks import Match, kind_of, source_block, url_block
from pairsift.schemas.records import Fault, Pair, Proposal, Reason
from pairsift.schemas.wire.codec import VECTORS, id_of
from pairsift.settings import ClusterSettings, ModelSettings, StateSettings
from pairsift.streams.embedded import segments
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.ops.audit import audit
from pairsift.streams.ops.submit import ResumableSubmit
from pairsift.streams.replay.plan import Case
from pairsift.streams.stages.score import ScoreStage
from tests import copies
from tests.banks import bank_of, banked, embedded_feed
from tests.pipelines import replayed, shards, sifted
from tests.support import apply, compacted, drain, on, pairsift, photo, policy, propose, quiet, route

ANY_SCORE = policy(-1.0)
URL = "https://Example.com/pictures/a%20cat.jpg?size=2"


def crawl():
    """A cat with its copies, and pictures that have nothing to do with it."""
    cat, rng = photo(), random.Random(0)
    files = {
        "cat": (original := copies.jpeg(cat)),
        "longer": original + b"\0",
        "resized": copies.resized(cat, rng),
        "reencoded": copies.reencoded(cat, rng),
        **{name: copies.jpeg(photo(f"{name}.png")) for name in ("coffee", "astronaut", "coins")},
    }
    return {
        name: Pair(file, f"A photo, {name}", name, URL if name == "cat" else f"http://other.org/{name}", f"Site {name}")
        for name, file in files.items()
    }


@pytest.fixture(scope="module")
def scored(b32):
    pairs = crawl()
    with Measurer(b32) as measurer:
        return dict(zip(pairs, measurer.stream(pairs.values()), strict=True))


def details(topic_set):
    return {v.key: v.detail for v in compacted(topic_set.cluster, Topic.STATE).values() if v.is_blocked}


def block(run, *, dry_run=False, **complaint):
    settings = ModelSettings(), StateSettings(), run, ClusterSettings()
    return block_pairs(Complaint(**complaint), *settings, quiet, dry_run=dry_run)


def holders(folder, *needles):
    """Returns the files that hold any of these bytes, as they are or in base64."""
    forms = [form for needle in needles for form in (needle, *(base64.b64encode(needle[n:])[:-4] for n in range(3)))]
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("index"))
    return {path.parent.name for path in files if (data := path.read_bytes()) and any(form in data for form in forms)}


@pytest.mark.parametrize(
    "given_as",
    [
        " http://EXAMPLE.com:80/pictures/a cat.jpg?size=2#top\n",
        "<example.com/pictures/a%20cat.jpg?size=2>",
        "HTTPS://me:secret@example.com./pictures/%61%20cat.jpg?size=2",
    ],
)
def test_a_url_matches_as_a_complaint_gives_it(given_as):
    assert url_block(given_as) == url_block(URL)


def test_another_path_query_host_or_port_is_another_url():
    changes = [("cat", "Cat"), ("=2", "=3"), ("com", "org"), ("com", "com:8080"), ("https", "s3"), ("", "")]
    assert len({url_block(URL.replace(*change)) for change in changes}) == len(changes)


@given(st.text(min_size=1).filter(str.strip))
def test_any_url_or_source_survives_a_file_of_blocks(tmp_path_factory, text):
    blocks, file = {url_block(text), source_block(text)}, tmp_path_factory.getbasetemp() / "blocks.txt"
    file.write_text(format_blocks(blocks))
    assert read_blocks(file) == blocks and set(map(kind_of, blocks)) == {Match.URL, Match.SOURCE}


def test_a_sketch_tells_banners_apart_by_their_words(measurer):
    banners = [proposal.vectors for proposal in measurer.stream(map(Pair, copies.banners(0)))]
    for vectors in banners:
        matches = BlockedPictures([copies_block("0" * 64, vectors)]).matches(banners)
        assert [other for other, match in zip(banners, matches, strict=True) if match] == [vectors]


def test_a_url_takes_its_picture_and_the_copies_and_its_blocks_travel(broker, scored, tmp_path):
    gone = Pair(text="gone", key="dead", url="example.com/gone.jpg", fault=Fault(Reason.DOWNLOAD_FAILED, "404"))
    stored = [*(scored[name] for name in scored if name != "reencoded"), Proposal(id_of(gone), gone, fault=gone.fault)]
    topic_set = sifted(broker, ANY_SCORE, stored, tmp_path)
    where = ["--state-dir", tmp_path, *on(topic_set.cluster)]
    complaint = ["block", "--url", f" {URL}#x", "--url", f"https://{gone.url}", "--source", "site COINS", *where]
    preview = pairsift(*complaint, "--dry-run").stdout
    assert "Would take down: 5 (2 by copy, 1 by source, 2 by url)" in preview and not details(topic_set)
    assert pairsift(*complaint).stdout.splitlines()[:5] == preview.splitlines()[:5]
    assert details(topic_set).keys() == {"cat", "longer", "resized", "coins", "dead"}

    export_to(Pipeline(topic_set), tmp_path / "out", None)
    assert "copies:" not in (tmp_path / "out/.pairsift/blocks.txt").read_text()
    (file := tmp_path / "blocks.txt").write_text(format_blocks(list_blocks(None, topic_set.cluster)))
    assert "example" not in file.read_text().lower()
    new = sifted(broker, ANY_SCORE, [scored["coffee"]], tmp_path)
    record_blocks(Pipeline(new), read_blocks(file))
    again = replace(scored["coffee"], pair=replace(scored["coffee"].pair, url=URL))
    propose(new, [scored["reencoded"], scored["coins"], scored["astronaut"], again])
    route(new, tmp_path, None)
    assert details(new) == {"reencoded": "by copy", "coins": "by source", "coffee": "by url"}


def test_a_block_holds_in_an_export_before_anything_has_been_searched_or_moved(broker, scored, tmp_path):
    topic_set = sifted(broker, ANY_SCORE, scored.values(), tmp_path)
    sketch = copies_block("0" * 64, scored["cat"].vectors)
    record_blocks(Pipeline(topic_set), {sketch, url_block("other.org/coffee"), source_block("Site coins")})
    export_to(Pipeline(topic_set), tmp_path / "out", None)
    assert list(shards(tmp_path / "out")) == [scored["astronaut"].id] and not details(topic_set)
    assert replayed(topic_set, tmp_path).moved.total() == len(details(topic_set)) == 6


def test_a_killed_takedown_is_erased_by_the_next_command_and_the_run_goes_on(scored, measurer, tmp_path, monkeypatch):
    out, pairs = OutDir(tmp_path / "out"), [proposal.pair for proposal in scored.values()]
    waiting = [replace(pairs[0], text="The cat again"), replace(pairs[-1], text="Coins again")]
    with open_run(out, Owner(RUN, EMBEDDED, None), None) as pipeline:
        topic_set = pipeline.topic_set
        apply(topic_set, banked(-1.0, default=bank_of(scored.values())))
        ResumableSubmit(topic_set.cluster, pairs).send_rest(threading.Event())
        drain(topic_set, ScoreStage(topic_set, measurer))
        route(topic_set, pipeline.state_dir(), None)
        (rest := ResumableSubmit(topic_set.cluster, pairs + waiting)).skip_sent()
        rest.send_rest(threading.Event())
        export(topic_set, out)
        stored = compacted(topic_set.cluster, Topic.EMBEDDINGS, VECTORS)
    cats = [scored[name] for name in ("cat", "longer", "resized", "reencoded")]
    vectors = [*(cat.vectors for cat in cats), *(stored[cat.id] for cat in cats)]
    traces = [
        *(cat.pair.image[-900:-600] for cat in cats),
        *(part for one in vectors for part in (one.image[:60], one.text[:60], one.thumbnail[-90:])),
        URL.encode(),
    ]
    assert holders(out.path, *traces) >= {"accepted", *(f"pairsift.{t}-0" for t in ("raw", "embeddings", "assets"))}

    def killed_at_scored(segment, *arguments):
        if "scored" in segment.parent.name:
            raise KeyboardInterrupt
        rewrite(segment, *arguments)

    rewrite = segments._rewrite
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(segments, "_rewrite", killed_at_scored)
        block(out.path, images=[cats[0].id])
    assert "pairsift.scored-0" in holders(out.path, *traces)
    assert "Finishing a takedown" in pairsift("audit", "--run", out.path).stderr
    assert not holders(out.path, *traces)

    with open_pipeline(out.path, Cluster("unused:1")) as pipeline:
        topic_set = pipeline.topic_set
        assert ResumableSubmit(topic_set.cluster, pairs + waiting).skip_sent()
        drain(topic_set, ScoreStage(topic_set, measurer))
        route(topic_set, pipeline.state_dir(), None)
        assert replayed(topic_set, pipeline.state_dir()).cases[Case.UPDATED] == len(pairs[4:])  # The bank is new.
        assert not audit(topic_set).anomalies
        export(topic_set, out)
    assert {text for text, _ in shards(out.path).values()} == {pair.text for pair in (*pairs[4:], waiting[1])}
    assert json.loads((out.path / "summary.json").read_text())["submitted"] == len(pairs + waiting)


def test_a_copy_takes_the_place_of_a_blocked_pair_whose_picture_the_bank_held(broker, tmp_path):
    """A run has no score worker, so the copy's margin with the new bank must come from its stored embeddings."""
    large, small, *others = pairs = [copies.made_up(1, 600), copies.made_up(1, 300), *embedded_feed(40)]
    topic_set = sifted(broker, banked(-1.0, "[dedup]", default=bank_of([large, *others])), pairs, tmp_path)
    replayed(topic_set, tmp_path)
    assert compacted(topic_set.cluster, Topic.STATE)[small.id].duplicate_of == large.id
    (out := OutDir(tmp_path / "out")).work.mkdir(parents=True)
    assert take_down(Pipeline(topic_set, out), {large.id}, tmp_path, quiet).new_version
    assert compacted(topic_set.cluster, Topic.STATE)[small.id].reason is Reason.IN_BAND
