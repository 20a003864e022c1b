"""The Faust app. It has no tables, since Faust does not expire the windows that it restores from a changelog."""

import asyncio
import logging
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import faust
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from faust.transport.drivers import aiokafka as driver

from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.wire.codec import VERDICT
from pairsift.streams.kafka.cluster import TIMEOUT_S, Cluster, Role, Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.monitoring import metrics
from pairsift.streams.monitoring.health import Heartbeat
from pairsift.streams.runtime.consumer import SESSION_TIMEOUT_S
from pairsift.streams.state.live_policy import LivePolicy
from pairsift.streams.stats.collector import WindowCollector
from pairsift.streams.stats.credentials import credentials
from pairsift.streams.stats.windows import Windows

log = logging.getLogger(__name__)

TICK_S, EXPIRE_EVERY_S, POSITIONS_EVERY_S = 0.2, 5, 1


class _ConsumerThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    shutdown_timeout = 10  # It cannot leave its group while the brokers are down.

    def _create_worker_consumer(self, transport: Any) -> Any:
        """Reads only committed records. Faust has no setting for that, short of its own transactions."""
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer

    def close(self) -> None:
        """Faust calls this if a rebalance meets a stopping app, to cut the sockets without leaving the group.

        The partitions would then go unread until the session times out. The thread's own stop follows, and leaves.
        """
        self.consumer.stop_flow()  # Faust skips this rebalance, and would crash on a record of a new partition.

    async def seek_to_committed(self) -> Any:
        """Faust calls this after each rebalance. The sums are in memory, so committed offsets mean nothing."""
        return await self.call_thread(self._seek_to_windows)

    async def _seek_to_windows(self) -> dict[TopicPartition, int]:
        consumer, windows = self._ensure_consumer(), self.app.windows
        assigned, now = list(consumer.assignment()), time.time()
        since = dict.fromkeys(assigned, max(int((now - windows.span_s) * 1000), 0))
        async with asyncio.timeout(TIMEOUT_S):  # At its own, later timeout Faust stops reading for good, in silence.
            ends, found = await consumer.end_offsets(assigned), await consumer.offsets_for_times(since)
        windows.assign({at.partition: found[at].offset if found[at] else ends[at] for at in assigned}, now)
        positions = windows.positions()
        starts = {at: positions[at.partition] for at in assigned if at in consumer.assignment()}
        for at, offset in starts.items():
            consumer.seek(at, offset)
        return starts

    async def positions(self) -> Any:
        """Returns the next offset of each assigned partition, which is past any commit markers."""

        async def ask() -> dict[int, int]:
            consumer = self._ensure_consumer()
            async with asyncio.timeout(POSITIONS_EVERY_S):  # A rebalance may be waiting for this thread.
                return {at.partition: await consumer.position(at) for at in consumer.assignment()}

        return await self.call_thread(ask)


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)


class StatsWorker:
    def __init__(
        self, cluster: Cluster, windows: Mapping[str, float], stop: threading.Event, heartbeat: Heartbeat
    ) -> None:
        self._cluster, self._stop, self._heartbeat = cluster, stop, heartbeat
        self._credentials = credentials(cluster.connection.settings)
        self._windows = Windows(windows)

    def run(self) -> None:
        with Reader(self._cluster) as reader, tempfile.TemporaryDirectory() as folder:
            live = LivePolicy(self._cluster, reader)
            collector = WindowCollector(self._windows, lambda: live.readable_policy(live.version))
            metrics.REGISTRY.register(collector)
            try:
                asyncio.run(self._serve(live, folder))
            finally:
                metrics.REGISTRY.unregister(collector)

    async def _serve(self, live: LivePolicy, folder: str) -> None:
        app, counted = self._app(folder), metrics.RECORDS.labels(Role.STATS)
        failures: list[Exception] = []

        async def count(stream: Any) -> None:
            async for event in stream.events():
                try:
                    self._count(event.message, live)
                    counted.inc()
                    self._heartbeat.beat()
                except Exception as error:  # Faust would log it, skip the record and go on with wrong sums.
                    failures.append(error)
                    self._stop.set()

        # With acks, Faust's list of them grows without end: it clears about one transaction's worth at each commit.
        app.agent(app.topic(self._cluster.name(Topic.VERDICTS), value_serializer="raw", acks=False), name="count")(
            count
        )
        starting, expired_at = asyncio.ensure_future(app.start()), time.monotonic()
        reporting = asyncio.ensure_future(self._report_positions(app))
        try:
            while not self._stop.is_set():
                if (error := app.crash_reason or (starting.done() and starting.exception())) or app.should_stop:
                    raise PairsiftError(f"The stats worker has failed: {self._cluster.connection.scrub(repr(error))}")
                self._heartbeat.has_joined |= app.tables.recovery.completed.is_set()
                if not app.rebalancing:
                    self._heartbeat.tick()
                if app.unassigned:
                    self._windows.assign({}, time.time())
                if time.monotonic() > expired_at + EXPIRE_EVERY_S:
                    expired_at = time.monotonic()
                    self._windows.expire(time.time())
                await asyncio.sleep(TICK_S)
        finally:
            reporting.cancel()
            await app.stop()
        if failures:
            raise failures[0]

    async def _report_positions(self, app: Any) -> None:
        while True:
            await asyncio.sleep(POSITIONS_EVERY_S)
            if self._heartbeat.has_joined and not app.rebalancing:
                with suppress(TimeoutError, KafkaError):  # The partitions are moving. The last figures stand.
                    positions = await app.consumer._thread.positions()
                    self._heartbeat.positions, self._heartbeat.partitions = positions, frozenset(positions)

    def _count(self, message: Any, live: LivePolicy) -> None:
        try:
            verdict = VERDICT.decode(message.value)
        except Unreadable as error:
            log.warning("%s [%d] at %d is no verdict: %s", message.topic, message.partition, message.offset, error)
            return
        if verdict.policy_version > live.version:
            live.refresh()
        policy = live.readable_policy(verdict.policy_version)
        self._windows.add(message.partition, message.offset, message.timestamp, verdict, policy)

    def _app(self, folder: str) -> Any:
        servers = [server.strip().rpartition("://")[2] for server in self._cluster.bootstrap_servers.split(",")]
        app = faust.App(
            self._cluster.name(Role.STATS),
            broker=[f"kafka://{server}" for server in servers],
            broker_credentials=self._credentials,
            broker_client_id="pairsift",
            broker_session_timeout=SESSION_TIMEOUT_S,
            broker_heartbeat_interval=1,
            broker_commit_livelock_soft_timeout=float("inf"),  # It takes a quiet feed for a stuck one.
            stream_processing_timeout=float("inf"),
            stream_recovery_delay=0,
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            datadir=folder,
            loop=asyncio.get_running_loop(),
        )
        app.windows, app.transport.Consumer = self._windows, _Consumer
        return app
