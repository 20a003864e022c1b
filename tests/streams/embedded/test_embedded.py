import functools
import http.server
import socket
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.embedded import jars, maven
from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.topics import ensure_topics
from tests.support import PAIRSIFT, eventually, produce, records

pytestmark = pytest.mark.slow


def listens(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def test_it_needs_no_java_dies_with_its_parent_and_keeps_its_topics(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    data = tmp_path / "with space ä"
    with subprocess.Popen([*PAIRSIFT, "broker", "--port", "0", "--data", data], stdout=subprocess.PIPE) as parent:
        try:
            cluster = Cluster(parent.stdout.readline().decode().strip())
            ensure_topics(cluster, 1)
            produce(cluster, Topic.RAW, [(0, None, b"kept")])
            with pytest.raises(PairsiftError, match="Another broker is using"), embedded_broker(data):
                pass
        finally:
            parent.kill()
    eventually(lambda: not listens(cluster.bootstrap_servers), 20)
    with embedded_broker(data) as again:
        assert [record.value() for record in records(Cluster(again.address), Topic.RAW)] == [b"kept"]
    assert not listens(again.address)


def test_what_it_has_acknowledged_is_on_disk_also_in_topics_from_before(tmp_path):
    """A partition's recovery point is its first offset that has not been flushed. Kafka lists them in a file."""

    def recovery_points():
        lines = (tmp_path / "topics/recovery-point-offset-checkpoint").read_text().splitlines()[2:]
        return {topic: int(offset) for topic, _, offset in map(str.split, lines)}

    def commit_one(cluster):
        producer, raw = cluster.producer("crawler"), cluster.name(Topic.RAW)
        producer.begin_transaction()
        producer.produce(raw, b"in a transaction")
        with closing(cluster.consumer("group")) as consumer:
            producer.send_offsets_to_transaction([TopicPartition(raw, 0, 1)], consumer.consumer_group_metadata())
        producer.commit_transaction()

    with embedded_broker(tmp_path, settings=NO_FLUSH) as earlier:
        commit_one(ensure_topics(earlier.cluster(), 1).cluster)
    before = recovery_points()
    list_often = {"log.flush.offset.checkpoint.interval.ms": "50", "log.initial.task.delay.ms": "0"}
    with embedded_broker(tmp_path, settings=list_often) as broker:
        commit_one(broker.cluster())
        produce(broker.cluster(), Topic.RAW, [(0, None, b"alone")])
        eventually(lambda: recovery_points()["pairsift.raw"] == before["pairsift.raw"] + 3, 20)  # One is a marker.
        assert all(recovery_points()[own] > before[own] for own in ("__consumer_offsets", "__transaction_state"))


def test_it_never_gives_itself_up_for_dead_and_still_starts_after_a_crash(tmp_path):
    def session_s(broker):
        admin, node = broker.cluster().admin(), ConfigResource("broker", "1")
        return int(admin.describe_configs([node])[node].result()["broker.session.timeout.ms"].value) / 1000

    with embedded_broker(tmp_path) as first:
        assert session_s(first) > 7 * 24 * 3600
    with embedded_broker(tmp_path) as second:
        assert session_s(second) > 7 * 24 * 3600
        psutil.Process(second.process.pid).children()[0].kill()
    with embedded_broker(tmp_path) as third:
        ensure_topics(third.cluster(), 1)


def test_a_taken_port_is_named(broker, tmp_path):
    port = int(broker.split(":")[1])
    with pytest.raises(PairsiftError, match=f"Cannot listen on port {port}"), embedded_broker(tmp_path, port):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A Maven repository on loopback with the real jars, named in a settings.xml, and an empty cache."""
    root, requests = tmp_path / "repository", []
    for line, jar in zip(jars.PINS.read_text().splitlines(), jars.kafka_jars(), strict=True):
        path = root / line.split()[1]
        path.parent.mkdir(parents=True)
        path.symlink_to(jar)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.headers["Authorization"])

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (tmp_path / ".m2").mkdir()
        (tmp_path / ".m2/settings.xml").write_text(
            f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.2.0"><mirrors>
            <mirror><id>no</id><mirrorOf>*,!central</mirrorOf><url>http://127.0.0.1:{server.server_port}/no</url></mirror>
            <mirror><id>ours</id><mirrorOf>*</mirrorOf><url>http://127.0.0.1:{server.server_port}/</url></mirror>
            </mirrors><servers><server><id>ours</id><username>a</username><password>${{env.SECRET}}</password></server>
            </servers></settings>"""
        )
        monkeypatch.setattr(Path, "home", lambda: tmp_path)
        monkeypatch.delenv(maven.MIRROR_VARIABLE, raising=False)
        monkeypatch.setenv("SECRET", "b")
        monkeypatch.setenv("PAIRSIFT_CACHE_DIR", str(tmp_path / "cache"))
        yield root, requests
        server.shutdown()


def test_jars_come_once_from_the_users_mirror_and_a_damaged_one_again(mirror):
    _, requests = mirror
    paths = jars.kafka_jars()
    assert requests == ["Basic YTpi"] * len(paths)
    paths[0].write_bytes(b"damaged")
    jars.kafka_jars()
    assert len(requests) == len(paths) + 1


def test_a_jar_with_another_hash_is_refused(mirror, tmp_path):
    root, _ = mirror
    jar = next(root.rglob("kafka-clients-*.jar"))
    jar.unlink()
    jar.write_bytes(b"something else")
    with pytest.raises(PairsiftError, match="pinned SHA-256"):
        jars.kafka_jars()
    assert not (tmp_path / "cache/jars" / jar.name).exists()
