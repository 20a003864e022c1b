import hashlib
import subprocess
import threading
import time
from collections import Counter
from dataclasses import replace

from pairsift.models.captioning.captioner import Captioner
from pairsift.models.captioning.prompting import Prompts
from pairsift.models.vlm.served import ServedVlm
from pairsift.schemas.wire.codec import PROPOSAL, VERDICT
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.ops.audit import audit
from pairsift.streams.runtime import consumer as consumer
from pairsift.streams.stages.recaption import RecaptionStage
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from tests.banks import embedded, embeddings
from tests.pipelines import replayed, sifted
from tests.support import (
    B32,
    PAIRSIFT,
    PHOTO,
    apply,
    compacted,
    drain,
    encoded,
    eventually,
    on,
    pairsift,
    photo,
    policy,
    proposal,
    propose,
    records,
    running,
)
from tests.vlms import SCENE, is_probe, obedient, serving


def cats(*scores):
    images = [encoded(photo().rotate(n), "JPEG") for n in range(len(scores))]
    return [
        replace(
            made,
            measurements=replace(made.measurements, image=replace(PHOTO, sha256=hashlib.sha256(image).hexdigest())),
        )
        for n, (image, score) in enumerate(zip(images, scores, strict=True))
        for made in [proposal(f"text {n}", score, image=image)]
    ]


def stage(topic_set, url, measurer):
    return RecaptionStage(topic_set, Captioner(ServedVlm(url, "base"), Prompts()), measurer)


def texts(topic_set):
    return {v.crawled_text: (v.route, v.text) for v in compacted(topic_set.cluster, Topic.STATE).values()}


def test_a_pair_that_has_moved_or_has_its_caption_costs_no_vlm_time(broker, measurer, tmp_path):
    topic_set = sifted(broker, policy(0.25), cats(0.2, 0.1), tmp_path, partitions=1)
    apply(topic_set, policy(0.15))
    replayed(topic_set, tmp_path)
    with serving() as (url, bodies):
        drain(topic_set, stage(topic_set, url, measurer), RouteStage(topic_set, RequestedPolicy(), tmp_path))
        assert texts(topic_set) == {"text 0": ("accept", "text 0"), "text 1": ("accept", f"{SCENE}.")}
        for low in (0.05, 0.15):
            apply(topic_set, policy(low))
            replayed(topic_set, tmp_path)
        drain(topic_set, stage(topic_set, url, measurer), RouteStage(topic_set, RequestedPolicy(), tmp_path))
    assert texts(topic_set)["text 1"] == ("accept", f"{SCENE}.")
    assert len([body for body in bodies if not is_probe(body)]) == 1


def test_no_caption_is_written_for_a_pair_that_only_the_shipped_bands_turn_away(cluster, tmp_path):
    topic_set, rows = ensure_topics(cluster, 1), zip(cats(*[0] * 55), *embeddings(55, width=512), strict=True)
    propose(topic_set, [replace(p, measurements=embedded(p.measurements, image, text)) for p, image, text in rows])
    with serving() as (url, bodies):
        flags = ["--model", "clip-b32", "--vlm-url", url, "--vlm", "base", "--state-dir", tmp_path, *on(cluster)]
        pairsift("worker", "route", "recaption", "--until-idle", "--rules", "match", *flags)
    first = [v for record in records(cluster, Topic.VERDICTS) if (v := VERDICT.decode(record.value())).revision == 1]
    recaptioned = sum(verdict.recaptioned for verdict in compacted(cluster, Topic.STATE).values())
    assert 0 < recaptioned == sum(not is_probe(body) for body in bodies) < sum(v.route == "recaption" for v in first)


def test_a_slow_vlm_keeps_its_group_and_its_late_caption_moves_nothing(broker, measurer, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(consumer, "SESSION_TIMEOUT_S", 6)  # The least that a broker allows.
    monkeypatch.setattr(consumer, "MAX_BATCH_S", 6)
    pairs, asked, go_on = cats(0.2, 0.1, 0.1, 0.1), threading.Event(), threading.Event()
    topic_set = sifted(broker, policy(0.25), pairs[:2], tmp_path, partitions=1)

    def slow(body):
        asked.set()
        go_on.wait(60)
        return obedient(body)

    with serving(slow) as (url, _), running(topic_set, stage(topic_set, url, measurer)):
        assert asked.wait(60)
        apply(topic_set, policy(0.15))
        propose(topic_set, pairs[2:])
        replayed(topic_set, tmp_path)
        time.sleep(7)
        go_on.set()
        eventually(
            lambda: sum(bool(PROPOSAL.decode(r.value()).caption) for r in records(topic_set.cluster, Topic.SCORED)) == 4
        )
    replayed(topic_set, tmp_path)
    assert texts(topic_set) == {"text 0": ("accept", "text 0")} | {
        f"text {n}": ("accept", f"{SCENE}.") for n in (1, 2, 3)
    }
    assert not [record for record in caplog.records if "again" in record.message or "MAXPOLL" in record.message]


def test_a_worker_that_joins_during_a_slow_batch_takes_its_share(broker, measurer, tmp_path):
    topic_set, asked, go_on = (
        sifted(broker, policy(0.25), cats(*[0.1] * 10), tmp_path),
        threading.Event(),
        threading.Event(),
    )

    def slow(body):
        asked.set()
        go_on.wait(60)
        return obedient(body)

    def accepted():
        return sum(route == "accept" for route, _ in texts(topic_set).values())

    with serving(slow) as (slow_url, _), serving() as (url, _):
        first = stage(topic_set, slow_url, measurer)
        with running(topic_set, first, RouteStage(topic_set, RequestedPolicy(), tmp_path)):
            assert asked.wait(60)
            with running(topic_set, stage(topic_set, url, measurer)):
                eventually(accepted)
            go_on.set()
            eventually(lambda: accepted() == 10)
    assert (
        sum(bool(PROPOSAL.decode(record.value()).caption) for record in records(topic_set.cluster, Topic.SCORED)) == 10
    )


def test_a_worker_killed_in_a_batch_leaves_each_pair_one_place_and_one_caption(broker, tmp_path):
    pairs = cats(0.1, 0.1, 0.1)
    topic_set = sifted(broker, B32, pairs[:1], tmp_path, partitions=1)
    command = ["worker", "recaption", "route", "--model", "clip-b32", "--worker-name", "w", "--state-dir", tmp_path]
    with subprocess.Popen([*PAIRSIFT, *command, *on(topic_set.cluster)]) as worker:
        try:
            eventually(lambda: texts(topic_set)["text 0"][0] != "recaption", 300)
            propose(topic_set, pairs[1:])
            eventually(lambda: len(texts(topic_set)) == 3)
            time.sleep(0.5)
        finally:
            worker.kill()
    pairsift(*command, *on(topic_set.cluster), "--until-idle")
    verdicts = [VERDICT.decode(record.value()) for record in records(topic_set.cluster, Topic.VERDICTS)]
    assert Counter(verdict.id for verdict in verdicts if verdict.caption) == {pair.id: 1 for pair in pairs}
    assert all("cat" in text for _, text in texts(topic_set).values()) and not audit(topic_set).anomalies
