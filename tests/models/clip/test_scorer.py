import copy
import io
import json
from functools import cache
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import torch
from huggingface_hub import snapshot_download
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from benchmarks import scorer as benchmark
from pairsift.models.clip import scorer as scoring
from pairsift.models.clip.engines.cores import Cores
from pairsift.models.clip.scorer import Scorer
from pairsift.models.image.decode import decode
from pairsift.models.image.preprocess import Preprocess
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import load_policy
from tests.support import photo

pytestmark = pytest.mark.slow

PLAIN = {
    "clip-b32": ("ViT-B-32-quickgelu", "openai"),
    "clip-l14": ("ViT-L-14-quickgelu", "openai"),
    "siglip2-b16": ("ViT-B-16-SigLIP2", "webli"),
}
PHOTOS = ["rocket.jpg", "chelsea.png", "coffee.png", "astronaut.png", "camera.png", "page.png"]
TEXTS = [
    "A rocket on its launch pad",
    "cat",
    "Eine Tasse Kaffee auf einer roten Untertasse, daneben ein Löffel.",
    "一位穿橙色宇航服的宇航员",
    "A man in a long dark coat looks through a camera on a tripod, on a lawn in front of a domed building and a tower",
    "",
    "Fish &amp; chips!!  Only   £5",
    "صاروخ",
]


def photo_bytes(name):
    return (files("skimage") / "data" / name).read_bytes()


@cache
def plain_scores(name):
    """fp32 open_clip, one item at a time."""
    architecture, tag = PLAIN[name]
    model, _, transform = open_clip.create_model_and_transforms(architecture, tag)
    if tag == "webli":
        architecture = "local-dir:" + snapshot_download(f"timm/{architecture}", allow_patterns=["*.json"])
    tokenizer = open_clip.get_tokenizer(architecture)
    with torch.inference_mode():
        model.eval()
        pictures = [transform(Image.open(io.BytesIO(photo_bytes(name))))[None] for name in PHOTOS]
        images = torch.cat([model.encode_image(picture, normalize=True) for picture in pictures])
        texts = torch.cat([model.encode_text(tokenizer([text]), normalize=True) for text in TEXTS])
    return (images @ texts.T).numpy()


def scores(scorer):
    pixels = [scorer.preprocess(decode(photo_bytes(name))[0]) for name in PHOTOS]
    return scorer.embed_images(pixels) @ scorer.embed_texts(TEXTS).T


@pytest.mark.parametrize("name", PLAIN)
def test_scores_stay_within_0_005_of_plain_open_clip_on_every_device(name):
    expected = plain_scores(name)
    for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
        scorer = Scorer(name, device)
        assert scorer.fingerprint == load_policy(name).policy.fingerprint
        assert np.abs(scores(scorer) - expected).max() <= 0.005


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 0.0002), (torch.float16, 0.002)], ids=["fp32", "fp16"])
def test_the_types_of_other_hardware_hold_the_bound(dtype, bound, monkeypatch):
    monkeypatch.setattr(scoring, "scoring_type", lambda *_: dtype)
    monkeypatch.setattr(
        "pairsift.models.image.resize.HAS_RESIZER", False
    )  # As on Arm. The resizer's rounding alone moves 0.0003.
    assert np.abs(scores(Scorer("clip-b32", "cpu")) - plain_scores("clip-b32")).max() <= bound


def test_int8_has_a_fingerprint_of_its_own_and_scores_do_not_depend_on_neighbours(b32):
    scorer = Scorer("clip-b32-int8")
    assert b32.fingerprint != scorer.fingerprint == load_policy("clip-b32-int8").policy.fingerprint
    assert np.abs(scores(scorer) - plain_scores("clip-b32")).mean() <= 0.006
    pixels = [scorer.preprocess.file(photo_bytes(name)).pixels for name in PHOTOS[:3]]
    assert np.allclose(scorer.embed_images(pixels[:2])[0], scorer.embed_images(pixels[::2])[0], atol=1e-6)


def test_what_is_packed_together_and_shared_among_the_cores_scores_as_it_does_alone(b32):
    pixels = [b32.preprocess.file(photo_bytes(name)).pixels for name in PHOTOS]
    scorer = copy.copy(b32)
    scorer._cores = Cores(2)
    for embed, items in (scorer.embed_texts, TEXTS), (scorer.embed_images, pixels):
        alone = np.concatenate([embed([item]) for item in items] * 3)
        assert ((embed(items * 3) * alone).sum(axis=1) > 0.9995).all()


def test_the_benchmark_for_a_gpu_needs_no_weights(capsys):
    benchmark.main(["--model", "clip-b32", "--pairs", "2", "--rounds", "1"])
    assert "pairs/s" in capsys.readouterr().out


@settings(max_examples=40)
@given(st.integers(20, 900), st.integers(20, 900), st.sampled_from(["shortest", "squash"]))
def test_preprocessing_gives_open_clips_pixels(width, height, mode):
    image = photo().resize((width, height))
    theirs = open_clip.image_transform(224, False, (0, 0, 0), (1, 1, 1), resize_mode=mode)(image)
    ours = Preprocess(224, mode, "bicubic", (0, 0, 0), (1, 1, 1))(image)
    apart = np.abs(ours - (theirs.permute(1, 2, 0) * 255).round().numpy())
    assert apart.max() <= 2 and apart.mean() < 0.05  # Of 255 levels. The passes in another order give up to 10.


@pytest.mark.parametrize("size", [(20_000, 50), (50, 20_000)])
def test_of_a_thin_strip_only_the_centre_is_resized(size):
    image = photo().resize(size)
    centre = np.asarray(ImageOps.fit(image, (224, 224)), float)
    assert np.abs(Preprocess(224, "shortest", "bicubic", (), ())(image) - centre).mean() < 0.5


def test_nan_is_an_error_and_never_a_score(b32):
    broken = copy.copy(b32)
    broken._towers = SimpleNamespace(images=lambda pixels: b32._towers.images(pixels) * torch.inf)
    with pytest.raises(PairsiftError, match="NaN"):
        broken.embed_images([b32.preprocess(photo())])


def test_the_fingerprint_follows_the_model_and_not_its_name(b32, tmp_path):
    assert Scorer("ViT-B-32/openai").fingerprint == b32.fingerprint  # It gets the activation that its weights need.

    weights = open_clip.download_pretrained(open_clip.get_pretrained_cfg(*PLAIN["clip-b32"]))
    config = tmp_path / "open_clip_config.json"
    config.write_text(json.dumps({"model_cfg": open_clip.get_model_config("ViT-B-32-quickgelu")}))
    with pytest.raises(PairsiftError, match="Could not load"):  # Rather than score with random weights.
        Scorer(str(tmp_path))
    (tmp_path / "open_clip_model.safetensors").symlink_to(weights)
    assert Scorer(str(tmp_path)).fingerprint == b32.fingerprint
    config.write_text(json.dumps({"model_cfg": open_clip.get_model_config("ViT-B-32")}))
    assert Scorer(str(tmp_path)).fingerprint != b32.fingerprint


@pytest.mark.parametrize(("name", "words"), [("clip-b33", "Unknown model"), ("ViT-B-32", "one of: openai")])
def test_a_wrong_model_name_says_what_to_use(name, words):
    with pytest.raises(PairsiftError, match=words):
        Scorer(name)
