"""The broker of a run, which the machine's other users must not be able to read or write."""

import re
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.embedded.broker import embedded_broker
from pairsift.streams.embedded.login import CLIENT_FILE, new_login
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.connection import SERVERS, Connection, read_connection, servers_in
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.monitoring.health import Heartbeat
from pairsift.streams.monitoring.metrics import REGISTRY
from pairsift.streams.stats.app import StatsWorker
from tests.pipelines import feed, replayed
from tests.support import apply, compacted, eventually, policy, produce, propose, records, route

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """On a folder as earlier releases left it: open to all, and written with no login."""
    data = tmp_path_factory.mktemp("kafka")
    data.chmod(0o755)
    with embedded_broker(data) as earlier:
        ensure_topics(earlier.cluster(), 2)
        produce(earlier.cluster(), Topic.RAW, [(0, None, b"kept")])
    with embedded_broker(data, private=True) as broker:
        yield broker


def processes(broker):
    watchdog = psutil.Process(broker.process.pid)
    return [watchdog, *watchdog.children(recursive=True)]


def test_the_owner_finds_the_login_in_the_folder_and_reads_the_earlier_topics(private):
    given = [str(private.log.with_name(CLIENT_FILE))]
    cluster = Cluster(servers_in(given, {}), connection=read_connection(given, {}))
    assert [record.value() for record in records(cluster, Topic.RAW)] == [b"kept"]


def test_every_port_wants_the_password(private):
    sockets = [socket for process in processes(private) for socket in process.net_connections()]
    ports = [socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN]
    assert len(ports) == 2  # The broker's and the controller's.
    wrong = Connection({**private.connection.settings, "sasl.password": "a guess"})
    for port in ports:
        with pytest.raises(PairsiftError, match="refuses the login"):
            Cluster(f"127.0.0.1:{port}", connection=wrong).describe()
    with pytest.raises(KafkaException):
        AdminClient({SERVERS: private.address}).list_topics(timeout=1)


def test_the_password_and_the_topics_are_where_only_the_owner_can_read(private):
    data, password = private.log.parent, private.connection.settings["sasl.password"]
    assert re.fullmatch("[0-9a-f]{64}", password)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (data, data / CLIENT_FILE)] == [0o700, 0o600]
    files = [path for path in data.rglob("*") if path.is_file() and not path.suffix.endswith("index")]
    assert [path.name for path in files if password.encode() in path.read_bytes()] == [CLIENT_FILE]
    assert password not in str([private, private.cluster(), *(process.cmdline() for process in processes(private))])


def test_a_password_ends_with_its_broker_and_is_never_left_in_an_open_folder(tmp_path, monkeypatch, caplog):
    with new_login(tmp_path, "127.0.0.1:1") as first:
        pass
    assert not any(tmp_path.iterdir())
    tmp_path.chmod(0o755)
    monkeypatch.setattr(Path, "chmod", lambda *_: None)  # As a file system without permissions does.
    with new_login(tmp_path, "127.0.0.1:1") as second:
        assert not any(tmp_path.iterdir()) and "cannot be closed" in caplog.text
    assert first.settings["sasl.password"] != second.settings["sasl.password"]


def test_the_router_the_processes_of_a_replay_and_the_stats_worker_log_in(private, tmp_path):
    topic_set = ensure_topics(private.cluster("roles."), 2)
    apply(topic_set, policy(0.2))
    propose(topic_set, feed(20))
    route(topic_set, tmp_path, None)
    before = compacted(topic_set.cluster, Topic.STATE)
    apply(topic_set, policy(0.4))
    replayed(topic_set, tmp_path, processes=2)
    assert compacted(topic_set.cluster, Topic.STATE) != before

    def counted():
        return REGISTRY.get_sample_value("pairsift_records_total", {"role": "stats"}) or 0

    stop, wanted = threading.Event(), counted() + len(records(topic_set.cluster, Topic.VERDICTS))
    with ThreadPoolExecutor() as pool:
        job = pool.submit(StatsWorker(topic_set.cluster, {"1h": 3600}, stop, Heartbeat()).run)
        try:
            eventually(lambda: job.done() or counted() == wanted)
        finally:
            stop.set()
        job.result()
