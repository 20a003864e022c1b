import json
import random
import re
import subprocess

import pyarrow.parquet as pq
import pytest
import webdataset
from PIL import Image

from pairsift.batch.demo import build_demo
from pairsift.schemas.policy.file import load_policy
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.connection import read_connection, servers_in
from pairsift.streams.kafka.reader import Reader
from tests.support import PAIRSIFT, eventually, jsonl, on, pairsift, photo, read_all, write_jsonl

pytestmark = pytest.mark.slow

FAST = ["--model", "clip-b32", "--rules", "match"]
FAST_RUN = [*FAST, "--no-recaption"]


def results(out):
    shards = sorted(map(str, (out / "accepted").glob("*.tar")))
    samples = list(webdataset.WebDataset(shards, shardshuffle=False)) if shards else []
    return json.loads((out / "summary.json").read_text()), pq.read_table(out / "verdicts.parquet").to_pylist(), samples


def test_the_demo_shows_every_route_and_rescues_its_good_pictures(tmp_path):
    result = pairsift("demo", cwd=tmp_path)
    summary, verdicts, samples = results(tmp_path / "pairsift-demo")
    outcomes = {row["text"]: (row["route"], row["reason"]) for row in verdicts}
    assert outcomes["A close-up of a tabby cat with green eyes"] == ("accept", "in_band")
    assert outcomes["木桌上的一杯浓缩咖啡，配红色碟子和勺子"] == ("accept", "in_band")
    rescued = {row["original_text"]: row["text"] for row in verdicts if row["route"] == "accept"}
    assert "coins" in rescued["A surfer rides a big wave"]
    assert outcomes["A tabby cat looks into the camera"] == outcomes["点击放大图片"] == ("drop", "near_duplicate")
    assert summary["routes"]["recaption"] == 0 and summary["recaptioned"]["accept"] >= 2
    assert outcomes["A visitor counter"] == ("drop", "junk_image")
    assert outcomes["A bowl of ripe cherries"] == ("dead", "missing_image")
    assert (summary["submitted"], summary["duplicates"], len(samples)) == (31, 1, summary["routes"]["accept"])
    assert "retention" in result.stdout and "31/31" in result.stderr and "Used the shipped bands" in result.stderr
    page = (tmp_path / "pairsift-demo/report.html").read_text(encoding="utf-8")
    assert {source[:15] for source in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/jpeg"}


def test_score_and_run_fit_the_same_bands_to_real_pairs_in_any_order(data, tmp_path):
    rows = [row | {"image": data / "coco" / row["image"]} for row in jsonl(data / "coco/pairs.jsonl")[::4]]
    inputs, saved = [data / "img2dataset/webdataset", write_jsonl(tmp_path / "coco.jsonl", rows)], tmp_path / "p.toml"
    result = pairsift("score", *inputs, *FAST, "--save-policy", saved)
    scored, fitted = list(map(json.loads, result.stdout.splitlines())), load_policy(str(saved))
    assert [row["text"] for row in scored[32:]] == [row["text"] for row in rows]
    assert "Fitted the bands" in result.stderr and fitted.policy.banks and not fitted.missing_assets

    write_jsonl(inputs[1], random.Random(0).sample(rows, len(rows)))
    command = ["run", *inputs[::-1], *FAST_RUN, "--batch-size", 21, "--out", tmp_path]
    assert "Fitted the bands" in pairsift(*command).stderr
    summary, verdicts, samples = results(tmp_path)
    by_id = {row["id"]: row for row in verdicts}
    assert summary["submitted"] == len(scored) and by_id.keys() == {row["id"] for row in scored}
    for row in scored:
        band, other = fitted.policy.band_for(row["lang"]), by_id[row["id"]]
        assert (other["score"], other["margin"]) == pytest.approx((row["score"], row["margin"]), abs=0.005)
        assert other["route"] == row["route"] or abs(row["margin"] - band.low) <= 0.005
    assert sorted(s["__key__"] for s in samples) == sorted(row["id"] for row in verdicts if row["route"] == "accept")

    pairsift(*command)
    assert results(tmp_path)[1] == verdicts and {row["policy_version"] for row in verdicts} == {2}


def test_a_killed_run_goes_on_and_never_mixes_with_another(tmp_path):
    cat, rows = photo(), []
    for n in range(120):
        cat.rotate(n / 8, Image.Resampling.BILINEAR).save(tmp_path / f"{n}.jpg")
        rows.append({"image": f"{n}.jpg", "text": "A close-up of a tabby cat with green eyes"})
    pairs, out = write_jsonl(tmp_path / "p.jsonl", rows + rows[:10]), tmp_path / "out"
    command = ["run", pairs, *FAST_RUN, "--batch-size", "4", "--out", out]

    with subprocess.Popen([*PAIRSIFT, *command], stderr=subprocess.DEVNULL) as first:
        try:
            eventually(lambda: list(out.rglob("0.sqlite")), 240)
            login = [str(out / ".pairsift/kafka/client.properties")]
            with Reader(Cluster(servers_in(login, {}), connection=read_connection(login, {}))) as reader:
                eventually(lambda: len(read_all(reader, Topic.VERDICTS)) >= 8)
                first.kill()
        finally:
            first.kill()
    assert not (out / "summary.json").exists()

    done = re.search(r"Going on after (\d+) of 130", pairsift(*command).stderr)
    assert 8 <= int(done[1]) < 130
    summary, verdicts, samples = results(out)
    assert (summary["submitted"], summary["duplicates"], len(verdicts)) == (130, 10, 120)
    assert sorted(s["jpg"] for s in samples) == sorted((tmp_path / row["image"]).read_bytes() for row in rows)

    before = (out / "verdicts.parquet").stat().st_mtime_ns
    assert "its model is not the same" in pairsift("run", pairs, "--out", out, status=1).stderr
    cat.save(tmp_path / "99.jpg")  # The list is as it was, and only an image differs.
    assert "its input is not the same" in pairsift(*command, status=1).stderr
    assert (out / "verdicts.parquet").stat().st_mtime_ns == before


def test_a_run_on_a_shared_cluster_keeps_to_topics_of_its_own(cluster, tmp_path):
    pairs = build_demo(tmp_path)
    pairsift("submit", pairs, *on(cluster), "--partitions", 1)
    assert "are in use" in pairsift("run", pairs, *FAST_RUN, *on(cluster), "--out", tmp_path / "a", status=1).stderr
    pairsift("run", pairs, *FAST_RUN, "--bootstrap-servers", cluster.bootstrap_servers, "--out", tmp_path / "a")
    assert results(tmp_path / "a")[0]["submitted"] == 31
    with Reader(cluster) as reader:
        assert reader.end(Topic.RAW, 0) == 31
