import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.helm.chart import CHART, helm, pods, render
from tests.support import program

pytestmark = pytest.mark.slow

EVERYTHING = {
    "policy": "[default]",
    "rules": "t2i",
    "allowImages": ["s3://a/b", "file:///c"],
    "kafka": {
        "settings": {"fetch.max.bytes": 50_000_000},
        "certificateSecret": {"name": "n", "certificate": "c", "key": "k"},
    },
    "image": {"pullSecrets": ["registry"]},
    "serviceAccount": {"name": "s3"},
    "envFrom": [{"secretRef": {"name": "aws"}}],
    "dedup": {"databaseSecret": {"name": "postgres", "key": "url"}},
    "route": {"storage": {"className": "fast"}, "env": [{"name": "A", "value": "b"}], "args": ["--skip-expired"]},
}


@pytest.mark.parametrize(("examples", "values"), [(["cpu"], {}), (["gpu", "strimzi"], EVERYTHING)])
def test_the_examples_are_valid_and_every_pod_is_confined(examples, values, tmp_path):
    assert helm("lint --strict", *examples, values=values).returncode == 0
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests := render(*examples, values=values)))
    validator = Path(sys.executable).with_name("kubernetes-validate")
    result = subprocess.run([validator, "--strict", tmp_path / "all.yaml"], capture_output=True, text=True)
    assert result.returncode == 0 and "ERROR" not in result.stdout, result.stdout
    assert pods(manifests).keys() >= {"init", "score", "route", "dedup", "recaption", "stats"}
    for name, pod in pods(manifests).items():
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"]["memory"] and (name == "init" or container["livenessProbe"])
        assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (
            "gpu" in examples and name in ("score", "vllm")
        )
        assert {mount["name"] for mount in container["volumeMounts"]} - {"state"} == {v["name"] for v in pod["volumes"]}
    if values:
        assert {"name": "PAIRSIFT_KAFKA_FETCH_MAX_BYTES", "value": "50000000"} in pods(manifests)["score"][
            "containers"
        ][0]["env"]
        assert "cast=/assets/detectors/cast" in pods(manifests)["vllm"]["containers"][0]["args"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"kafka": {"settings": {"sasl.password": "x"}}}, "sasl.password"),
        ({"score": {"replica": 2}}, "replica"),
        ({"kafka": {"bootstrapServers": ""}}, "kafka.bootstrapServers"),
        ({"recaption": {"adapter": "a"}}, "assetsClaim"),
    ],
)
def test_a_secret_a_typo_or_a_gap_in_the_values_is_refused(values, words):
    result = helm("template t", "cpu", values=values)
    assert result.returncode and words in result.stderr


def test_the_shipped_dashboard_is_what_its_code_makes(capsys):
    runpy.run_path(str(CHART / "dashboard.py"), run_name="__main__")
    assert json.loads(capsys.readouterr().out) == json.loads((CHART / "files/dashboard.json").read_text())


def test_each_alert_fires_when_it_should_and_only_then():
    result = subprocess.run(
        [program("promtool"), "test", "rules", Path(__file__).with_name("alerts.yaml")], capture_output=True
    )
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def test_the_compose_file_is_valid():
    command = [program("docker-compose"), "--file", CHART.parent / "compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert all(services[role]["command"] == ["worker", role] for role in ("score", "route", "recaption", "stats"))
