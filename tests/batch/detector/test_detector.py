import json
import math
import re
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.torch import load_file
from sklearn.metrics import f1_score, precision_score

from pairsift.batch.detector.dataset import build, extract_features, split
from pairsift.batch.detector.fit import LoraSettings
from pairsift.batch.detector.train import Recipe, check_folder, threshold_for, train
from pairsift.batch.evaluation import metrics
from pairsift.batch.gold.frames import Frame, open_frames
from pairsift.batch.gold.labels import read_labelled
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.jobs.vlms import VlmChoice, Vlms
from pairsift.models.captioning.adapter import Method, load_adapter
from pairsift.models.captioning.cast import load_cast
from pairsift.models.captioning.prompting import Prompts
from pairsift.models.vlm.local import LocalVlm
from pairsift.schemas.errors import PairsiftError, Stopped
from tests.qwen import tiny_qwen
from tests.support import quiet, write_jsonl
from tests.vlms import serving

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
TABLES = st.tuples(st.integers(2, 30), st.integers(2, 4)).flatmap(lambda size: st.tuples(*[arrays(bool, size)] * 2))


@pytest.fixture(scope="module")
def small(scooby, extractor, tmp_path_factory):
    """Two of the cast, and five frames."""
    whole = load_cast(scooby[0])
    labels = read_labelled(write_jsonl(tmp_path_factory.mktemp("labels") / "l.jsonl", scooby[1][:5]), whole.names)
    cast = replace(whole, characters=whole.characters[2:])
    return cast, build(
        extract_features(labels, cast, extractor, quiet), cast, open_frames([], ReadOptions()), extractor, 0, quiet
    )


def trained(small, extractor, out, vlm=None, device="cpu", stop=None, show=quiet, **lora):
    recipe = Recipe(small[0], Prompts(), Method.LORA, vlm, LoraSettings(**lora), 0)
    return train(small[1], recipe, out, extractor, device, stop or threading.Event(), show)


def vlms(device="cpu"):
    return Vlms(device, 1, threading.Event(), math.inf)


def held_out_odds(detector, small):
    (detection,) = detector.detect([frame.picture() for frame in small[1].validation.frames()])
    return list(detection.probabilities.values())


@settings(max_examples=30)
@given(TABLES)
def test_the_figures_are_scikit_learns(tables):
    truth, found = tables
    truth[0] = True  # scikit-learn counts a character who is neither there nor found. We do not.
    figures = {name: figure(metrics.counts(truth, found).sum(0)) for name, figure in metrics.FIGURES.items()}
    assert figures["macro_f1"] == pytest.approx(f1_score(truth, found, average="macro"))
    assert figures["precision"] == pytest.approx(precision_score(truth, found, average="macro", zero_division=0))
    assert figures["frame_f1"] == pytest.approx(f1_score(truth, found, average="samples", zero_division=1))
    assert figures["mistakes_per_frame"] == pytest.approx((truth != found).sum() / len(truth))


def test_intervals_and_the_paired_test_agree_with_exact_ones_and_copies_add_no_certainty():
    truth, found = np.ones((400, 1), bool), (np.arange(400) % 5 > 0)[:, None]
    recall = metrics.score(["a"], truth, found).figures["recall"]
    assert (recall.low, recall.high) == pytest.approx((0.8 - 1.96 * 0.02, 0.8 + 1.96 * 0.02), abs=0.005)
    copies = metrics.score(["a"], truth.repeat(9, 0), found.repeat(9, 0), np.arange(400).repeat(9)).figures["recall"]
    assert copies == recall

    better = found.copy()
    better[:25:5] = True  # Five mended and none broken: the sign test gives 2 / 2**5.
    assert metrics.compare(truth, better, found)["recall"].p == pytest.approx(1 / 16, abs=0.01)
    assert metrics.compare(truth, found, found)["macro_f1"].p == 1


@settings(max_examples=30)
@given(st.lists(st.integers(1, 12), min_size=2, max_size=60), st.integers(0, 9))
def test_a_split_keeps_each_group_on_one_side_and_leaves_neither_empty(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    held = split(groups, np.random.default_rng(seed).random((len(groups), 3)) < 0.3, seed)
    assert held.any() and not held.all() and set(groups[held]).isdisjoint(groups[~held])
    assert abs(held.sum() - len(groups) / 5) <= max(sizes)


def test_a_threshold_moves_for_a_clear_gain_and_not_for_a_lucky_one():
    truth = np.arange(40) < 20
    assert threshold_for(np.where(truth, 0.32, 0.05), truth) == 0.3
    assert threshold_for(np.where(truth, np.where(np.arange(40) < 2, 0.32, 0.9), 0.05), truth) == 0.5


@pytest.mark.parametrize("device", DEVICES)
def test_real_weights_learn_and_the_reloaded_adapter_gives_the_same_odds(small, extractor, tmp_path, device):
    results = trained(small, extractor, tmp_path, device=device, epochs=3, batch_size=4)
    assert results["loss"]["training"][-1] < 0.9 * results["loss"]["training"][0]
    opened, adapter = vlms(device), load_adapter(tmp_path)
    plain = opened.detector(VlmChoice(), adapter.cast, Prompts())
    before, (learnt,) = held_out_odds(plain, small), results["probabilities"].values()
    tolerance = 1e-3 if device == "cpu" else 0.05
    assert held_out_odds(opened.trained(VlmChoice(), adapter), small) == pytest.approx(learnt, abs=tolerance)
    assert held_out_odds(plain, small) == before != pytest.approx(learnt, abs=0.01)  # The base is as it was.

    config = json.loads((tmp_path / "adapter_config.json").read_text())
    assert config["r"] <= 16 and config["bias"] == "none" and not (config["use_dora"] or config["modules_to_save"])
    names = load_file(tmp_path / "adapter_model.safetensors")
    assert len(names) == 30 * 7 * 2
    assert all(re.match(r"base_model\.model\.model\.text_model\.layers\..*\.lora_[AB]\.weight$", n) for n in names)


@pytest.mark.parametrize("version", ["2.5", "3"])
def test_qwen_trains_with_checkpointing_and_an_interrupted_run_ends_the_same(
    small, extractor, tmp_path, version, monkeypatch
):
    base, stop, seen = tiny_qwen(tmp_path / "base", version), threading.Event(), []
    options = {"epochs": 5, "batch_size": 2, "learning_rate": 0.01, "references": True}
    whole = trained(small, extractor, tmp_path / "whole", base, **options)
    assert sum(whole["loss"]["training"][-2:]) < sum(whole["loss"]["training"][:2]) * 0.8

    def interrupt(step, done, _):
        if step == "Training" and done == 6:
            stop.set()

    with pytest.raises(Stopped):
        trained(
            small, extractor, out := tmp_path / "parts", base, stop=stop, show=interrupt, checkpointing=True, **options
        )
    with pytest.raises(PairsiftError, match="other settings"):
        trained(small, extractor, out, base, epochs=1)
    features = LocalVlm.features
    monkeypatch.setattr(LocalVlm, "features", lambda vlm, picture: seen.append(picture) or features(vlm, picture))
    steps = []
    parts = trained(
        small, extractor, out, base, show=lambda *step: steps.append(step[0]), checkpointing=True, **options
    )
    assert steps.count("Training") == 7 and all(picture.digest.startswith("reference") for picture in seen)
    assert parts["loss"]["training"] == pytest.approx(whole["loss"]["training"], abs=1e-4)
    (learnt,) = parts["probabilities"].values()
    assert held_out_odds(vlms().trained(VlmChoice(), load_adapter(out)), small) == pytest.approx(learnt, abs=1e-3)


def test_by_default_a_photo_unlike_the_frames_gets_no_name_whatever_the_vlm_says(small, extractor, data, tmp_path):
    cast, labelled = small[0], small[1].training
    with_stock = (cast, build(labelled, cast, None, extractor, 0, quiet))
    trained(with_stock, extractor, tmp_path / "adapter", tiny_qwen(tmp_path / "base", "2.5"), epochs=1)
    photos = [Frame.at(path) for path in sorted((data / "flickr8k/images").iterdir())[:8]]
    pictures = [frame.picture() for frame in [*photos[:4], *labelled.frames(), *photos[4:]]]
    detections = vlms().trained(VlmChoice(), load_adapter(tmp_path / "adapter")).detect(pictures)
    assert [any(found.probabilities.values()) for found in detections] == [False] * 4 + [True] * 4 + [False] * 4


def test_the_folder_of_an_unfinished_run_is_not_trained_into(tmp_path):
    (tmp_path / ".pairsift/kafka").mkdir(parents=True)
    with pytest.raises(PairsiftError, match="could be lost"):
        check_folder(tmp_path)


def test_an_adapter_is_refused_for_other_weights_or_another_cast(small, extractor, tmp_path):
    cast, base = small[0], tiny_qwen(tmp_path / "base", "2.5")
    trained(small, extractor, tmp_path / "adapter", base, epochs=1)
    adapter = load_adapter(tmp_path / "adapter")
    with pytest.raises(PairsiftError, match="another base model"):
        vlms().trained(VlmChoice(tiny_qwen(tmp_path / "other", "2.5", seed=1)), adapter)
    assert held_out_odds(vlms().trained(VlmChoice(str(shutil.move(base, tmp_path / "moved"))), adapter), small)

    shaggy, velma = cast.characters
    for characters in ([shaggy], [shaggy, replace(velma, references=shaggy.references)]):
        with pytest.raises(PairsiftError, match="another cast"):
            adapter.for_cast(replace(cast, characters=characters))
    reordered = adapter.for_cast(replace(cast, characters=(replace(velma, threshold=0.9), shaggy)))

    def on_hub(name):
        return replace(reordered, manifest=adapter.manifest.model_copy(update={"base_model": name}))

    with serving() as (url, bodies):
        detector = vlms().trained(VlmChoice(url=url), on_hub("org/base"))
        assert list(detector.thresholds.items()) == [("shaggy", 0.5), ("velma", 0.9)]
        assert held_out_odds(detector, small) and bodies[-1]["model"] == "adapter"
        with pytest.raises(PairsiftError, match="another base model"):
            vlms().trained(VlmChoice(url=url), on_hub("org/other"))
        with pytest.raises(PairsiftError, match="no LoRA adapter"):
            vlms().trained(VlmChoice("base", url), on_hub("org/base"))
