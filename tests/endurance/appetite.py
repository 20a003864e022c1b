"""The memory of `worker score route` and its decoders, as it works through a backlog."""

import io
import subprocess
import sys
import time

import numpy as np
from PIL import Image

from benchmarks import cheap
from benchmarks.memory import Meter
from pairsift.schemas.records import Pair
from pairsift.streams.kafka.admin import Admin
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.ops.submit import submit
from tests.support import apply, on, photo, started


def small_pairs(count):
    return (Pair(cheap.picture(number), cheap.caption(number)) for number in range(count))


def large_photo():
    """50 megapixels in about 12 MB."""
    pixels = np.array(photo().resize((8660, 5774)))
    pixels ^= np.random.default_rng(0).integers(0, 16, pixels.shape, np.uint8)
    Image.fromarray(pixels).save(out := io.BytesIO(), "JPEG", quality=91)
    return out.getvalue()


def large_pairs(count, image):
    return (Pair(image + b"%d" % number, cheap.caption(number)) for number in range(count))


def memory_along(cluster, pairs, state_dir):
    """How many offsets of `state` had been written, and the bytes in use then."""
    apply(ensure_topics(cluster, 4), cheap.band(0.2))
    submit(cluster, pairs)
    command = [sys.executable, "-m", "benchmarks.cheap", "worker", "score", "route", "--model", cheap.NAME]
    options = ["--until-idle", "--metrics-port", 0, "--state-dir", state_dir, *on(cluster)]
    with started([*command, *options], stderr=subprocess.DEVNULL) as worker:
        admin, meter, readings = Admin(cluster), Meter(worker.pid), []
        while worker.poll() is None:
            readings.append((sum(admin.ends(Topic.STATE)), meter.now()))
            time.sleep(0.2)
    assert worker.returncode == 0
    return readings


def by_tenth(readings):
    """The peak in each tenth of the work."""
    last = readings[-1][0] + 1
    return [max((used for done, used in readings if done * 10 // last == tenth), default=0) for tenth in range(10)]
