import io
import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from PIL.PngImagePlugin import PngInfo

from pairsift.batch.calibration.observations import from_folder, shard_images
from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.batch.writers.options import Format
from pairsift.batch.writers.out_dir import OutDir, Owner
from pairsift.batch.writers.shards import shard_sizes
from pairsift.batch.writers.verdict_rows import verdict_line
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.routing.decide import verdict_on
from pairsift.schemas.wire.codec import id_of
from tests.batch.writers.folders import JPEG, publish
from tests.support import B32, BELOW_BAND, caption, encoded, photo, proposal

HOSTILE = '<script>alert(1)</script>"><img src=x> \x1b[2J\x9b\u2028{{ 7*7 }}'


def read(folder):
    return list(webdataset.WebDataset(sorted(map(str, folder.glob("accepted/*.tar"))), shardshuffle=False))


def test_shards_open_with_webdataset_and_have_unique_keys(tmp_path):
    proposals = [proposal(f"cat {n}", image=JPEG) for n in range(5)]
    labelled = [replace(p, pair=replace(p.pair, key="../same.key", metadata='{"n": [1]}')) for p in proposals]
    publish(tmp_path, labelled, shard_size=2)
    samples = read(tmp_path)
    assert json.loads((tmp_path / "accepted/sizes.json").read_text()) == {
        "00000.tar": 2,
        "00001.tar": 2,
        "00002.tar": 1,
    }
    assert [(s["__key__"], s["jpg"], s["txt"].decode()) for s in samples] == sorted(
        (p.id, JPEG, p.pair.text) for p in proposals
    )
    assert json.loads(samples[0]["json"]).items() >= {"key": "../same.key", "metadata": '{"n": [1]}'}.items()
    rows = pq.read_table(tmp_path / "verdicts.parquet").to_pylist()
    assert {row["id"]: row["shard"] for row in rows} == {s["__key__"]: Path(s["__url__"]).name for s in samples}


def test_a_shard_is_the_tar_that_tarfile_would_write(tmp_path):
    publish(tmp_path, [proposal("é" * size, image=b"x" * size) for size in (1, 256, 512, 513)], shard_size=4)
    shard, again = tmp_path / "accepted/00000.tar", io.BytesIO()
    with tarfile.open(shard) as ours, tarfile.open(fileobj=again, mode="w") as theirs:
        for member in ours:
            (header := tarfile.TarInfo(member.name)).size = member.size
            theirs.addfile(header, ours.extractfile(member))
    assert len(theirs.members) == 12 and again.getvalue().startswith(shard.read_bytes())


def test_every_shard_mixes_the_sources_from_its_start(tmp_path):
    proposals = [proposal(f"pair {n}") for n in range(400)]
    publish(tmp_path, [replace(p, pair=replace(p.pair, source=str(n // 200))) for n, p in enumerate(proposals)])
    sources = [json.loads(sample["json"])["source"] for sample in read(tmp_path)]
    assert len(sources) == 400 and all(len(set(sources[start : start + 20])) == 2 for start in range(0, 400, 50))


@given(st.integers(0, 100) | st.integers(0, 10**6), st.integers(1, 20 << 20), st.sampled_from([0, 0, 5000, 50_000]))
def test_shards_are_even_and_enough_for_a_loaders_workers(pairs, pair_bytes, shard_size):
    sizes = shard_sizes(pairs, pairs * pair_bytes, shard_size)
    largest = max(sizes, default=0)
    assert sum(sizes) == pairs and all(sizes) and largest - min(sizes, default=0) <= 1
    assert largest <= (shard_size or 10_000) and (largest - 1) * pair_bytes <= 1 << 30
    assert shard_size or len(sizes) % 8 == 0 or len(sizes) == pairs


@pytest.mark.parametrize("format_", Format)
def test_an_export_is_an_input_and_gives_its_images_back(tmp_path, format_, caplog):
    publish(tmp_path, proposals := [proposal(f"cat {n}", image=JPEG) for n in range(3)], format=format_)
    pairs = list(open_inputs([tmp_path / "accepted"], ReadOptions()).pairs())
    assert sorted(map(id_of, pairs)) == sorted(p.id for p in proposals) and not caplog.text
    assert list(shard_images(tmp_path, {proposals[1].id})) == [(proposals[1].id, JPEG)]
    assert len(list(from_folder(tmp_path))) == 3


def test_large_metadata_makes_small_row_groups(tmp_path):
    proposals = [proposal(f"pair {n}", BELOW_BAND) for n in range(40)]
    publish(tmp_path, [replace(p, pair=replace(p.pair, metadata=p.id * (1 << 15))) for p in proposals])
    file = pq.ParquetFile(tmp_path / "verdicts.parquet")
    assert file.num_row_groups == 3 and all(row["metadata"][:32] == row["id"] for row in file.read().to_pylist())


def test_a_trainer_can_load_the_files_that_only_a_browser_would_show(tmp_path):
    def png(text):
        (info := PngInfo()).add_itxt("XML:com.adobe.xmp", text, zip=True)
        return encoded(photo(), pnginfo=info)

    sound = {"jpeg": JPEG, "with a trailer": JPEG + b"\xff\xda more", "png": png("x" * 1000)}
    files = sound | {"no end marker": JPEG[:-2], "large metadata": png("x" * (2 << 20))}
    publish(tmp_path, [proposal(name, image=file) for name, file in files.items()], images="original")
    samples = read(tmp_path)
    written = {sample["txt"].decode(): sample["jpg"] for sample in samples}
    assert written == sound | {"no end marker": JPEG, "large metadata": encoded(photo(), icc_profile=None)}


def test_the_summary_counts_by_language(tmp_path):
    summary = publish(tmp_path, [proposal("a"), proposal("b", BELOW_BAND), proposal("c", lang="zh"), proposal("d")])
    assert summary["routes"] == {"accept": 2, "recaption": 2, "drop": 0, "dead": 0}
    assert summary["retention"] == 0.5
    assert {lang: entry["retention"] for lang, entry in summary["languages"].items()} == {"en": 2 / 3, "zh": 0}


def test_a_recaptioned_pair_is_exported_by_its_new_text_and_calibrated_by_its_old(tmp_path):
    rescued = replace(proposal("ein Bild", BELOW_BAND, lang="de"), caption=caption("a cat", 0.35))
    summary = publish(tmp_path, [rescued])
    (sample,) = read(tmp_path)
    row = json.loads(sample["json"])
    assert (sample["txt"], row["lang"], row["score"]) == (b"a cat", "en", 0.35)
    assert (row["original_text"], row["text_origin"]) == ("ein Bild", "generated")
    assert list(summary["languages"]) == ["de"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "ein Bild" in page.partition("Failed: score just under")[2].partition("Passed:")[0]
    (seen,) = from_folder(tmp_path)
    assert (seen.text, seen.measurements.lang, seen.measurements.score) == ("ein Bild", "de", BELOW_BAND)


def test_an_empty_pipeline_exports_too(tmp_path):
    assert publish(tmp_path, [])["retention"] is None


def test_a_caption_stays_text(tmp_path):
    publish(tmp_path, [proposal(HOSTILE)])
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
