"""Feeds that fooled calibration, with real models: one picture under many unrelated texts, and an unread language."""

from contextlib import closing

import pytest

from pairsift.batch.calibration.observations import from_proposals
from pairsift.jobs.model_choice import ModelChoice
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.records import Pair
from tests.batch.calibration.test_banks import fit, reasons
from tests.support import jsonl


@pytest.mark.parametrize("model", ["siglip2-b16", "clip-b32"])
def test_a_placeholder_and_bodo_are_set_aside_and_the_true_pairs_are_kept(data, model):
    folder = data / "failing-inputs/one-placeholder"
    rows = [row | {"image": (folder / row["image"]).resolve()} for row in jsonl(folder / "pairs.jsonl")]
    good, logo = ([row for row in rows if row["source"] == source] for source in ("good", "logo"))
    photos = {row["image"].name: row["image"] for row in good}
    bodo = [
        row | {"image": photos[name]}
        for row in jsonl(data / "flickr8k/more_languages.jsonl")
        if row["lang"] == "brx" and (name := row["image"].rpartition("/")[2]) in photos
    ]
    assert len(bodo) >= 50
    pairs = [Pair(row["image"].read_bytes(), row["text"], lang=row.get("lang")) for row in good + logo[:60] + bodo]
    with closing(ModelChoice(model, None)) as choice:
        feed = list(from_proposals(choice.measurer().stream(pairs)))
    found = reasons(feed, fit(feed, load_policy(model)).file)
    assert found[:60].count("in_band") >= 56
    assert set(found[60:120]) == {"repeated_image"} and set(found[120:]) == {"unreadable_language"}
