"""Faults of an image or of the machine, on a real broker."""

import copy
import gc
import json
import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from benchmarks import cheap, scale
from pairsift.models.image import encoder as sight
from pairsift.models.image.decoder_pool import run_in_subprocess
from pairsift.models.measure import Measurer
from pairsift.models.oom_backoff import OomBackoff
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import BATCH_BYTES, MIB
from pairsift.schemas.records import Pair
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.ops.submit import submit
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.stages.score import ScoreStage
from tests import pipelines, poison
from tests.endurance.appetite import large_pairs, small_pairs
from tests.support import B32, PAIRSIFT, compacted, drain, on, pairsift, program, records

pytestmark = pytest.mark.slow


@pytest.fixture
def narrow(cluster):
    return ensure_topics(cluster, 1)


def sift(topic_set, stage, state_dir, policy=None):
    drain(topic_set, stage, RouteStage(topic_set, RequestedPolicy(policy or cheap.band(0.2)), state_dir))
    return compacted(topic_set.cluster, Topic.STATE).values()


def test_an_image_that_kills_or_hangs_its_decoder_is_dead_and_the_partition_moves_on(narrow, tmp_path, monkeypatch):
    monkeypatch.setattr(sight, "run_in_subprocess", partial(run_in_subprocess, limit_s=0.7))
    monkeypatch.setattr(sight, "GROUP_S", 0.3)
    scorer, pairs, sound = cheap.CheapScorer(), list(small_pairs(40)), cheap.picture(0)
    scorer.preprocess = poison.Fragile.like(scorer.preprocess)
    bad = {"crash": sound + poison.CRASHES, "sleep": sound + poison.SLEEPS, "scans": poison.many_scans()}
    pairs[5:5] = [Pair(image, "poison", key) for key, image in bad.items()]
    submit(narrow.cluster, pairs)
    stage = ScoreStage(narrow, Measurer(scorer), batch_size=8)
    stage.pause_after_s = 0.3  # So the consumer also has to stand by, while it holds a later batch.
    verdicts = sift(narrow, stage, tmp_path)
    dead = {verdict.key: verdict.reason for verdict in verdicts if verdict.route == "dead"}
    assert dead == {"crash": "decoder_crashed", "sleep": "decoder_hung", "scans": "decoder_hung"}
    assert len(verdicts) == len(records(narrow.cluster, Topic.SCORED)) == 43


def failing(scorer, error, room=0):
    """No GPU fails to order, so its errors are raised here."""

    def images(pixels):
        if len(pixels) > room:
            raise error
        return towers.images(pixels)

    towers, scorer = scorer._towers, copy.copy(scorer)
    scorer._towers, scorer._image_backoff = copy.copy(towers), OomBackoff("the model", 32)
    scorer._towers.images = images
    return scorer


def test_a_cuda_error_stops_the_worker_and_want_of_memory_only_shrinks_its_batch(narrow, b32, tmp_path):
    submit(narrow.cluster, small_pairs(12))
    broken = failing(b32, torch.AcceleratorError("CUDA error: an illegal memory access was encountered"))
    with pytest.raises(PairsiftError, match="illegal memory access"):
        sift(narrow, ScoreStage(narrow, Measurer(broken)), tmp_path, B32)
    assert records(narrow.cluster, Topic.SCORED) == []

    crowded = failing(b32, torch.OutOfMemoryError("CUDA out of memory"), room=3)
    verdicts = sift(narrow, ScoreStage(narrow, Measurer(crowded)), tmp_path, B32)
    assert len(verdicts) == 12 and all(verdict.measurements for verdict in verdicts)


def test_missing_weights_stop_the_worker_before_it_takes_a_pair(narrow, tmp_path):
    submit(narrow.cluster, small_pairs(3))
    stopped = pairsift("worker", "score", "--model", tmp_path, "--until-idle", *on(narrow.cluster), status=1)
    assert "Could not load the model" in stopped.stderr and records(narrow.cluster, Topic.SCORED) == []


def test_an_export_to_a_full_disk_says_so_and_leaves_the_last_one_whole(broker, tmp_path):
    unshare = [program("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode and not os.environ.get("CI"):
        pytest.skip("needs leave to make a user namespace, in which it mounts a small disk")
    topic_set = pipelines.sifted(broker, B32, pipelines.feed(200), tmp_path)
    (disk := tmp_path / "disk").mkdir()
    script = """
        set -e; mount -t tmpfs -o size=1m disk "$0"; cd "$0"
        "$@" > /dev/null; before=$(find out -type f | sort | xargs sha256sum)
        fallocate -l $(( $(stat -f -c '%a * %S' .) - 40000 )) filler
        if "$@"; then exit 3; fi
        test "$before" = "$(find out -type f | sort | xargs sha256sum)"
        rm filler; "$@" > /dev/null; cat out/summary.json
    """
    export = [*PAIRSIFT, "export", "--out", "out", *on(topic_set.cluster)]
    own_mounts = [*unshare, "sh", "-c", script, disk]
    result = subprocess.run([*own_mounts, *export], capture_output=True, text=True)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    assert "No space left on device" in result.stderr and json.loads(result.stdout)["submitted"] == 200


def test_a_workers_memory_is_flat(narrow, tmp_path):
    measurer, pairs, blocks = Measurer(cheap.CheapScorer(), remembered=100), small_pairs(5000), []
    for count in (2500, 2500):  # The first part fills the decoys.
        submit(narrow.cluster, (next(pairs) for _ in range(count)))
        drain(narrow, ScoreStage(narrow, measurer), RouteStage(narrow, RequestedPolicy(cheap.band(0.2)), tmp_path))
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 1500  # Less than one object a pair.


def test_a_deep_backlog_of_large_images_is_taken_a_few_at_a_time(narrow, tmp_path):
    class Weighing(Measurer):
        def start(self, pairs, on_decoded, **options):
            weights.append(sum(len(pair.image) for pair in pairs))
            return super().start(pairs, on_decoded, **options)

    weights = []
    submit(narrow.cluster, large_pairs(10, cheap.picture(0).ljust(16 * MIB, b"\0")))
    drain(narrow, ScoreStage(narrow, Weighing(cheap.CheapScorer())), batch_wait_s=1)
    assert sum(weights) > 160 * MIB and max(weights) < BATCH_BYTES + 17 * MIB


def test_the_scale_benchmark_takes_its_pairs_through_every_command(broker, tmp_path):
    pipeline = scale.Pipeline(broker, 1000, tmp_path)
    assert all(pipeline.step(name).peak > 10 * MIB for name in scale.COMMANDS)
