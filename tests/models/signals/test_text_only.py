import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from pairsift.models.image import text_mask
from pairsift.models.signals.catalog import Catalog
from pairsift.models.signals.prepare import prepare
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.policy.rule_sets import RuleSet
from pairsift.schemas.records import Pair
from pairsift.schemas.routing.decide import verdict_on
from tests.support import B32, encoded, photo

CAT, LORRY = "A close-up of a tabby cat with green eyes", "A red lorry\non a road"


def lettered(image, text, at=(0.5, 0.5), points=56):
    image, font = image.copy(), ImageFont.load_default(points)
    ImageDraw.Draw(image).text(np.multiply(at, image.size), text, "white", font, "mm", stroke_width=2, stroke_fill=0)
    return image


@pytest.fixture
def sift(b32, measurer):
    signals = SignalSet(prepare(B32, RuleSet.STANDARD), Catalog(scorer=lambda: b32))

    def verdicts(*pairs):
        measured = signals.measure_stream(measurer.stream(Pair(encoded(image), text) for image, text in pairs))
        return [verdict_on(proposal, signals.file.policy, 0) for proposal in signals.derive_in(list(measured))]

    return verdicts


def test_a_banner_is_dropped_and_a_photo_with_words_on_it_is_not(sift):
    flat, labelled = Image.new("RGB", (400, 400), "navy"), lettered(photo(), "Tabby cat", (0.5, 0.88), 40)
    banners = [(lettered(image, LORRY), LORRY) for image in (flat, photo("coffee.png"), photo())]
    verdicts = sift(*banners, (labelled, CAT), (photo(), CAT))
    assert [(v.route, v.reason) for v in verdicts] == [("drop", "text_only")] * 3 + [("accept", "in_band")] * 2
    assert verdicts[0].measurements.score > B32.policy.band_for("en").low


def test_the_detector_skips_a_plain_photo_and_sees_a_picture_once_for_all_its_texts(sift, monkeypatch):
    seen, find = [], text_mask.TextDetector.find
    monkeypatch.setattr(text_mask.TextDetector, "find", lambda *arguments: seen.append(1) or find(*arguments))
    banner = lettered(Image.new("RGB", (400, 400), "teal"), LORRY)
    sift((photo(), CAT), (banner, LORRY), (banner, "A lorry"))
    sift((banner, "A truck"))
    assert len(seen) == 1


@pytest.mark.parametrize("side", [224, 384])
def test_masking_removes_the_words_and_nothing_far_from_them(side):
    plain = Image.new("RGB", (side, side), "navy")
    ImageDraw.Draw(plain).rectangle((0, 0.8 * side, side, side), "orange")
    pixels = np.asarray(lettered(plain, "Summer sale", (0.5, 0.3), side // 8))
    painted = text_mask.painted_over(pixels, text_mask.shared_detector().find(pixels))
    assert np.abs(painted - np.asarray(plain, int)).max() <= 8


def test_the_detector_has_telemetry_off_before_it_starts_and_needs_no_opencv_and_no_threads(tmp_path):
    script = """
import os, sys, numpy, psutil
def refuse_telemetry(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
sys.addaudithook(refuse_telemetry)
from pairsift.models.image.text_mask import TextDetector
threads = psutil.Process().num_threads()
(detector := TextDetector()).find(numpy.zeros((224, 224, 3), numpy.uint8))
assert psutil.Process().num_threads() <= threads and not {"cv2", "rapidocr"} & sys.modules.keys()
"""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    subprocess.run([sys.executable, "-P", "-c", script], check=True, env=inherited | {"HOME": str(tmp_path)})
    assert not list(tmp_path.iterdir()), "ONNX Runtime has stored a device's id"
