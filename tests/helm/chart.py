"""The chart, rendered, and its pods as processes."""

import json
import os
import subprocess
from pathlib import Path

import yaml
from huggingface_hub.constants import HF_HUB_CACHE

from tests.support import PAIRSIFT, program

CHART = Path(__file__).parents[2] / "helm"


def helm(command, *examples, values=None):
    files = [f"--values={CHART}/examples/{name}.yaml" for name in examples]
    arguments = [program("helm"), *command.split(), CHART, *files, "--set=image.repository=pairsift", "--values=-"]
    return subprocess.run(arguments, input=json.dumps(values or {}), capture_output=True, text=True)


def render(*examples, values=None):
    result = helm("template t", *examples, values=values)
    assert result.returncode == 0, result.stderr
    return [manifest for manifest in yaml.safe_load_all(result.stdout) if manifest]


def pods(manifests):
    specs = [manifest["spec"]["template"]["spec"] for manifest in manifests if "template" in manifest.get("spec", {})]
    return {spec["containers"][0]["name"]: spec for spec in specs}


def process(pod, manifests, secrets, root, address):
    """What a kubelet would start, with each mount under `root`. The models' cache stays this machine's."""
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    maps = {m["metadata"]["name"]: m["data"] for m in manifests if m["kind"] == "ConfigMap"}
    for mount in container["volumeMounts"]:
        (folder := root / mount["mountPath"][1:]).mkdir(parents=True)
        volume = volumes.get(mount["name"], {})
        files = secrets[volume["secret"]["secretName"]] if "secret" in volume else {}
        for name, text in (maps[volume["configMap"]["name"]] if "configMap" in volume else files).items():
            (folder / name).write_text(text)

    def placed(text):
        is_mounted = any(text.startswith(mount["mountPath"]) for mount in container["volumeMounts"])
        return f"{root}{text}" if is_mounted else text

    def value(variable):
        match variable.get("valueFrom"):
            case {"secretKeyRef": reference}:
                return secrets[reference["name"]][reference["key"]]
            case {"fieldRef": reference}:
                return {"status.podIP": address, "metadata.name": root.name}[reference["fieldPath"]]
            case {"resourceFieldRef": {"resource": "requests.cpu"}}:
                return container["resources"]["requests"]["cpu"]
        return placed(variable["value"])

    variables = {variable["name"]: value(variable) for variable in container["env"]}
    return [*PAIRSIFT, *map(placed, container["args"])], os.environ | variables | {"HF_HUB_CACHE": HF_HUB_CACHE}
