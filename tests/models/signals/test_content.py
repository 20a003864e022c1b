"""Prompts, heads and classifiers, on real weights. Cats and rockets stand in for whatever a user wants to drop."""

import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

from pairsift.batch.gold.head import train_head
from pairsift.batch.gold.labels import Label
from pairsift.jobs.run_identity import policy_digest
from pairsift.jobs.score import verdicts_on
from pairsift.models.clip.presets import PRESETS
from pairsift.models.signals.catalog import Catalog
from pairsift.models.signals.head import HeadFile
from pairsift.models.signals.prepare import prepare
from pairsift.models.signals.signal_set import SignalSet
from pairsift.models.signals.vectors import unpack
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import load_policy, parse_policy
from pairsift.schemas.policy.rule_sets import RuleSet
from pairsift.schemas.records import Pair
from tests.support import B32, encoded, photo, policy, quiet

CATS = 'rules.cats = {like = "a photo of a cat", max = 0.5}'
PHOTOS = ("chelsea.png", "rocket.jpg", "coffee.png")


def no_model():
    raise AssertionError("this needs no model")


@pytest.fixture
def sift(measurer):
    def verdicts(file, images=None):
        pairs = [Pair(encoded(image), "Something to look at") for image in images or map(photo, PHOTOS)]
        signals = SignalSet(file, Catalog(scorer=lambda: measurer.scorer))
        return list(verdicts_on(measurer.stream(pairs), signals, fit=False, on_policy=quiet))

    return verdicts


def reasons(verdicts):
    return [verdict.reason for verdict in verdicts]


@pytest.mark.parametrize("model", PRESETS)
def test_the_shipped_rules_need_no_model(model):
    file = prepare(load_policy(model), RuleSet.T2I, no_model)
    SignalSet(file).check()
    assert prepare(parse_policy(file.text, "saved"), RuleSet.T2I, no_model).text == file.text


def test_the_shipped_rules_drop_a_placeholder_a_watermark_and_a_page(sift):
    font, notice, marked = ImageFont.load_default(34), Image.new("RGB", (400, 400), "#ddd"), photo("coffee.png")
    ImageDraw.Draw(notice).text((200, 200), "Sorry, no photo\navailable", "#666", font, "mm", align="center")
    for y in range(10, 400, 90):
        ImageDraw.Draw(marked, "RGBA").text((-y // 3, y), "© StockShots     " * 4, (255, 255, 255, 150), font)
    images = [*map(photo, PHOTOS), notice, marked, photo("page.png")]
    found = [set(verdict.failed) for verdict in sift(prepare(policy(-1), RuleSet.T2I, no_model), images)]
    assert found[:3] == [set()] * 3
    assert "placeholder_image" in found[3] and "watermark" in found[4] and "screenshot" in found[5]


def test_an_edited_prompt_is_embedded_anew_and_never_used_stale(sift, b32):
    cats = prepare(policy(-1, more=CATS), scorer=lambda: b32)
    assert reasons(sift(cats)) == ["cats", "in_band", "in_band"]
    assert prepare(parse_policy(cats.text, "saved"), scorer=no_model).policy == cats.policy

    edited = parse_policy(cats.text.replace("a photo of a cat", "a rocket on its launch pad"), "edited")
    with pytest.raises(PairsiftError, match="not made from these settings"):
        SignalSet(edited).check()
    rockets = prepare(edited, scorer=lambda: b32)
    assert reasons(sift(rockets)) == ["in_band", "cats", "in_band"]
    assert not rockets.assets.keys() & cats.assets.keys()
    assert policy_digest(rockets.policy) != policy_digest(cats.policy) == policy_digest(policy(-1, more=CATS).policy)

    moved = parse_policy(cats.text.replace(B32.policy.fingerprint, load_policy("clip-l14").policy.fingerprint), "moved")
    with pytest.raises(PairsiftError, match="do not compare"):
        prepare(moved, scorer=lambda: b32)


def test_laions_head_gives_what_torch_gives_and_travels_with_the_policy(sift, data, tmp_path):
    original = data / "aesthetic-heads/sa_0_4_vit_b_32_linear.pth"
    (tmp_path / "laion.pth").write_bytes(original.read_bytes())
    written = policy(-1, more='rules.ugly = {head = "laion.pth", model = "clip-b32", min = 5}')
    file = prepare(replace(written, name=str(tmp_path / "policy.toml")), scorer=no_model)
    (tmp_path / "laion.pth").unlink()
    measured = [verdict.measurements for verdict in sift(prepare(parse_policy(file.text, file.name)))]
    layer = torch.nn.Linear(512, 1)
    layer.load_state_dict(torch.load(original, weights_only=True))
    expected = layer(torch.from_numpy(unpack([m.vectors for m in measured])[0])).ravel().tolist()
    assert [m.signals.values["ugly"].value for m in measured] == pytest.approx(expected, abs=1e-3)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    "settings, message",
    [
        ('head = "wide.pth"', "does not say which model"),
        ('head = "wide.pth", model = "clip-l14"', "trained on another model"),
        ('head = "wide.pth", model = "clip-b32"', "trained on another model"),
        ('head = "other.safetensors", model = "clip-b32"', "trained on another model"),
        ('head = "own.safetensors", label = "dog"', "has no label dog"),
        ('head = "deep.pth", model = "clip-b32"', "one linear layer"),
        ('head = "code.pth", model = "clip-b32"', "never run"),
        ('head = "lost.pth"', "neither a file"),
        ("head = 3", "mine.head"),
        ("like = []", "mine.like"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(tmp_path, settings, message):
    torch.save(torch.nn.Linear(768, 1).state_dict(), tmp_path / "wide.pth")
    torch.save(torch.nn.Sequential(torch.nn.Linear(512, 2), torch.nn.Linear(2, 1)).state_dict(), tmp_path / "deep.pth")
    (tmp_path / "code.pth").write_bytes(pickle.dumps(MakesFolder(tmp_path / "ran"), 2))
    for name, fingerprint in (("own", B32.policy.fingerprint), ("other", "another")):
        HeadFile(np.ones((1, 512)), np.ones(1), fingerprint, ["cat"]).save(tmp_path / f"{name}.safetensors")
    file = replace(policy(-1, more=f"rules.mine = {{{settings}, max = 1}}"), name=str(tmp_path / "policy.toml"))
    with pytest.raises(PairsiftError, match=message):
        prepare(file, scorer=no_model)
    assert not (tmp_path / "ran").exists()


def test_a_head_learns_from_labels_and_a_retrained_file_replaces_its_asset(sift, b32, data, tmp_path):
    cartoons, photos = (sorted((data / name).rglob("*.jpg"))[20:800:60] for name in ("scooby-doo", "flickr8k"))
    labels = [Label("", path, ("Cartoon",) * (path in cartoons), {}) for path in cartoons[1:] + photos[1:]]
    head, (held_out,) = train_head(labels, ["Cartoon"], b32, quiet)
    assert held_out.found == held_out.positives > 0 and held_out.false_alarms == 0
    head.save(path := tmp_path / "head.safetensors")
    file = prepare(policy(-1, more=f'rules.drawn = {{head = "{path}", label = "cartoon", max = 0.5}}'))
    unseen = [Image.open(cartoons[0]), Image.open(photos[0])]
    assert reasons(sift(file, unseen)) == ["drawn", "in_band"]
    replace(head, weight=-head.weight, bias=-head.bias).save(path)
    assert reasons(sift(prepare(file), unseen)) == ["in_band", "drawn"]
    with pytest.raises(PairsiftError, match="Label at least 5"):
        train_head(labels[:14], ["Cartoon"], b32, quiet)


def test_a_hugging_face_classifier_is_one_line(sift):
    line = 'rules.cats = {classifier = "google/vit-base-patch16-224", label = ["Tabby", "Egyptian cat"], max = 0.5}'
    assert reasons(sift(policy(-1, more=line))) == ["cats", "in_band", "in_band"]
    with pytest.raises(PairsiftError, match="has no label Tabbie"):
        SignalSet(policy(-1, more=line.replace("Tabby", "Tabbie"))).check()
