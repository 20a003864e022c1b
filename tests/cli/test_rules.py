import pyarrow.parquet as pq
import pytest
from PIL import ImageFilter

from tests.support import on, pairsift, photo, write_jsonl

pytestmark = pytest.mark.slow


def test_an_operator_gives_a_live_pipeline_a_rule_set_and_replays(cluster, tmp_path):
    photo().save(tmp_path / "cat.jpg")
    photo("coffee.png").save(tmp_path / "enlarged.jpg")
    photo("astronaut.png").filter(ImageFilter.GaussianBlur(5)).save(tmp_path / "blurred.jpg")
    rows = [
        {"image": "cat.jpg", "text": "A close-up of a tabby cat with green eyes"},
        {"image": "enlarged.jpg", "text": "A cup of espresso on a saucer", "original_width": 90, "original_height": 60},
        {"image": "blurred.jpg", "text": "A blurred astronaut in an orange suit in front of the American flag"},
    ]
    worker = ["worker", "score", "route", "--model", "clip-b32", "--until-idle", "--state-dir", tmp_path, *on(cluster)]

    def reasons():
        pairsift("export", "--out", tmp_path / "out", *on(cluster))
        found = {row["text"]: row["reason"] for row in pq.read_table(tmp_path / "out/verdicts.parquet").to_pylist()}
        return [found[row["text"]] for row in rows]

    pairsift("init", "--model", "clip-b32", "--rules", "match", "--partitions", 1, *on(cluster))
    pairsift("submit", write_jsonl(tmp_path / "pairs.jsonl", rows), *on(cluster))
    assert "policy apply --rules standard" in pairsift(*worker, "--rules", "standard", status=1).stderr
    pairsift(*worker)
    assert reasons() == ["in_band"] * 3

    applied = pairsift("policy", "apply", "--rules", "standard", *on(cluster)).stdout
    assert "+ rules.watermark.max" in applied and "ends automatic" not in applied
    assert "No difference" in pairsift("policy", "apply", "--rules", "standard", *on(cluster)).stdout
    pairsift("replay", "--state-dir", tmp_path, *on(cluster))
    pairsift(*worker, "--rules", "standard")
    assert reasons() == ["in_band", "small_image", "blurry"]
