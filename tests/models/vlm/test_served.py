import json
import math
import os
import socket
import subprocess
import threading
import time
from pathlib import Path

import jsonschema
import pytest

from pairsift.models.captioning.description import schema_for
from pairsift.models.vlm import endpoint
from pairsift.models.vlm.base import Task
from pairsift.models.vlm.served import ServedVlm
from pairsift.schemas.errors import PairsiftError, Stopped
from tests.support import pairsift, photo
from tests.vlms import SCENE, colour_in, completion, is_probe, obedient, picture, serving

TASKS = [Task([picture(colour), "Describe."], schema_for([])) for colour in ("red", "blue")]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr(endpoint, "LONGEST_PAUSE_S", 0.01)


@pytest.mark.slow
def test_a_real_server_detects_and_describes(tmp_path):
    if not (folder := os.environ.get("PAIRSIFT_TEST_LLAMA")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs llama.cpp's server: see .ci/llama-server")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    photo().save(cat := tmp_path / "cat.png")
    (tmp_path / "cast.toml").write_text('["Mr. Tibbs"]\nreferences = "cat.png"\nthreshold = 0.01')
    flags = (
        f"-m text.gguf --mmproj mmproj.gguf --host 127.0.0.1 --port {port} --alias smol --api-key sesame -c 2048 -np 1"
    )
    url = ["--vlm-url", f"http://127.0.0.1:{port}"]
    program = Path(folder, "env/bin/llama-server")
    with subprocess.Popen([program, *flags.split()], cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            assert "refuses the API key" in pairsift("caption", cat, *url, "--vlm-api-key", "no", status=1).stderr
            url += ["--vlm-api-key", "sesame"]
            assert "Name one of: 'smol'" in pairsift("caption", cat, *url, "--vlm", "other", status=1).stderr
            row = json.loads(pairsift("caption", cat, *url, "--characters", tmp_path / "cast.toml").stdout)
        finally:
            server.kill()
    schema = schema_for(["Mr. Tibbs"])
    jsonschema.validate({key: row[key] for key in schema["properties"]}, schema)
    assert 0.01 < row["probabilities"]["Mr. Tibbs"] < 1 and "Mr. Tibbs" in row["text"]


def test_requests_go_out_side_by_side_to_the_named_adapter():
    both = threading.Barrier(2, timeout=20)

    def together(body):
        both.wait()
        return obedient(body)

    with serving(together, key="sesame") as (url, bodies):
        ((one, other),) = ServedVlm(url, "adapter", "sesame\n", concurrency=2).yes_probability(
            [TASKS[0].prompt], ["a?", "b?"]
        )
    assert one == other == pytest.approx(1 / (1 + math.exp(-1)))
    assert {body["model"] for body in bodies} == {"adapter"}


def test_a_server_that_is_down_overloaded_or_slow_is_waited_for(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_READ_S", 0.05)
    troubles = [None, 503, 429, 502, 404, *[500] * 30, completion("{", "abort"), {"no": "choices"}]

    def troubled(body):
        if is_probe(body):
            return obedient(body)
        if troubles:
            return troubles.pop(0)
        time.sleep(0.15)
        return obedient(body)

    with serving(troubled) as (url, _):
        replies = ServedVlm(url, "base").write(TASKS)
    assert not troubles and [(reply.flag, SCENE in reply.text) for reply in replies] == [(None, True)] * 2


@pytest.mark.parametrize("refusal", [400, 500, completion(None, "content_filter")])
def test_a_refused_picture_affects_no_other(refusal):
    with serving(lambda body: refusal if colour_in(body) == "red" else obedient(body)) as (url, _):
        assert [reply.flag for reply in ServedVlm(url, "base").write(TASKS)] == ["refused", None]


@pytest.mark.parametrize(
    ("answer", "settings", "words"),
    [
        (obedient, {"name": "typo"}, "has no model 'typo'. Name one of: 'base', 'adapter'"),
        (obedient, {"name": "base", "api_key": "wrong"}, "refuses the API key"),
        (lambda body: obedient(body) if is_probe(body) else 400, {"name": "base"}, "refuses every picture"),
        (lambda body: 413 if colour_in(body) == "red" else obedient(body), {"name": "base"}, "cannot take pictures"),
        (lambda body: completion("A cat."), {"name": "base"}, "does not hold its answers to a response_format"),
    ],
)
def test_a_wrong_setup_is_an_error_and_no_verdict(answer, settings, words):
    with serving(answer) as (url, _), pytest.raises(PairsiftError, match=words):
        ServedVlm(url, **settings).write(TASKS)


def test_a_server_without_logprobs_or_at_another_path_is_named():
    with serving(lambda body: completion("Yes")) as (url, _):
        with pytest.raises(PairsiftError, match="gives no logprobs"):
            ServedVlm(url, "base").yes_probability([TASKS[0].prompt], ["?"])
        with pytest.raises(PairsiftError, match="Check the VLM's URL"):
            ServedVlm(f"{url}/api", "base")


def test_a_request_that_hangs_does_not_hold_up_a_stop():
    stop, released = threading.Event(), threading.Event()

    def hang(_):
        stop.set()
        released.wait(60)

    with serving(hang) as (url, _):
        with pytest.raises(Stopped):
            ServedVlm(url, "base", stop=stop).write(TASKS)
        released.set()
