import asyncio
import io
import itertools
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image

import pairsift
from pairsift import Pair, PairsiftError, Policy, Route
from tests.api.conftest import CAT
from tests.support import encoded, jsonl, photo, write_jsonl

pytestmark = pytest.mark.slow


def test_bytes_paths_and_pil_images_get_the_same_score(sifter, jpeg, tmp_path):
    (path := tmp_path / "cat.jpg").write_bytes(jpeg)
    with Image.open(path) as image:
        opened = Pair(image, CAT)
    pairs = [*(Pair(image, CAT) for image in (jpeg, bytearray(jpeg), path, str(path))), opened]
    verdicts = list(sifter.score(pairs))
    assert [verdict.id for verdict in verdicts] == [pair.id for pair in pairs]
    assert [verdict.key for verdict in verdicts] == [None, None, str(path), str(path), None]
    assert {(verdict.route, verdict.reason) for verdict in verdicts} == {("accept", "in_band")}
    assert [verdict.score for verdict in verdicts] == pytest.approx([verdicts[0].score] * 5, abs=0.005)
    assert json.loads(json.dumps(verdicts[0].to_dict()))["width"] == photo().width


def test_a_pil_image_is_turned_upright_whatever_its_mode(sifter):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = Image.open(io.BytesIO(encoded(photo().rotate(90, expand=True), "JPEG", exif=exif)))
    images = [turned, *map(photo().convert, ("CMYK", "YCbCr", "RGBA", "P", "I", "F"))]
    grey = np.asarray(photo().convert("L"))
    images += map(Image.fromarray, (grey.astype(np.int32) << 8, grey.astype(np.float32) / 255))
    images.append(Image.open(io.BytesIO(encoded(photo(), "WEBP", exif=b"Exif\0\0no TIFF header"))))
    rows = [verdict.to_dict() for verdict in sifter.score(Pair(image, CAT) for image in images)]
    assert {(row["route"], row["width"], row["height"]) for row in rows} == {("accept", *photo().size)}


def test_a_bad_pair_is_dead_and_spares_the_rest(sifter, jpeg, tmp_path):
    pairs = [
        Pair(tmp_path / "gone.jpg", CAT),
        Pair(Image.open(io.BytesIO(jpeg[:5000])), CAT),
        Pair(jpeg, "x" * 30_000),
        Pair(jpeg, f"{CAT} \ud83d", key="\ud83d"),
    ]
    verdicts = list(sifter.score(pairs))
    assert [verdict.reason for verdict in verdicts] == ["missing_image", "broken_image", "text_too_long", "in_band"]
    assert [verdict.score is None for verdict in verdicts] == [True, True, True, False]
    assert [verdict.id for verdict in verdicts] == [pair.id for pair in pairs]


def test_closing_ends_the_threads_the_processes_and_an_unfinished_iterator(loads, jpeg, tmp_path):
    def alive():
        return {*threading.enumerate(), *psutil.Process().children()}

    (tmp_path / "cat.jpg").write_bytes(jpeg)
    before = alive()
    with pairsift.Sifter("clip-b32", batch_size=2) as sifter:
        endless = sifter.score(itertools.repeat(Pair(jpeg, CAT)))
        of_files = sifter.score_files(write_jsonl(tmp_path / "p.jsonl", [{"image": "cat.jpg", "text": CAT}] * 9))
        assert next(endless).id == next(of_files).id and alive() - before
    assert not alive() - before
    for use in (lambda: next(endless), lambda: next(of_files), lambda: sifter.score([])):
        with pytest.raises(PairsiftError, match="Sifter is closed"):
            use()


def test_calibration_does_not_depend_on_what_the_sifter_saw_before(sifter, loads):
    names = ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png", "coins.png", "camera.png", "horse.png")
    images = [encoded(photo(name).resize((64, 64)).rotate(angle)) for name in names for angle in (0, 90, 180)]
    pairs = [Pair(image, f"A photo of the thing {n}") for image in images for n in range(6)]
    first = sifter.calibrate(pairs, keep=0.5)
    assert first != sifter.policy and "From 126 pairs" in first.toml
    assert sifter.calibrate(pairs, keep=0.5).toml == first.toml
    assert loads == ["clip-b32"]


def test_a_list_is_fitted_to_and_an_iterator_is_not(sifter, data, caplog):
    rows = {row["image"]: row["text"] for row in jsonl(data / "coco/pairs.jsonl")}
    pairs = [Pair(data / "coco" / image, text) for image, text in list(rows.items())[:55]] + [Pair(b"junk", CAT)]
    verdicts = list(sifter.score(pairs))
    assert [verdict.id for verdict in verdicts] == [pair.id for pair in pairs]
    assert [verdict.margin is None for verdict in verdicts] == [False] * 55 + [True]
    fitted = Policy.from_toml(sifter.policy.toml)
    assert [pairsift.decide(verdict, fitted).route for verdict in verdicts] == [verdict.route for verdict in verdicts]
    assert next(sifter.score(iter(pairs))).margin is None and "Using the shipped bands" in caplog.text
    assert sifter.policy == Policy.load("clip-b32") != fitted


def test_a_run_stops_in_a_thread_and_goes_on_under_asyncio(sifter, loads, cluster, tmp_path, monkeypatch, capfd):
    pairs = [Pair(encoded(photo().rotate(n / 4), "JPEG"), CAT, metadata={"n": n}) for n in range(12)]
    options = {"recaption": False, "bootstrap_servers": cluster.bootstrap_servers, "topic_prefix": cluster.prefix}
    stop, steps = threading.Event(), []
    monkeypatch.setenv("PAIRSIFT_POLICY", "is not read")

    async def main():
        with monkeypatch.context() as patch:
            patch.setattr(signal, "signal", lambda *_: pytest.fail("a signal handler was installed"))
            return sifter.run(pairs, tmp_path, calibrate=True, on_progress=lambda *step: steps.append(step), **options)

    with ThreadPoolExecutor() as pool, pytest.raises(pairsift.Interrupted, match="The same call goes on"):
        pool.submit(sifter.run, pairs, tmp_path, stop=stop, on_progress=lambda *_: stop.set(), **options).result()
    summary = asyncio.run(main())
    assert (summary.submitted, summary.routes[Route.ACCEPT], summary.retention) == (12, 12, 1)
    assert summary.reasons == json.loads((tmp_path / "summary.json").read_text())["reasons"] == {"in_band": 12}
    assert ("Sifting", 12, 12) in steps and loads == ["clip-b32"] and capfd.readouterr().out == ""

    with pytest.raises(PairsiftError, match="its policy is not the same"):
        pairsift.run(pairs, tmp_path, model="clip-b32", policy="clip-b32", **options)
    other = Policy.load("clip-b32").with_band(0.1)
    with pytest.raises(PairsiftError, match=r"its policy is not the same\. Choose another `out`") as refusal:
        pairsift.run(pairs, tmp_path, model="clip-b32", policy=other, **options)
    assert " --" not in str(refusal.value)
