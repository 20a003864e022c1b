"""pairsift leaves the program that imports it as it found it."""

import os
import struct
import subprocess
import sys
import threading
import warnings

import pytest
from PIL import Image, ImageFile

from benchmarks.cheap import CheapScorer, caption, picture
from pairsift.models.image.decode import decode
from pairsift.models.image.decoder_pool import run_in_subprocess
from pairsift.models.image.pillow_settings import pillow_settings
from pairsift.models.image.repair import loadable
from pairsift.models.measure import Measurer
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.records import Pair
from tests.models.image.test_decode import giant_png
from tests.support import encoded, photo

PAIRS = [Pair(picture(n), caption(n)) for n in range(20)]
JUST_OVER = giant_png(11_000, 10_001)  # Pillow's own default limit lets it through.


def scores(measurer):
    return [proposal.measurements.score for proposal in measurer.stream(PAIRS)]


def test_importing_the_decoder_leaves_pillow_alone():
    script = """
import warnings, numpy
from PIL import Image
before = Image.MAX_IMAGE_PIXELS, list(warnings.filters)
import pairsift.models.image.preprocess
assert before == (Image.MAX_IMAGE_PIXELS, warnings.filters)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("hosts_limit", [None, 10])
def test_the_limits_hold_whatever_the_host_has_set_and_its_settings_come_back(monkeypatch, hosts_limit):
    whole = encoded(photo(), "JPEG")
    icon = struct.pack("<3H4B2H2I", 0, 1, 1, 16, 16, 0, 0, 1, 32, len(JUST_OVER), 22) + JUST_OVER
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", hosts_limit)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    filters = list(warnings.filters)
    assert decode(whole)[1].format == "jpg"
    assert loadable(whole[:-2]) == whole
    for data, reason in [(JUST_OVER, "too_large"), (icon, "too_large"), (whole[:5000], "broken_image")]:
        with pytest.raises(Unreadable, match=reason):
            decode(data)
    assert (hosts_limit, True, filters) == (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, warnings.filters)


def test_the_limit_stays_until_the_last_of_two_overlapping_readers_is_done(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    first, second = pillow_settings(), pillow_settings()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert Image.MAX_IMAGE_PIXELS
    assert Image.MAX_IMAGE_PIXELS is None


def test_closing_a_measurer_ends_its_decoder_processes():
    with Measurer(CheapScorer()) as measurer:
        scores(measurer)
        decoder = run_in_subprocess(os.getpid)
    measurer.close()
    with pytest.raises(ProcessLookupError):
        os.kill(decoder, 0)


@pytest.mark.slow
def test_a_closed_measurer_leaves_no_thread_and_another_with_the_same_model_keeps_working():
    import torch

    from pairsift.models.clip.scorer import Scorer

    threads, cores, random_state = set(threading.enumerate()), torch.get_num_threads(), torch.get_rng_state()
    scorer = Scorer("clip-b32", "cpu")
    with Measurer(scorer, remembered=0) as second:
        with Measurer(scorer) as first:
            expected = scores(first)
        assert set(threading.enumerate()) <= threads
        assert scores(second) == pytest.approx(expected, abs=1e-5)
    assert set(threading.enumerate()) <= threads
    assert torch.get_num_threads() == cores and torch.equal(torch.get_rng_state(), random_state)
