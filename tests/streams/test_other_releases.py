"""A pipeline that an older or a newer release has also worked on."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka.admin import NewTopic

import pairsift as package
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import AppliedPolicy
from pairsift.schemas.wire.codec import APPLIED_POLICY
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.identity import SEAL_HEADER, recorded_ids
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.runtime.loop import Output
from pairsift.streams.state.control_topic import WRITTEN_FOR
from pairsift.streams.state.live_policy import LivePolicy
from tests.pipelines import sifted
from tests.support import apply, compacted, delete_topics, on, pairsift, policy, produce, proposal, propose, route

NEW_KEY = APPLIED_POLICY.encode(AppliedPolicy(2, f"key_to_come = 1\n{policy(0.1).toml}"))
NEW_FIELD = b"\xc3\x01newschem" + APPLIED_POLICY.encode(AppliedPolicy(2, policy(0.1).toml))[10:] + b"\x02"

OPEN_PIPELINE = """
import sys
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.state.live_policy import LivePolicy

ensure_topics(cluster := Cluster(*sys.argv[1:]))
with Reader(cluster) as reader:
    LivePolicy(cluster, reader).seal()
"""


@pytest.mark.parametrize("record", [NEW_KEY, NEW_FIELD], ids=["key", "field"])
def test_an_unreadable_version_stops_a_router_only_while_it_is_live(topic_set, tmp_path, record):
    apply(topic_set, first := policy(0.3))
    send(topic_set.cluster, [Output(Topic.POLICY, 0, None, record, {WRITTEN_FOR: "policy"})] * 2)
    propose(topic_set, [proposal("a cat", 0.25)])
    with pytest.raises(PairsiftError, match=r"policy version 2 cannot be read.*policy apply"):
        route(topic_set, tmp_path, None)
    apply(topic_set, policy(0.2))
    route(topic_set, tmp_path, first)
    (verdict,) = compacted(topic_set.cluster, Topic.STATE).values()
    assert (verdict.policy_version, verdict.route) == (3, "accept")


def test_the_commands_show_an_unreadable_version_and_roll_back_over_it(broker, tmp_path):
    topic_set = sifted(broker, policy(0.2), [cat := proposal("a cat")], tmp_path, partitions=1)
    send(topic_set.cluster, [Output(Topic.POLICY, 0, None, NEW_KEY, {WRITTEN_FOR: "policy"})])

    def say(*arguments):
        return pairsift(*arguments, *on(topic_set.cluster)).stdout

    assert "key_to_come = 1" in say("policy", "show")
    assert "cannot read the live policy, version 2" in say("explain", cat.id)
    applied = say("policy", "apply", "--version", 1)
    assert "Version 3 is live" in applied and "new pipeline" not in applied
    assert ["cannot read" in line for line in say("policy", "list").splitlines()] == [False, True, False]


def test_an_unreadable_version_without_a_header_counts_once_another_follows_it(topic_set):
    apply(topic_set, policy(0.3))
    third, far_off = (APPLIED_POLICY.encode(AppliedPolicy(number, policy(0.2).toml)) for number in (3, 2**31 - 1))
    produce(topic_set.cluster, Topic.POLICY, [(0, None, value) for value in (NEW_KEY, far_off, third)])
    with Reader(topic_set.cluster) as reader:
        live = LivePolicy(topic_set.cluster, reader)
    assert [version.policy for version in live.versions] == [policy(0.3).policy, None, policy(0.2).policy]


def test_a_seal_that_names_an_unknown_topic_still_counts(topic_set):
    header = json.dumps({**topic_set.topic_ids, "later": "its id"})
    send(topic_set.cluster, [Output(Topic.POLICY, 0, None, NEW_KEY, {SEAL_HEADER: header})])
    with Reader(topic_set.cluster) as reader:
        assert recorded_ids(reader) == topic_set.topic_ids


def release_with_new_topic(folder, *, irreplaceable=False):
    """Copies the package, adds the topic `later` to the copy, and returns an environment that runs it."""
    copy = shutil.copytree(Path(package.__file__).parent, folder / "release/pairsift")
    additions = {"cluster.py": ('    BLOCKS = "blocks"\n', '    LATER = "later"\n')}
    if irreplaceable:
        additions["identity.py"] = ("IF_LOST = {\n", '    Topic.LATER: "its records would be missing",\n')
    for name, (anchor, line) in additions.items():
        file = copy / "streams/kafka" / name
        source = file.read_text()
        assert anchor in source
        file.write_text(source.replace(anchor, anchor + line))
    return os.environ | {"PYTHONPATH": str(copy.parent)}


def test_a_release_with_a_new_topic_exports_an_older_pipeline_even_if_it_cannot_create_it(broker, tmp_path):
    cluster = sifted(broker, policy(0.2), [proposal("a cat")], tmp_path, partitions=1).cluster
    later, rival = release_with_new_topic(tmp_path), f"{cluster.prefix[:-1]}_later"  # To Kafka, "." and "_" collide.
    admin = cluster.admin()
    admin.create_topics([NewTopic(rival, 1)])[rival].result()
    result = pairsift("export", "--out", tmp_path / "out", *on(cluster), env=later)
    assert f"Could not create the topic {cluster.name('later')}" in result.stderr
    assert list((tmp_path / "out/accepted").glob("*.tar"))
    admin.delete_topics([rival])[rival].result()
    assert "later" not in pairsift("audit", *on(cluster), env=later).stderr
    assert cluster.name("later") in cluster.describe().topics


def test_a_new_irreplaceable_topic_is_lost_only_if_the_pipeline_has_had_it(broker, tmp_path):
    cluster = sifted(broker, policy(0.2), [proposal("a cat")], tmp_path, partitions=1).cluster
    later = release_with_new_topic(tmp_path, irreplaceable=True)
    command = [sys.executable, "-P", "-c", OPEN_PIPELINE, broker, cluster.prefix]
    upgraded = subprocess.run(command, env=later, capture_output=True, text=True)
    assert upgraded.returncode == 0 and "deleted" not in upgraded.stderr
    delete_topics(cluster, ["later"])
    refused = subprocess.run(command, env=later, capture_output=True, text=True)
    assert f"has lost {cluster.name('later')}" in refused.stderr
