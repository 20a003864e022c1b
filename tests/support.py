"""Builders and readers that the tests share."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.resources import files

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from PIL import Image

from pairsift.schemas.policy.file import load_policy, parse_policy
from pairsift.schemas.records import Caption, ImageFacts, Measurements, Pair, Proposal, pair_id
from pairsift.schemas.wire.codec import PROPOSAL, VERDICT
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import COMPACTED
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.live_policy import LivePolicy

B32 = load_policy("clip-b32")
IN_BAND, BELOW_BAND = 0.33, 0.1
PHOTO = ImageFacts("0" * 64, "jpg", 640, 480, sharpness=500.0, blankness=0.1)
PAIRSIFT = [sys.executable, "-P", "-m", "pairsift"]


def jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return path


def encoded(image, kind="PNG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def photo(name="chelsea.png"):
    return Image.open(files("skimage") / "data" / name).convert("RGB")


def measurements(score=IN_BAND, **changes):
    return replace(Measurements(B32.policy.fingerprint, score, "en", None, None, None, PHOTO), **changes)


def proposal(text, score=IN_BAND, revision=None, image=b"picture", **changes):
    """With made-up measurements: the router never looks at an image."""
    return Proposal(pair_id(image, text), Pair(image, text), measurements(score, **changes), revision=revision)


def caption(text="a generated caption", score=IN_BAND, **changes):
    return Caption(text, measurements(score, **changes), "a-vlm", "a-prompt")


def policy(low, high=1.0, more=""):
    toml = f'fingerprint = "{B32.policy.fingerprint}"\n{more}\n[default]\nlow = {low}\nhigh = {high}\n'
    return parse_policy(toml, "policy.toml")


def apply(topic_set, file, automatic=False):
    with Reader(topic_set.cluster) as reader:
        LivePolicy(topic_set.cluster, reader).apply(file, automatic=automatic)


def live_policy(topic_set):
    with Reader(topic_set.cluster) as reader:
        live = LivePolicy(topic_set.cluster, reader)
        return live.with_assets(live.file), live.versions


def expire(cluster, topic):
    """Removes all that the topic holds now, as a retention would."""
    admin, name = cluster.admin(), cluster.name(topic)
    if topic in COMPACTED:
        entry = ConfigEntry("cleanup.policy", "compact,delete", incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", name, incremental_configs=[entry])
        admin.incremental_alter_configs([resource])[resource].result()

    def deleted():
        with Reader(cluster) as reader:
            ends = [TopicPartition(name, partition, end) for partition, end in enumerate(reader.ends(topic))]
        return not any(answer.exception() for answer in admin.delete_records(ends).values())

    eventually(deleted)


def delete_topics(cluster, topics):
    admin, names = cluster.admin(), [cluster.name(topic) for topic in topics]
    for answer in admin.delete_topics(names).values():
        answer.result()
    eventually(lambda: not cluster.describe().topics.keys() & names)


def produce(cluster, topic, records):
    """`records` are (partition, key, value)."""
    producer, errors = cluster.plain_producer(), []
    for partition, key, value in records:
        producer.produce(
            cluster.name(topic), value, key, partition=partition, on_delivery=lambda e, _: errors.append(e)
        )
    producer.flush()
    assert not any(errors)


def propose(topic_set, proposals):
    records = [(topic_set.partition_for(p.id), p.id, PROPOSAL.encode(p)) for p in proposals]
    produce(topic_set.cluster, Topic.SCORED, records)


def drain(topic_set, *stages, **settings):
    """Runs the stages until they have caught up."""
    loop = LoopSettings(**settings)
    watchdog = threading.Timer(150, loop.stop.set)
    watchdog.start()
    try:
        run_stages(topic_set, stages, loop, until_idle=True)
    finally:
        watchdog.cancel()
    assert not loop.stop.is_set(), "the workers never caught up"


@contextmanager
def running(topic_set, *stages):
    """Workers in the background, until the block ends."""
    settings = LoopSettings()
    with ThreadPoolExecutor() as pool:
        job = pool.submit(run_stages, topic_set, stages, settings, until_idle=False)
        try:
            yield
        finally:
            settings.stop.set()
        job.result()


def route(topic_set, state_dir, policy=B32):
    drain(topic_set, RouteStage(topic_set, RequestedPolicy(policy), state_dir))


def read_all(reader, topic):
    return [record for partition in reader.partitions(topic) for record in reader.read(topic, partition)]


def records(cluster, topic):
    with Reader(cluster) as reader:
        return read_all(reader, topic)


def compacted(cluster, topic, codec=VERDICT):
    latest = {record.key().decode(): record.value() for record in records(cluster, topic)}
    return {key: codec.decode(value) for key, value in latest.items() if value is not None}


def pairsift(*arguments, status=0, **options):
    result = subprocess.run([*PAIRSIFT, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def on(cluster):
    return ["--bootstrap-servers", cluster.bootstrap_servers, "--topic-prefix", cluster.prefix]


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"it never happened: {condition}"
        time.sleep(0.05)
    return value


def quiet(*_):
    """Takes progress, and shows none."""


def program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}: see .ci/programs")
    return path


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def started(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()
