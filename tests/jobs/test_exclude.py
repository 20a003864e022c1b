"""Keeping a benchmark's pictures out of a set."""

import random

import pytest

import pairsift
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.jobs.control import Control
from pairsift.jobs.exclude import exclude_in, open_excluded
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.pipeline import Pipeline
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Pair
from pairsift.streams.kafka.cluster import Topic
from tests import copies
from tests.pipelines import replayed, shards, sifted
from tests.support import apply, compacted, encoded, photo, policy

pytestmark = pytest.mark.slow

ANY_SCORE = policy(-1.0)
FILES = {
    "a cat": copies.cropped(photo(), random.Random(0)),
    "a cup of coffee": copies.resized(photo("coffee.png"), random.Random(0)),
    "an astronaut": copies.jpeg(photo("astronaut.png")),
}


@pytest.fixture
def benchmark(tmp_path):
    """A folder with a cat, and beside it a file with the coffee. Neither has a caption."""
    (tmp_path / "benchmark/cats").mkdir(parents=True)
    (tmp_path / "benchmark/cats/1.png").write_bytes(encoded(photo()))
    (tmp_path / "coffee.png").write_bytes(encoded(photo("coffee.png")))
    return tmp_path / "benchmark"


def test_exclusions_add_up_on_a_stream_and_a_replay_undoes_them(broker, measurer, benchmark, tmp_path):
    topic_set = sifted(broker, ANY_SCORE, measurer.stream(Pair(file, text) for text, file in FILES.items()), tmp_path)
    choice = ModelChoice("clip-b32", None)

    def exclude(path):
        return exclude_in(Pipeline(topic_set), open_excluded([path], ReadOptions()), choice, Control())

    def excluded():
        replayed(topic_set, tmp_path)
        return {v.text for v in compacted(topic_set.cluster, Topic.STATE).values() if v.reason == "excluded"}

    assert (exclude(benchmark), exclude(benchmark), excluded()) == (2, None, {"a cat"})
    assert (exclude(tmp_path / "coffee.png"), excluded()) == (3, {"a cat", "a cup of coffee"})
    (benchmark / "broken.jpg").write_bytes(b"not found")
    with pytest.raises(PairsiftError, match="1 of the 2 images to exclude cannot be read"):
        exclude(benchmark)
    apply(topic_set, ANY_SCORE)
    assert not excluded()


def test_score_and_run_exclude_and_a_run_can_be_given_more(broker, benchmark, tmp_path):
    pairs = [pairsift.Pair(file, text) for text, file in FILES.items()]
    (tmp_path / "policy.toml").write_text(ANY_SCORE.toml)
    with pairsift.Sifter("clip-b32", tmp_path / "policy.toml") as sifter:
        assert [v.reason for v in sifter.score(pairs, exclude=benchmark)] == ["excluded", "in_band", "in_band"]
        for exclude, kept in ((benchmark, list(FILES)[1:]), ([tmp_path / "coffee.png"], ["an astronaut"])):
            sifter.run(pairs, tmp_path / "out", exclude=exclude, recaption=False, bootstrap_servers=broker)
            assert sorted(text for text, _ in shards(tmp_path / "out").values()) == kept
