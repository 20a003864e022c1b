import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pairsift.batch.demo import build_demo
from tests.cli.test_run import FAST, results
from tests.support import on, pairsift

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_submit_workers_and_export_one_by_one(cluster, tmp_path):
    pairs, out = build_demo(tmp_path), tmp_path / "out"
    assert "no topic" in pairsift("export", "--out", out, *on(cluster), status=1).stderr
    assert (
        pairsift("submit", pairs, *on(cluster)).stdout
        == "Submitted 31 pairs. Of these, some will be dead: 1 missing_image.\n"
    )
    assert "takes JSON Lines" in pairsift("submit", *on(cluster), input="image,text", status=1).stderr
    pairsift("submit", *on(cluster), input=pairs.read_text(), cwd=tmp_path)
    pairsift("worker", "score", *FAST, "--until-idle", *on(cluster))
    pairsift("export", "--out", out, *on(cluster))
    assert results(out)[0]["submitted"] == 0

    pairsift("worker", "route", "--until-idle", "--state-dir", tmp_path, *on(cluster))
    pairsift("export", "--out", out, *on(cluster))
    summary, verdicts, samples = results(out)
    assert (summary["submitted"], summary["duplicates"], len(verdicts)) == (62, 32, 30)
    assert len(samples) == summary["routes"]["accept"] > 0
    assert {row["reason"] for row in verdicts if row["lang"] == "ar"} == {"unreadable_language"}
    assert "pass --model clip-b32" in pairsift("worker", "score", "--until-idle", *on(cluster), status=1).stderr


def test_the_producer_in_the_docs_works_without_pairsift(topic_set, tmp_path):
    cluster, caption = topic_set.cluster, "A close-up of a tabby cat with green eyes"
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/crawlers.md").read_text(), re.DOTALL)
    assert set(re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE)) - sys.stdlib_module_names == {
        "confluent_kafka",
        "fastavro",
    }
    build_demo(tmp_path)
    (tmp_path / "send.py").write_text(code.replace('"pairsift.raw"', f'"{cluster.prefix}raw"'))
    (tmp_path / "pairsift.Pair.avsc").symlink_to(ROOT / "schemas/avro/pairsift.Pair.avsc")
    subprocess.run(
        [sys.executable, "send.py", cluster.bootstrap_servers, "chelsea.png", caption], cwd=tmp_path, check=True
    )

    pairsift("worker", "score", "route", *FAST, "--until-idle", "--state-dir", tmp_path, *on(cluster))
    pairsift("export", "--images", "original", "--out", tmp_path / "out", *on(cluster))
    (sample,) = results(tmp_path / "out")[2]
    assert (sample["png"], sample["txt"].decode()) == ((tmp_path / "chelsea.png").read_bytes(), caption)
    assert json.loads(sample["json"])["source"] == "my-crawler"
