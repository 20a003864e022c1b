import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pairsift.batch.demo import build_demo
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.stages.score import ScoreStage
from tests.support import B32, running

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/python.md"

# The libraries are imported first, since what their own imports change is not pairsift's doing.
BEFORE = """
import csv, json, logging, os, signal, sys, threading, warnings
import open_clip, psutil, pyarrow.parquet, torch, transformers
from PIL import Image, ImageFile

def global_state():
    return {
        "pillow": [Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES],
        "csv": csv.field_size_limit(),
        "warnings": [repr(one) for one in warnings.filters if re.search("PIL|pairsift", repr(one))],
        "logging": [repr(one.handlers) + str(one.level) for one in map(logging.getLogger, (None, "pairsift"))],
        "signals": [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)],
        "torch": [torch.get_num_threads(), torch.is_grad_enabled()],
        "threads": [thread.name for thread in threading.enumerate() if not thread.daemon],
        "children": [child.cmdline() for child in psutil.Process().children(recursive=True)],
    }

import re
before = global_state()
"""
AFTER = "json.dump([before, global_state()], open('state.json', 'w'))"


def blocks(kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def test_the_examples_run_in_a_script_with_no_guard_and_change_nothing_global(tmp_path, jpeg, topic_set, measurer):
    (tmp_path / "cat.jpg").write_bytes(jpeg)
    (tmp_path / "crawl").mkdir()
    build_demo(tmp_path / "crawl")
    cluster, code = topic_set.cluster, "\n".join(blocks("python"))
    assert code.count('"127.0.0.1:9092", topic_prefix="pairsift."') == 1
    code = code.replace("127.0.0.1:9092", cluster.bootstrap_servers).replace('"pairsift."', repr(cluster.prefix))
    (tmp_path / "script.py").write_text(BEFORE + code + AFTER, encoding="utf-8")

    with running(topic_set, ScoreStage(topic_set, measurer), RouteStage(topic_set, RequestedPolicy(B32), tmp_path)):
        result = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=900
        )
    assert result.returncode == 0 and "thrd:" not in result.stderr, result.stderr  # That is librdkafka's mark.
    first, _, rest = result.stdout.partition("\n")
    assert re.fullmatch(r"accept in_band 0\.\d+", first) and rest == "".join(blocks("text"))
    assert (tmp_path / "out/accepted/00000.tar").exists() and "[default]" in (tmp_path / "policy.toml").read_text()
    before, after = json.loads((tmp_path / "state.json").read_text())
    assert after == before
