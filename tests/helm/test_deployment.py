"""The chart's own pods as processes, on a secured broker, under a real Prometheus."""

import json
import random
import re
import subprocess
from contextlib import ExitStack
from functools import partial

import pytest
import requests

from tests.helm.chart import CHART, pods, process, render
from tests.helm.secured import PASSWORD, secured_broker
from tests.monitors import get, total
from tests.support import B32, eventually, free_ports, jsonl, pairsift, photo, program, started, write_jsonl

pytestmark = pytest.mark.slow

PAIRS, NOISE = 1000, 0.35
POLICY = B32.toml.replace("min_side = 112", "min_side = 300")  # So that no photo of flickr8k is re-captioned.
VARIABLES = {"$pipeline": "pairsift.", "$window": "1h", "$lang": ".*", "$source": ".*", "$__rate_interval": "1h"}


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with secured_broker(folder := tmp_path_factory.mktemp("secured")) as (address, authority):
        (folder / "ca.crt").write_text(authority)
        lines = ["sasl.mechanism=PLAIN", "sasl.username=pairsift", f"sasl.password={PASSWORD}"]
        (folder / "client").write_text("\n".join([*lines, f"ssl.ca.location={folder}/ca.crt"]))
        yield address, authority, ["--bootstrap-servers", address, "--kafka", folder / "client"]


def noisy_feed(data):
    rows = [row for row in jsonl(data / "flickr8k/captions.jsonl") if (row["lang"], row["split"]) == ("en", "test")]
    rows, rng = sorted(rows, key=lambda row: row["image"]), random.Random(0)
    texts = [row["text"] for row in rows[:PAIRS]]
    for place, other in zip(
        rng.sample(range(PAIRS), round(NOISE * PAIRS)), rng.sample(rows[PAIRS:], PAIRS), strict=False
    ):
        texts[place] = other["text"]
    pairs = [
        {"image": data / "flickr8k" / row["image"], "text": text, "source": f"crawler-{n % 2}"}
        for n, (row, text) in enumerate(zip(rows, texts, strict=False))
    ]
    return [*rng.sample(pairs, PAIRS), {"image": "missing.jpg", "text": "dead"}]


def queries():
    board = json.loads((CHART / "files/dashboard.json").read_text())
    found = {
        panel["title"] + (f" {number}" if number else ""): target["expr"]
        for panel in board["panels"]
        for number, target in enumerate(panel.get("targets", ()))
    }
    assert len(found) == sum(len(panel.get("targets", ())) for panel in board["panels"])
    found |= {note["name"]: note["expr"] for note in board["annotations"]["list"]}
    for variable in board["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found[f"${label}"] = series.replace("{", f'{{{label}!="", ') if "{" in series else series
    return {title: re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], text) for title, text in found.items()}


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("sasl.password=hunter3", "refuses the login"),
        ("ssl.ca.location=probe", "no TLS connection"),
        ("sasl.mechanism=SCRAM-SHA-256", "refuses the login"),
    ],
)
def test_a_wrong_login_or_authority_is_told_without_the_password(secured, setting, words):
    message = pairsift("audit", *secured[2], "-X", setting, status=1).stderr
    assert words in message and "hunter" not in message


def test_the_dashboard_shows_the_truth_about_the_workers_that_the_chart_starts(secured, data, tmp_path):
    address, authority, login = secured
    port, prometheus_port = free_ports(2)
    values = {"policy": POLICY, "metricsPort": port, "kafka": {"bootstrapServers": address, "partitions": 4}}
    manifests = render("cpu", "strimzi", values=values)
    secrets = {"pairsift": {"password": PASSWORD}, "main-cluster-ca-cert": {"ca.crt": authority}}
    roles = ["score", "route", "stats", "stats", "recaption", "dedup"]
    targets = [f"127.0.0.{n + 2}:{port}" for n in range(len(roles))]
    scrape = {"job_name": "pairsift", "static_configs": [{"targets": targets}]}
    config = {
        "global": {"scrape_interval": "2s"},
        "scrape_configs": [scrape],
        "rule_files": [f"{CHART}/files/alerts.yaml"],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    expressions = queries()

    def ask(expression):
        answer = requests.post(f"http://127.0.0.1:{prometheus_port}/api/v1/query", {"query": expression}).json()
        assert answer["status"] == "success", answer
        return [value for series in answer["data"]["result"] if (value := float(series["value"][1])) == value]

    with ExitStack() as stack:

        def start(role, number):
            command, env = process(
                pods(manifests)[role], manifests, secrets, tmp_path / f"pod-{number}", f"127.0.0.{number}"
            )
            log = stack.enter_context((tmp_path / f"{number}.log").open("w"))
            return stack.enter_context(started(command, env=env, stderr=log, cwd=tmp_path))

        assert start("init", 1).wait() == 0
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            f"--web.listen-address=127.0.0.1:{prometheus_port}",
        ]
        stack.enter_context(started([program("prometheus"), *flags], cwd=tmp_path, stderr=subprocess.DEVNULL))
        workers = [start(role, n + 2) for n, role in enumerate(roles)]
        eventually(lambda: any(w.poll() for w in workers) or all(get(target, "/readyz") for target in targets), 240)
        assert [worker.poll() for worker in workers] == [None] * len(roles)

        pairsift("submit", write_jsonl(tmp_path / "feed.jsonl", noisy_feed(data)), *login)
        eventually(lambda: sum(ask(expressions["Routes"])) == PAIRS + 1, 600)
        pairsift("export", "--out", tmp_path / "out", *login)
        summary = json.loads((tmp_path / "out/summary.json").read_text())
        assert (summary["duplicates"], summary["routes"]["recaption"]) == (0, 0)
        assert summary["noise_rate"] == pytest.approx(NOISE, abs=0.05)
        # A scrape that times out takes its worker's series away until the next one.
        eventually(lambda: ask(expressions["Retention"]) == [pytest.approx(summary["retention"], abs=1e-9)], 30)
        eventually(lambda: ask(expressions["Mismatched text"]) == [pytest.approx(summary["noise_rate"], abs=1e-6)], 30)
        assert all(total(target, "pairsift_language_pairs") for target in targets[2:4])

        photo("coffee.png").save(tmp_path / "coffee.png")
        pairsift("submit", write_jsonl(tmp_path / "junk.jsonl", [{"image": "coffee.png", "text": ""}]), *login)
        (tmp_path / "next.toml").write_text(POLICY.replace("min_side = 300", "min_side = 301"))
        pairsift("policy", "apply", tmp_path / "next.toml", *login)
        eventually(partial(ask, expressions.pop("Policy changes")))  # It shows for two minutes only.
        eventually(lambda: ask(expressions["Yield: captions accepted"]) and ask(expressions["Lag"]) == [0], 120)
        for expression in expressions.values():
            eventually(partial(ask, expression), 30)
        for target in targets:
            lint = [program("promtool"), "check", "metrics"]
            result = subprocess.run(lint, input=get(target, "/metrics").text, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
        for worker in workers:
            worker.terminate()
        assert [worker.wait(60) for worker in workers] == [0] * len(roles)
    pairsift("audit", *login)
    for log in (path.read_text() for path in tmp_path.glob("*.log")):
        assert PASSWORD not in log
        assert [line for line in log.splitlines() if json.loads(line)["level"] not in ("INFO", "WARNING")] == []
