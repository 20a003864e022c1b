import csv
import json
import re
import sys

import pytest

from benchmarks.cheap import caption, picture
from benchmarks.flickr import flickr_rows
from pairsift.schemas.policy.file import load_policy
from tests import support
from tests.cli.test_run import FAST, results
from tests.support import B32, on, pairsift, proposal, propose, route, write_jsonl

pytestmark = pytest.mark.slow

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from pairsift.cli.main import main; main()"


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setattr(support, "PAIRSIFT", [*support.PAIRSIFT[:2], "-c", WITHOUT_TORCH])


@pytest.fixture(scope="module")
def sifted(data, tmp_path_factory):
    """A finished run under a policy that knows nothing about languages."""
    folder = tmp_path_factory.mktemp("sifted")
    rows = [row | {"source": "site"} for row in flickr_rows(data, "test", 160, 1) if row["lang"] in ("en", "ar")]
    (folder / "naive.toml").write_text(f'fingerprint = "{B32.policy.fingerprint}"\ndefault = {{low = 0.2, high = 1}}')
    pairs = write_jsonl(folder / "pairs.jsonl", rows)
    printed = pairsift(
        "run", pairs, *FAST, "--no-recaption", "--policy", folder / "naive.toml", "--out", folder / "out"
    ).stdout
    return folder, printed


def test_a_run_reports_noise_and_a_band_that_does_not_fit(sifted):
    folder, printed = sifted
    summary = results(folder / "out")[0]
    english, arabic = summary["languages"]["en"], summary["languages"]["ar"]
    assert english["noise_rate"] < 0.05 and english["noise"]["decoys_passing"] > 0.1
    assert arabic["noise_rate"] is summary["noise_rate"] is summary["sources"]["site"]["noise_rate"] is None
    assert "the model cannot read ar" in printed and "pairsift calibrate" in printed


def test_calibrate_finds_that_clip_cannot_read_arabic_from_files_and_from_a_run(sifted, request):
    folder, _ = sifted
    pairsift("calibrate", folder / "pairs.jsonl", *FAST, "--policy", folder / "naive.toml", "--out", folder / "a.toml")
    request.getfixturevalue("no_model")
    assert "--model siglip2-b16" in pairsift("calibrate", folder / "out", "--out", folder / "b.toml").stdout
    from_files, from_run = (load_policy(str(folder / name)).policy for name in ("a.toml", "b.toml"))
    assert from_files.unreadable == from_run.unreadable == {"ar"}
    assert from_files.languages["en"].low == pytest.approx(from_run.languages["en"].low, abs=0.005)
    assert 0.02 < from_run.languages["en"].low < 0.07 and from_files.banks.keys() == {"default", "en"}


def test_calibrate_takes_labels_only_when_asked(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.chdir(pytestconfig.rootpath)  # The benchmarks are not installed.
    monkeypatch.setattr(support, "PAIRSIFT", [sys.executable, "-m", "benchmarks.cheap"])
    for n in range(150):
        (tmp_path / f"{n}.jpg").write_bytes(picture(n))
    rows = [
        {"image": f"{n}.jpg", "text": caption(n), "match": n % 2, "grade": "A+", "ok": n % 3 > 0} for n in range(150)
    ]
    command = [
        "calibrate",
        write_jsonl(tmp_path / "pairs.jsonl", rows),
        "--model",
        "cheap",
        "--out",
        tmp_path / "p.toml",
    ]
    unasked = pairsift(*command)
    assert "held-out" not in unasked.stdout and "pass --labels match" in unasked.stderr
    for asked, aim in ((["--labels", "ok"], "90%"), (["--precision", "0.8"], "80%")):
        assert "held-out" in pairsift(*command, *asked).stdout
        assert re.search(f"precision.*{aim}", (tmp_path / "p.toml").read_text(encoding="utf-8"))


def test_sweep_needs_no_model_and_shows_rejected_pictures_too(sifted, no_model):
    folder, _ = sifted
    arguments = ["sweep", folder / "out", "--thresholds", "0.18,0.3"]
    points = json.loads(pairsift(*arguments, "--format", "json", "--html", folder / "sweep.html").stdout)
    table = list(csv.DictReader(pairsift(*arguments, "--format", "csv").stdout.splitlines()))
    assert [float(row["retention"]) for row in table] == [point["retention"] for point in points]
    assert {(p["lang"], p["good_lost"] is None) for p in points} == {("en", False), ("ar", True)}
    page = (folder / "sweep.html").read_text(encoding="utf-8")
    assert "kept at 0.180" in page and page.count("<figure>") == len(re.findall('src="data:image', page))


def test_both_read_a_clusters_verdicts(topic_set, tmp_path, no_model):
    propose(topic_set, [proposal(f"pair {n}", n / 100) for n in range(40)])
    route(topic_set, tmp_path)
    (point,) = json.loads(pairsift("sweep", "--thresholds", "0.3", "--format", "json", *on(topic_set.cluster)).stdout)
    assert (point["retention"], point["accepted_noise"]) == (0.25, None)
    assert "too few" in pairsift("calibrate", "--out", tmp_path / "p.toml", *on(topic_set.cluster)).stdout
    assert load_policy(str(tmp_path / "p.toml")).policy.default == B32.policy.default
