import json
from dataclasses import replace

import pytest
import webdataset
from PIL.PngImagePlugin import PngInfo

from pairsift.batch.calibration.observations import from_folder
from pairsift.batch.writers import shards
from pairsift.batch.writers.dataset import DatasetWriter
from pairsift.batch.writers.increment import Position
from pairsift.batch.writers.out_dir import OutDir, Owner
from pairsift.batch.writers.publishing import Draft
from pairsift.batch.writers.verdict_rows import verdict_line
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Routed
from pairsift.schemas.routing.decide import verdict_on
from tests.support import B32, BELOW_BAND, caption, encoded, photo, proposal

JPEG = encoded(photo(), "JPEG")
HOSTILE = '<script>alert(1)</script>"><img src=x> \x1b[2J\x9b\u2028{{ 7*7 }}'


def write(folder, proposals):
    writer = DatasetWriter(Draft(folder / "accepted", folder, folder), B32.policy)
    for proposed in proposals:
        verdict = verdict_on(proposed, B32.policy, 1)
        writer.add_verdict(verdict)
        if verdict.route == "accept":
            writer.add_accepted(Routed(proposed.pair, verdict))
    writer.finish(lambda route, ids: [(id_, JPEG) for id_ in ids], Position("cluster", "prefix.", {}))
    return json.loads((folder / "summary.json").read_text())


def test_shards_open_with_webdataset_and_have_unique_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_PAIRS", 2)
    proposals = [proposal(f"cat {n}", image=JPEG) for n in range(5)]
    write(tmp_path, [replace(p, pair=replace(p.pair, key="../same.key", metadata='{"n": [1]}')) for p in proposals])
    paths = sorted(map(str, (tmp_path / "accepted").iterdir()))
    samples = list(webdataset.WebDataset(paths, shardshuffle=False))
    assert len(paths) == 3
    assert [(s["__key__"], s["jpg"], s["txt"].decode()) for s in samples] == [
        (p.id, JPEG, p.pair.text) for p in proposals
    ]
    assert json.loads(samples[0]["json"]).items() >= {"key": "../same.key", "metadata": {"n": [1]}}.items()


def test_a_trainer_can_load_the_files_that_only_a_browser_would_show(tmp_path):
    def png(text):
        (info := PngInfo()).add_itxt("XML:com.adobe.xmp", text, zip=True)
        return encoded(photo(), pnginfo=info)

    sound = {"jpeg": JPEG, "with a trailer": JPEG + b"\xff\xda more", "png": png("x" * 1000)}
    files = sound | {"no end marker": JPEG[:-2], "large metadata": png("x" * (2 << 20))}
    write(tmp_path, [proposal(name, image=file) for name, file in files.items()])
    samples = webdataset.WebDataset([str(tmp_path / "accepted/00000.tar")], shardshuffle=False)
    written = {sample["txt"].decode(): sample["jpg"] for sample in samples}
    assert written == sound | {"no end marker": JPEG, "large metadata": encoded(photo(), icc_profile=None)}


def test_the_summary_counts_by_language(tmp_path):
    summary = write(tmp_path, [proposal("a"), proposal("b", BELOW_BAND), proposal("c", lang="zh"), proposal("d")])
    assert summary["routes"] == {"accept": 2, "recaption": 2, "drop": 0, "dead": 0}
    assert summary["retention"] == 0.5
    assert {lang: entry["retention"] for lang, entry in summary["languages"].items()} == {"en": 2 / 3, "zh": 0}


def test_a_recaptioned_pair_is_exported_by_its_new_text_and_calibrated_by_its_old(tmp_path):
    rescued = replace(proposal("ein Bild", BELOW_BAND, lang="de"), caption=caption("a cat", 0.35))
    summary = write(tmp_path, [rescued])
    (sample,) = webdataset.WebDataset([str(tmp_path / "accepted/00000.tar")], shardshuffle=False)
    row = json.loads(sample["json"])
    assert (sample["txt"], row["lang"], row["score"]) == (b"a cat", "en", 0.35)
    assert (row["original_text"], row["original_lang"], row["original_score"]) == ("ein Bild", "de", BELOW_BAND)
    assert list(summary["languages"]) == ["de"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "ein Bild" in page.partition("Failed: score just under")[2].partition("Passed:")[0]
    (seen,) = from_folder(tmp_path)
    assert (seen.text, seen.measurements.lang, seen.measurements.score) == ("ein Bild", "de", BELOW_BAND)


def test_an_empty_pipeline_exports_too(tmp_path):
    assert write(tmp_path, [])["retention"] is None


def test_a_caption_stays_text(tmp_path):
    write(tmp_path, [proposal(HOSTILE)])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "{{ 7*7 }}" in page
    assert "<script" not in page and "<img src=x" not in page
    line = verdict_line(verdict_on(proposal(HOSTILE), B32.policy, 1))
    assert line.isprintable() and json.loads(line)["text"] == HOSTILE


def test_a_folder_has_one_owner_and_one_writer(tmp_path):
    out, owner = OutDir(tmp_path), Owner("run", "embedded", None, "model", "policy", 10)
    (tmp_path / "summary.json").write_text("mine")
    with pytest.raises(PairsiftError, match=r"already has summary\.json"):
        out.check(owner)
    (tmp_path / "summary.json").rename(tmp_path / "notes.txt")
    with (
        out.claim(owner),
        pytest.raises(PairsiftError, match="Another pairsift is writing"),
        OutDir(tmp_path).claim(owner),
    ):
        pass
    out.check(replace(owner, policy="other"))  # Nothing has been written yet.
    out.bind(owner)
    with pytest.raises(PairsiftError, match="its policy is not the same"):
        out.check(replace(owner, policy="other"))
