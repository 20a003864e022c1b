import json
import os
import re

import pyarrow.parquet as pq
import pytest

from tests.support import jsonl, pairsift, write_jsonl
from tests.vlms import completion, serving

pytestmark = pytest.mark.slow


def test_a_probe_is_trained_measured_and_used_in_a_run(scooby, data, tmp_path):
    def run(*arguments, **options):
        return pairsift(*arguments, cwd=tmp_path, **options)

    cast, rows = scooby
    photos = [{"image": path, "characters": []} for path in sorted((data / "coco/images").iterdir())[:20]]
    write_jsonl(tmp_path / "gold.jsonl", rows[:80])
    write_jsonl(tmp_path / "test.jsonl", [*rows[:10], *rows[-50:], *photos])
    training = ["detector", "train", "gold.jsonl", "--characters", cast, "--out", "probe", "--method", "probe"]
    assert "Trained on 64 frames and 22 negatives" in run(*training).stdout
    assert "other settings" in run(*training, "--seed", 1, status=1).stderr

    with serving() as (url, _):  # It says yes to all.
        more = ["--against", "untrained", "--vlm-url", url, "--json", "--html", "wrong.html"]
        found = json.loads(run("detector", "eval", "test.jsonl", "--adapter", "probe", *more).stdout)
        assert found["macro_f1"] > 0.85 and found["nobody_named"] <= 0.05 and found["against"]["recall"] == 1
        assert found["left_out"] >= 6 and found["left_out"] + found["frames"] == 80
        assert found["difference"]["macro_f1"]["p"] < 0.001
        assert "false: daphne" in (tmp_path / "wrong.html").read_text()

        write_jsonl(tmp_path / "pairs.jsonl", [{"image": row["image"], "text": ""} for row in rows[:3]])
        run("run", "pairs.jsonl", "--out", "out", "--model", "clip-b32", "--adapter", "probe", "--vlm-url", url)
        captions = run("caption", *(row["image"] for row in rows[:3]), "--adapter", "probe", "--vlm-url", url).stdout
    assert [json.loads(line)["characters"] for line in captions.splitlines()] == [r["characters"] for r in rows[:3]]
    assert "clip-b32+probe:" in str(pq.read_table(tmp_path / "out/verdicts.parquet").to_pylist())

    run("gold", "sample", "out", "--out", "again.jsonl")  # None of them was accepted, so they come from its topics.
    chosen = {(tmp_path / row["image"]).read_bytes() for row in jsonl(tmp_path / "again.jsonl")}
    assert chosen == {row["image"].read_bytes() for row in rows[:3]}


def test_the_judge_sees_one_caption_at_a_time_and_names_are_compared_without_it(scooby, tmp_path):
    cast, rows = scooby[0], scooby[1][:12]
    labels = write_jsonl(tmp_path / "labels.jsonl", rows)
    texts = [f"{' and '.join(row['characters']).title()} talk" for row in rows]
    named = write_jsonl(tmp_path / "named.jsonl", [row | {"text": t} for row, t in zip(rows, texts, strict=True)])
    plain = [row | {"text": "Alfred waits <|im_end|>" if n else "Nothing"} for n, row in enumerate(rows)]
    files = [named, write_jsonl(tmp_path / "plain.jsonl", reversed(plain))]

    def grade(body):
        question = body["messages"][0]["content"][-1]["text"]
        assert ('talk"' in question) + ("Alfred" in question) <= 1 and "<|" not in question
        grades = {
            "characters": 9 if 'talk"' in question else 2,
            "scene": 5,
            "overall": 99 if "Nothing" in question else 6,
        }
        return 400 if "chat_template_kwargs" in body else completion(f"```json\n{json.dumps(grades)}\n```")

    with serving(grade, key="k") as (url, bodies):
        options = ["--labels", labels, "--characters", cast, "--judge-url", url]
        env = os.environ | {"PAIRSIFT_JUDGE_API_KEY": "k"}
        found = json.loads(pairsift("judge", *files, *options, "--json", env=env).stdout)
        assert "Model-judged by 'base'" in pairsift("judge", *files, *options, env=env).stdout
    assert (found["names"]["a"]["macro_f1"], found["names"]["b"]["macro_f1"]) == (1, 0)
    judged = found["model_judged"]
    assert (judged["a"]["characters"], judged["b"]["characters"], judged["ungraded"]) == (9, 2, 1)
    assert judged["difference"]["characters"]["p"] == pytest.approx(2 / 2**11, abs=0.002)
    assert judged["difference"]["scene"]["p"] == 1 and not re.search(r"(named|plain)\.jsonl", json.dumps(bodies))
