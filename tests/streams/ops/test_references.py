import errno
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.jobs.export import export_to
from pairsift.jobs.pipeline import Pipeline
from pairsift.models.captioning.captioner import Captioner
from pairsift.models.captioning.prompting import Prompts
from pairsift.models.storage import store as store_module
from pairsift.models.storage.store import ImageStore
from pairsift.models.vlm.served import ServedVlm
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import IMAGE_BYTES
from pairsift.schemas.records import Pair, pair_id
from pairsift.schemas.wire.codec import ROUTED, id_of
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.ops.audit import audit
from pairsift.streams.ops.history import find
from pairsift.streams.ops.submit import submit
from pairsift.streams.replay.plan import Case
from pairsift.streams.stages.recaption import RecaptionStage
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.stages.score import ScoreStage
from tests.pipelines import replayed, shards
from tests.s3 import log_in, s3_server
from tests.support import (
    B32,
    compacted,
    drain,
    encoded,
    eventually,
    expire,
    photo,
    running,
    write_jsonl,
)
from tests.vlms import SCENE, serving

CAT, COFFEE = (encoded(photo(name), "JPEG") for name in ("chelsea.png", "coffee.png"))
ODD = "a b+%2e%20?#é.jpg"


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as running_server:
        yield running_server


def test_only_what_is_under_an_allowed_prefix_is_read(seaweed):
    for key, data in {f"in/{ODD}": CAT, "inner/a.jpg": CAT, "in/huge.jpg": bytes(IMAGE_BYTES + 1)}.items():
        seaweed[1].put(key, data)
    store = ImageStore(["s3://crawl/in"], timeout_s=5)
    assert store.read(f"s3://crawl/in/{ODD}") == CAT
    outside = [
        "secret.jpg",
        "inner/a.jpg",
        "in/../secret.jpg",
        "in/%2e%2e/secret.jpg",
        "in/..\\secret.jpg",
        "in//x",
        "in/",
    ]
    assert {store.read(f"s3://crawl/{key}").reason for key in outside} == {"uri_not_allowed"}
    assert ImageStore().read(f"s3://crawl/in/{ODD}").reason == "uri_not_allowed"
    lacking = ["none.jpg", "x" * 1500, f"{ODD}/under", "x" * 900]
    assert {store.read(f"s3://crawl/in/{key}").reason for key in lacking} == {"missing_image"}
    assert store.read("s3://crawl/in/huge.jpg").reason == "image_too_large"


def test_a_wrong_key_or_bucket_is_not_the_pairs_fault(seaweed, monkeypatch):
    with pytest.raises(PairsiftError, match="NoSuchBucket"):
        ImageStore(["s3://typo"], timeout_s=0).read("s3://typo/a.jpg")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter3")
    with pytest.raises(PairsiftError, match=r"not available: it answers 403 SignatureDoesNotMatch\.$"):
        ImageStore(["s3://crawl"], timeout_s=0).read("s3://crawl/secret.jpg")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(PairsiftError, match="no credentials"):
        ImageStore(["s3://crawl"])


def test_a_redirect_is_not_followed(monkeypatch):
    asked = []

    class Redirecting(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path.partition("?")[0])
            self.send_response(307)
            self.send_header("Location", "/elsewhere/secret.jpg")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        log_in(monkeypatch, server.server_port)
        with pytest.raises(PairsiftError, match="307"):
            ImageStore(["s3://crawl"], timeout_s=0).read("s3://crawl/a.jpg")
        server.shutdown()
    assert asked == ["/crawl/a.jpg"]


def test_one_locked_file_is_dead_but_a_locked_store_is_down(tmp_path, monkeypatch):
    """The tests may run as root, whom no file is locked to."""
    opener, locked = store_module._open_without_links, {"a", "b"}

    def guarded(root, parts):
        if parts[-1] in locked:
            raise PermissionError(errno.EACCES, "Permission denied")
        return opener(root, parts)

    monkeypatch.setattr(store_module, "_open_without_links", guarded)
    (tmp_path / "b").write_bytes(CAT)
    store = ImageStore([prefix := tmp_path.as_uri()], timeout_s=0)
    for _ in range(2):
        with pytest.raises(PairsiftError, match="denied"):
            store.read(f"{prefix}/a")
        locked.remove("b")
        assert store.read(f"{prefix}/b") == CAT and store.read(f"{prefix}/a").reason == "missing_image"
        locked.add("b")


def test_no_link_leads_out_of_a_folder_and_an_unmounted_one_is_down(tmp_path):
    (root := tmp_path / "in").mkdir()
    store, prefix = ImageStore([root.as_uri()], timeout_s=0), root.as_uri()
    with pytest.raises(PairsiftError, match="not mounted"):
        store.read(f"{prefix}/a b.jpg")
    for path in (tmp_path / "secret.jpg", root / "a b.jpg"):
        path.write_bytes(CAT)
    for name, target in {"own": "a b.jpg", "file": "../secret.jpg", "folder": "..", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    assert store.read(f"{prefix}/a%20b.jpg") == store.read(f"{prefix}/own") == CAT
    outside = ("file", "folder/secret.jpg", "../secret.jpg", "%2E%2E%2Fsecret.jpg", f"{tmp_path}/secret.jpg", "a%00")
    assert {store.read(f"{prefix}/{name}").reason for name in outside} == {"uri_not_allowed"}
    assert {store.read(f"{prefix}/{name}").reason for name in ("none", "pipe", "loop", "own/x")} == {"missing_image"}


def test_audit_explain_and_a_retry_follow_a_reference_to_its_true_id(topic_set, measurer, tmp_path):
    (folder := tmp_path / "store").mkdir()
    for name in ("cat", "copy"):
        (folder / name).write_bytes(CAT)
    store, cluster = ImageStore([folder.as_uri()]), topic_set.cluster
    cat_id, late_id = pair_id(CAT, SCENE), pair_id(CAT, f"{SCENE}!")

    def reference(name, text=SCENE):
        return Pair(text=text, key=name, image_uri=(folder / name).as_uri())

    def work():
        drain(
            topic_set,
            ScoreStage(topic_set, measurer, store=store),
            RouteStage(topic_set, RequestedPolicy(B32), tmp_path),
        )

    def explained(name):
        with Reader(cluster) as reader:
            return [(history.id, history.latest.route) for history in find(topic_set, reader, name)]

    def audited():
        found = audit(topic_set)
        assert not found.anomalies
        return found.raw_ids, found.waiting, found.untraced, dict(found.routes)

    submit(cluster, [reference("cat"), reference("copy"), late := reference("late", f"{SCENE}!")])
    assert audited() == (3, 3, 0, {})
    drain(topic_set, ScoreStage(topic_set, measurer, store=store))
    assert audited() == (2, 2, 0, {})
    work()
    assert audited() == (2, 0, 0, {"accept": 1, "dead": 1})
    assert explained("cat") == explained("copy") == explained((folder / "copy").as_uri()) == [(cat_id, "accept")]
    export_to(Pipeline(topic_set), tmp_path / "before", None, store)

    (folder / "late").write_bytes(CAT)
    assert replayed(topic_set, tmp_path, retry_dead=True).cases == {Case.RETRIED: 1}
    work()
    assert audited() == (2, 0, 0, {"accept": 2})
    assert compacted(cluster, Topic.STATE).keys() == {cat_id, late_id} and not compacted(cluster, Topic.DEAD, ROUTED)
    assert explained("late") == explained(id_of(late)) == [(late_id, "accept")]
    total = export_to(Pipeline(topic_set), tmp_path / "after", tmp_path / "before", store).tally.total
    assert (total.pairs, total.duplicates) == (2, 1)
    assert not replayed(topic_set, tmp_path, retry_dead=True).cases

    expire(cluster, Topic.SCORED)  # Only there did the duplicate have its id.
    assert audited()[2] == 1


def test_references_go_through_the_pipeline_and_outlast_an_outage(
    seaweed, topic_set, measurer, tmp_path, monkeypatch, caplog
):
    server, bucket = seaweed
    for key, data in {"p/cat.jpg": CAT, "p/coffee.jpg": COFFEE}.items():
        bucket.put(key, data)
    texts = [("p/cat.jpg", SCENE), ("p/cat.jpg", ""), ("p/coffee.jpg", ""), ("p/none.jpg", "x"), ("secret.jpg", "x")]
    rows = write_jsonl(tmp_path / "p.jsonl", [{"image": f"s3://crawl/{key}", "text": text} for key, text in texts])
    submit(topic_set.cluster, open_inputs([rows], ReadOptions(keeps_references=True)).pairs())
    monkeypatch.setattr(store_module, "TIMEOUT_S", 0.5)
    store = ImageStore(["s3://crawl/p/"])

    def outcomes():
        return sorted(
            (v.route, v.detail if v.reason == "caption_rejected" else v.reason)
            for v in compacted(topic_set.cluster, Topic.STATE).values()
        )

    server.send_signal(signal.SIGSTOP)
    with running(
        topic_set, ScoreStage(topic_set, measurer, store=store), RouteStage(topic_set, RequestedPolicy(B32), tmp_path)
    ):
        try:
            eventually(lambda: "Waiting for the store" in caplog.text)
            assert not any(reason == "missing_image" for _, reason in outcomes())
        finally:
            server.send_signal(signal.SIGCONT)
        eventually(lambda: len(outcomes()) == 5)
    bucket.put("p/coffee.jpg", CAT)  # No longer what was scored.
    with serving() as (url, _):
        captioning = RecaptionStage(topic_set, Captioner(ServedVlm(url, "base"), Prompts()), measurer, store=store)
        drain(topic_set, captioning, RouteStage(topic_set, RequestedPolicy(B32), tmp_path))
    assert [route for route, _ in outcomes()] == ["accept", "accept", "dead", "dead", "drop"]
    assert {"missing_image", "uri_not_allowed"} < {reason for _, reason in outcomes()} and "image_gone" in str(
        outcomes()
    )
    accepted = compacted(topic_set.cluster, Topic.ACCEPTED, ROUTED)
    assert accepted.keys() == {pair_id(CAT, SCENE), pair_id(CAT, "")}
    assert all(routed.pair.image is None for routed in accepted.values()) and "Signature" not in caplog.text

    export_to(Pipeline(topic_set), tmp_path / "out", None, store)
    assert shards(tmp_path / "out")[pair_id(CAT, SCENE)] == (SCENE, CAT)
    with pytest.raises(PairsiftError, match="--allow-images"):
        export_to(Pipeline(topic_set), tmp_path / "out", None)
    bucket.put("p/cat.jpg", COFFEE)
    with pytest.raises(PairsiftError, match="images of 2 accepted pairs"):
        export_to(Pipeline(topic_set), tmp_path / "out", None, store)
