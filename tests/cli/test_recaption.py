import json
import signal
import subprocess
import threading

import pytest

from tests.cli.test_run import FAST, results
from tests.support import PAIRSIFT, pairsift, photo, write_jsonl
from tests.vlms import SCENE, is_probe, obedient, serving

pytestmark = pytest.mark.slow


def test_a_run_that_is_interrupted_while_captioning_writes_what_is_done_and_goes_on(tmp_path):
    for n in range(5):
        photo().rotate(n).save(tmp_path / f"{n}.jpg")
    pairs = write_jsonl(tmp_path / "p.jsonl", [{"image": f"{n}.jpg", "text": "<b>.jpg"} for n in range(5)])
    out, stuck, go_on = tmp_path / "out", threading.Event(), threading.Event()

    def answer(body):
        if sum(not is_probe(seen) for seen in bodies) == 3:
            stuck.set()
            go_on.wait(120)
        return obedient(body)

    with serving(answer) as (url, bodies):
        command = ["run", pairs, *FAST, "--out", out, "--vlm-url", url, "--concurrency", "1", "--vlm"]
        assert "has no model" in pairsift(*command, "typo", status=1).stderr and not out.exists()
        assert "cannot read zh" in pairsift(*command, "base", "--caption-lang", "zh-CN", status=1).stderr
        with subprocess.Popen([*PAIRSIFT, *command, "base"], stderr=subprocess.PIPE, text=True) as first:
            try:
                assert stuck.wait(300)
                first.send_signal(signal.SIGINT)
                assert "What is done is in" in first.communicate(timeout=90)[1] and first.returncode == 1
            finally:
                first.kill()
                go_on.set()
        assert results(out)[0]["routes"] == {"accept": 2, "recaption": 3, "drop": 0, "dead": 0}
        assert "5/5" in pairsift(*command, "base").stderr.partition("Re-captioning")[2]
    summary, verdicts, samples = results(out)
    assert summary["recaptioned"] == {"accept": 5, "drop": 0} and sum(not is_probe(body) for body in bodies) == 6
    row = next(row for row in verdicts if row["id"] == samples[0]["__key__"])
    assert json.loads(samples[0]["json"])["text_origin"] == "generated"
    assert (samples[0]["txt"].decode(), row["original_text"], row["generated_by"]) == (f"{SCENE}.", "<b>.jpg", "base")
    assert json.loads(row["generated_json"])["scene"] == SCENE and "English" in row["generated_prompt"]
    page = (out / "report.html").read_text(encoding="utf-8").partition("<h2>New captions")[2]
    assert page.count("&lt;b&gt;.jpg") == page.count(SCENE) == 5


def test_two_servers_each_get_their_own_key_and_a_bad_file_spares_the_rest(tmp_path):
    photo().save(cat := tmp_path / "cat.png")
    (broken := tmp_path / "broken.jpg").write_text("<html>")
    (tmp_path / "cast.toml").write_text('sources = "tv"\n[Tom]\nreferences = "cat.png"')
    with serving(key="sesame") as (writer, written), serving() as (detector, asked):
        flags = ["--vlm-url", writer, "--vlm", "base", "--vlm-api-key", "sesame", "--caption-lang", "de"]
        flags += ["--detector-url", detector, "--detector", "adapter", "--characters", tmp_path / "cast.toml"]
        bad, good = map(json.loads, pairsift("caption", broken, cat, *flags, status=1).stdout.splitlines())
    assert "not_an_image" in bad["error"] and bad["text"] is None
    assert (good["text"], good["characters"], good["lang"]) == (f"Tom: {SCENE}.", ["Tom"], "en")
    assert [body["model"] for body in asked] == ["adapter"] and "German" in json.dumps(written[-1])
