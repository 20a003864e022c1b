import os
import re
import subprocess
from dataclasses import replace

import pytest

from pairsift.batch.demo import build_demo
from pairsift.schemas.policy.file import load_policy, parse_policy
from pairsift.schemas.routing.decide import decide
from pairsift.schemas.wire.codec import PAIR
from pairsift.streams.kafka.cluster import Topic
from tests.cli.test_run import FAST, FAST_RUN, results
from tests.pipelines import sifted
from tests.support import (
    PAIRSIFT,
    compacted,
    eventually,
    expire,
    jsonl,
    on,
    pairsift,
    policy,
    produce,
    proposal,
    write_jsonl,
)

pytestmark = pytest.mark.slow

IMPORTS = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}


def test_a_threshold_is_tried_applied_replayed_explained_and_taken_back(broker, tmp_path):
    cat = replace(proposal("a \x1b[2Jcat", 0.25), arrived_at=86_400_000)
    cat = replace(cat, pair=replace(cat.pair, key="cat.jpg"))
    topic_set = sifted(broker, policy(0.2), [cat, proposal("a dog", 0.4, lang="de"), cat], tmp_path)
    file = tmp_path / "p.toml"

    def say(*arguments, **options):
        result = pairsift(*arguments, *on(topic_set.cluster), env=IMPORTS | {"PAIRSIFT_STATE_DIR": tmp_path}, **options)
        assert " pairsift.streams.kafka.topics" in result.stderr
        assert not re.search(r"\| +torch", result.stderr)
        return re.sub(" +", " ", result.stderr if options else result.stdout)

    file.write_text(say("policy", "show").replace("low = 0.2", "low = 0.3"))
    tried = say("replay", "--dry-run", "--policy", file)
    assert "en accept recaption 1" in tried and "all 2 1 100.0% 50.0%" in tried and "Would move 1 of 2" in tried
    assert "goes with --dry-run" in say("replay", "--policy", file, status=2)
    assert "~ default.low: 0.2 -> 0.3\nVersion 2 is live." in say("policy", "apply", file)
    assert "No difference" in say("policy", "apply", file)
    assert "--change-model" in say("policy", "apply", "siglip2-b16", status=1)
    assert "a replay would make it recaption (below_band)" in say("explain", cat.id.upper())
    assert "Moved 0 of 0" in say("replay", "--since", "1970-01-02T01:00:01+01:00", "--lang", "EN-gb")
    assert "Moved 1 of 1" in say("replay", "--since", "1970-01-02", "--until", "1h")

    story = say("explain", "cat.jpg")
    assert "1970-01-02 00:00:00 UTC, and once more" in story and "\x1b" not in story
    assert re.findall(r"\d\. .*UTC: (.*)", story) == [
        "accept (in_band) under policy version 1: 0.2500 is within the band 0.2 to 1",
        "recaption (below_band) under policy version 2: 0.2500 is under the band 0.3 to 1",
    ]
    expire(topic_set.cluster, Topic.VERDICTS)
    assert "Retention has removed 2 of its 2 verdicts" in say("explain", cat.id)
    produce(topic_set.cluster, Topic.RAW, [(0, None, PAIR.encode(replace(cat.pair, text="new", key="new.jpg")))])
    assert "no verdict yet" in say("explain", "new.jpg")
    assert "No pair has" in say("explain", "cat", status=1)

    assert "Version 3 is live" in say("policy", "apply", "--version", 1)
    assert re.search(r"Version 3 \(live\).*\n ~ default.low: 0.3 -> 0.2", say("policy", "list"))
    assert re.fullmatch(r"# Version 2, .*\nfingerprint[^#]*low = 0.3[^#]*", say("policy", "show", "--version", 2))
    assert "not an id" in say("block", "cat.jpg", status=2)
    assert "Taken down: 1 (1 by id), of which accepted: 0" in say("block", cat.id)


def test_a_run_calibrates_itself_and_its_folder_can_be_replayed_and_blocked(data, tmp_path):
    rows = [row | {"image": data / "coco" / row["image"]} for row in jsonl(data / "coco/pairs.jsonl")]
    rows = list({row["image"]: row for row in rows}.values())[:130]
    pairs, out = write_jsonl(tmp_path / "p.jsonl", rows), tmp_path / "out"
    assert "version 2" in pairsift("run", pairs, *FAST_RUN, "--calibrate", "--out", out).stdout
    shown = pairsift("policy", "show", "--run", out).stdout
    band = parse_policy(shown, "shown").policy.band_for("en")
    assert band.low != load_policy("clip-b32").policy.band_for("en").low

    def accepted_between(low, high):
        _, verdicts, samples = results(out)
        english = [row for row in verdicts if row["lang"] == "en" and row["reason"].endswith("_band")]
        assert all((row["route"] == "accept") == (low <= row["margin"] <= high) for row in english)
        assert {s["__key__"] for s in samples} == {row["id"] for row in verdicts if row["route"] == "accept"}
        return [row for row in english if row["route"] == "accept"]

    before = accepted_between(band.low, band.high)
    (tmp_path / "tight.toml").write_text(shown.replace(f"low = {band.low:.3f}", "low = 0.09"))
    pairsift("policy", "apply", tmp_path / "tight.toml", "--run", out)
    pairsift("replay", "--run", out)
    pairsift("export", "--run", out)
    after = accepted_between(0.09, band.high)
    assert 0 < len(after) < len(before)

    assert "of which accepted: 1" in pairsift("block", "--image", after[0]["key"], "--run", out).stdout
    assert [row["id"] for row in accepted_between(0.09, band.high)] == [row["id"] for row in after[1:]]
    assert "is not the --out of a run" in pairsift("audit", "--run", tmp_path, status=1).stderr


def test_the_documented_steps_change_the_model_of_a_live_pipeline(cluster, tmp_path):
    rows = jsonl(build_demo(tmp_path))
    first, second = write_jsonl(tmp_path / "1.jsonl", rows[:6]), write_jsonl(tmp_path / "2.jsonl", rows[6:10])
    state = ["--state-dir", tmp_path, *on(cluster)]
    pairsift("submit", first, "--partitions", 2, *on(cluster))
    with (
        subprocess.Popen([*PAIRSIFT, "worker", "route", *state]) as router,
        subprocess.Popen([*PAIRSIFT, "worker", "score", *FAST, *state], stderr=subprocess.PIPE, text=True) as old,
    ):
        try:
            eventually(lambda: len(compacted(cluster, Topic.STATE)) == 6, 240)
            pairsift("policy", "apply", "siglip2-b16", "--change-model", *on(cluster))
            pairsift("submit", second, *on(cluster))
            assert "pass --model siglip2-b16" in old.communicate(timeout=60)[1]
            assert "for the new model: 6" in pairsift("replay", "--rescore", *state).stdout
            assert "first verdict: 4" in pairsift("audit", *on(cluster)).stdout
            pairsift("worker", "score", "--until-idle", *on(cluster))
            eventually(lambda: "yet to handle: 0" in pairsift("audit", *on(cluster)).stdout)
        finally:
            old.kill()
            router.terminate()
    verdicts, new = compacted(cluster, Topic.STATE).values(), load_policy("siglip2-b16").policy
    assert [(v.policy_version, v.duplicates) for v in verdicts] == [(2, 0)] * 10
    assert all(v.route == decide(v.measurements, new).route for v in verdicts)
    assert {v.text for v in verdicts if v.route == "accept"} == {rows[n]["text"] for n in (0, 1, 4, 5, 6, 9)}
