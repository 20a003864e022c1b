import json
import random

import pyarrow.parquet as pq
import pytest

from tests.copies import cropped, jpeg, reencoded, resized
from tests.support import pairsift, photo, write_jsonl

EDITS = (resized, reencoded, cropped)  # The default rules may drop a logo as a watermark.
TEXTS = {"chelsea.png": "A tabby cat with green eyes", "coffee.png": "A cup of espresso on a red saucer"}


@pytest.mark.slow
def test_run_and_score_keep_the_same_best_copies_by_default(tmp_path, broker):
    rng, rows = random.Random(0), []
    for name, text in TEXTS.items():
        files = {"original": jpeg(photo(name), 95)} | {edit.__name__: edit(photo(name), rng) for edit in EDITS}
        for kind, file in files.items():
            (path := tmp_path / f"{name} {kind}.jpg").write_bytes(file)
            rows.append({"image": path, "text": text, "key": f"{name} {kind}"})
    feeds = [write_jsonl(tmp_path / f"{step}.jsonl", rows[::step]) for step in (1, -1)]
    model, out = ["--model", "clip-b32"], tmp_path / "out"
    pairsift("run", feeds[0], "--out", out, "--no-recaption", *model, "--bootstrap-servers", broker)
    ran = pq.read_table(out / "verdicts.parquet").to_pylist()
    scored = list(map(json.loads, pairsift("score", feeds[1], *model).stdout.splitlines()))

    for verdicts in (ran, scored):
        kept = {row["key"]: row["id"] for row in verdicts if row["route"] == "accept"}
        assert kept.keys() == {f"{name} original" for name in TEXTS}
        for row in (row for row in verdicts if row["key"] not in kept):
            assert (row["reason"], row["duplicate_of"]) == ("near_duplicate", kept[f"{row['key'].split()[0]} original"])
    assert (out / "report.html").read_text().count("<b>kept</b>") == 2
