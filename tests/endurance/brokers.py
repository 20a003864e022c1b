"""Kafka nodes on loopback that can be killed and started again. Each is a broker and a controller."""

import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

from pairsift.streams.embedded.broker import HOST, NO_FLUSH, READY, format_storage, java_command, properties
from tests.support import eventually, free_ports


class Brokers:
    def __init__(self, folder, count):
        ports, cluster = free_ports(2 * count), uuid.uuid4()
        self.servers = ",".join(f"{HOST}:{port}" for port in ports[:count])
        self.folders = {node: folder / f"broker{node}" for node in range(count)}
        self._processes = {}
        shared = {
            **NO_FLUSH,  # As on any cluster, the replicas keep what one node loses.
            "controller.quorum.voters": ",".join(f"{node}@{HOST}:{port}" for node, port in enumerate(ports[count:])),
            "offsets.topic.replication.factor": count,
            "offsets.topic.num.partitions": count,
            "transaction.state.log.replication.factor": count,
            "transaction.state.log.min.isr": max(count - 1, 1),
            "transaction.state.log.num.partitions": count,
            # Deaths are noticed sooner than by default, so that more of them fit into a run.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 1000,
            "group.min.session.timeout.ms": 1000,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "leader.imbalance.check.interval.seconds": 20,
        }
        for node, path in self.folders.items():
            path.mkdir()
            settings = properties(ports[node], ports[count + node], shared | {"node.id": node})
            (path / "server.properties").write_text(settings)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda path: format_storage(path, cluster), self.folders.values()))

    def __enter__(self):
        try:
            self.start(*self.folders)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill(*self._processes)

    def start(self, *nodes):
        for node in nodes:
            with (self.folders[node] / "log").open("wb") as log:
                command = [*java_command(), "kafka.Kafka", "server.properties"]
                self._processes[node] = subprocess.Popen(command, cwd=self.folders[node], stdout=log, stderr=log)
        eventually(lambda: all(READY in (self.folders[node] / "log").read_text() for node in nodes), 240)

    def kill(self, *nodes):
        for node in nodes:
            self._processes[node].kill()
        for node in nodes:
            self._processes[node].wait()
