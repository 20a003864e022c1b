"""Keeps a stream's policy fitted to its feed, in a thread beside the router that owns partition 0.

It keeps no state of its own. If two routers do it at once, as after a rebalance, only one can claim a version, and a
second replay finds nothing to move.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pairsift.batch.calibration.calibrate import Aim
from pairsift.batch.calibration.drift import DecoysPassing, decoys_passing
from pairsift.batch.calibration.observations import Observation, from_verdicts
from pairsift.jobs.calibrate import Calibrator
from pairsift.jobs.fit_schedule import WINDOW, FeedState, count_pictures, has_drifted, target_of
from pairsift.jobs.recalibrate import FITTED_BY, describe
from pairsift.schemas.errors import PairsiftError, Stopped
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.monitoring import metrics
from pairsift.streams.ops.backlog import has_backlog
from pairsift.streams.replay.plan import Selection
from pairsift.streams.replay.run import RECORDS_PER_PROCESS, Request, replay
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.stages.route import OWN_SIGNALS
from pairsift.streams.state.calibration_mark import CalibrationProgress, Mark
from pairsift.streams.state.live_policy import LivePolicy
from pairsift.streams.state.recent import read_window

log = logging.getLogger(__name__)

RECENT = 2048  # Drift is measured on this many of the latest pairs.
POLL_S, MEASURING_POLL_S, FINISH_POLL_S = 1.0, 5.0, 0.2
CHECK_S = 60  # A busy feed is checked this often, and also whenever it has grown by half.
IDLE_S, STALLED_S = 1, 30  # The feed is idle after so long with no new verdict, without and with a backlog.
REST = 10  # An idle feed is checked again no sooner than this many times the duration of the last check.
RENEW_S = 600  # The mark is written at least this often, so that it never expires while a router runs.
RETRY_S, WARN_S, MAX_FAILURES = 30, 3600, 3


class StreamCalibration:
    """`is_in_charge` says whether this process's router owns partition 0."""

    def __init__(self, topic_set: TopicSet, state_dir: Path, is_in_charge: Callable[[], bool]) -> None:
        self._topic_set, self._state_dir, self._is_in_charge = topic_set, state_dir, is_in_charge
        self._caught_up = threading.Event()
        self._progress = CalibrationProgress(topic_set.cluster)  # Only `finish` uses it, from another thread.
        self._failures = 0

    def close(self) -> None:
        self._progress.close()

    def finish(self) -> bool:
        if self._progress.is_done():
            return True
        self._caught_up.set()
        time.sleep(FINISH_POLL_S)
        return False

    def run(self, settings: LoopSettings) -> None:
        """A failure leaves routing alone, and is retried. Only a worker that waits to end gives up."""
        retry_at = 0.0
        while not (settings.stop.is_set() or settings.done.is_set()):
            if self._is_in_charge() and (time.monotonic() >= retry_at or self._caught_up.is_set()):
                try:
                    self._work(settings)
                except Stopped:
                    return
                except Exception as error:
                    self._failed(error)
                    retry_at = time.monotonic() + RETRY_S
            settings.stop.wait(FINISH_POLL_S)

    def _work(self, settings: LoopSettings) -> None:
        def check_stop(*_: object) -> None:
            if settings.stop.is_set() or settings.done.is_set():
                raise Stopped

        cluster = self._topic_set.cluster
        with Reader(cluster) as reader, closing(CalibrationProgress(cluster)) as progress:
            watch = _Watch(self._topic_set, self._state_dir, reader, progress, check_stop)
            try:
                while self._is_in_charge():
                    is_caught_up = self._caught_up.is_set()
                    self._caught_up.clear()
                    if watch.step(is_caught_up=is_caught_up):
                        self._failures = 0
                    deadline = time.monotonic() + watch.poll_s
                    while not self._caught_up.wait(0.05) and time.monotonic() < deadline:
                        check_stop()
                    check_stop()
            finally:
                metrics.report_decoys({})  # Another router reports them from now on.

    def _failed(self, error: Exception) -> None:
        self._failures += 1
        metrics.CALIBRATION_FAILURES.inc()
        if self._failures >= MAX_FAILURES and self._caught_up.is_set():
            raise PairsiftError(
                f"Calibration has failed {self._failures} times: {error}\nEvery pair has been routed, but some by "
                "bands that do not fit the feed. Start the worker again, or apply a policy of your own."
            ) from error
        trace = None if isinstance(error, PairsiftError) else error
        log.error("Calibration failed, and will be tried again. Routing goes on. (%s)", error, exc_info=trace)


class _Watch:
    """Follows the feed for as long as this router is in charge."""

    def __init__(
        self,
        topic_set: TopicSet,
        state_dir: Path,
        reader: Reader,
        progress: CalibrationProgress,
        check_stop: Callable[..., None],
    ) -> None:
        self._topic_set, self._state_dir, self._reader = topic_set, state_dir, reader
        self._progress, self._check_stop = progress, check_stop
        self._live = LivePolicy(topic_set.cluster, reader)
        self._position, self._moved_at = 0, time.monotonic()
        self._checked_position = self._checked_version = 0
        self._was_idle = False
        self._checked_at = self._rested_at = self._warned_at = self._renewed_at = -math.inf

    @property
    def poll_s(self) -> float:
        """Each step asks for the end of every partition, and only a fit is urgent."""
        return POLL_S if self._live.is_automatic or not self._live.versions else MEASURING_POLL_S

    def step(self, *, is_caught_up: bool) -> bool:
        """Checks the feed if that is due, and returns whether it was."""
        live, ends, now = self._live, self._reader.ends(Topic.EMBEDDINGS), time.monotonic()
        live.refresh()
        if (position := sum(ends)) != self._position:
            self._position, self._moved_at = position, now
        if not (position and live.versions):
            return False
        if live.is_automatic and now > self._renewed_at + RENEW_S:
            self._progress.write(self._progress.read())
            self._renewed_at = now
        is_new = position != self._checked_position
        is_idle = is_caught_up or ((is_new or not self._was_idle) and now >= self._rested_at and self._is_idle())
        if not (
            is_idle
            or live.version != self._checked_version
            or (is_new and (now > self._checked_at + CHECK_S or position >= 1.5 * self._checked_position))
        ):
            return False
        if is_caught_up and self._progress.is_done():
            return False
        self._check(ends, is_idle=is_idle)
        self._checked_position, self._was_idle, self._checked_at = position, is_idle, time.monotonic()
        return True

    def _is_idle(self) -> bool:
        quiet_s = time.monotonic() - self._moved_at
        return quiet_s >= STALLED_S or (quiet_s >= IDLE_S and not has_backlog(self._topic_set.cluster, self._reader))

    def _check(self, ends: list[int], *, is_idle: bool) -> None:
        live, started = self._live, time.monotonic()
        window = read_window(self._reader, ends, WINDOW if live.is_automatic else 2 * RECENT)
        policy = live.get().file.policy
        verdicts = [v for v in window.verdicts if v.measurements and policy.holds_for(v.measurements)]
        seen = list(from_verdicts(verdicts, policy))
        drifted = self._measure(seen)
        self._rested_at = time.monotonic() + min(REST * (time.monotonic() - started), CHECK_S)
        self._checked_version = live.version
        if not live.is_automatic:
            self._warn(drifted)
            return
        oldest = min((verdict.arrived_at for verdict in verdicts), default=0)
        feed = FeedState(sum(ends), len(seen), count_pictures(seen), window.is_whole, oldest, is_idle, bool(drifted))
        mark = self._progress.read()
        if why := feed.why_fit(mark, live.version, has_banks=bool(policy.banks)):
            if (fitted := self._fit(seen, feed, mark, why)) is None:
                return
            mark = fitted
        if mark.replay_since is not None:
            self._replay(mark.replay_since)
            self._progress.write(mark := replace(mark, replay_since=None))
        if is_idle:
            self._progress.write(replace(mark, idle_at=feed.position))

    def _fit(self, seen: Sequence[Observation], feed: FeedState, mark: Mark, why: str) -> Mark | None:
        """Returns None if another version has been published meanwhile."""
        self._check_stop()
        live, current = self._live, self._live.get()
        # While the window has the whole feed, no earlier fit counts. Later, a language that it lacks keeps its bank.
        base = live.with_assets((live.get(current.base) if feed.is_whole else current).file)
        fitted = Calibrator(Aim()).fit(seen, base, FITTED_BY)
        is_new = fitted.file.policy != current.policy and not (fitted.too_few and current.file.policy.banks)
        # The mark is written first, so that a kill after publishing cannot lose the replay.
        self._progress.write(mark := feed.after_fit(mark, current.number, is_new=is_new))
        if is_new:
            if not live.apply_fitted(fitted.file):
                if not live.get(mark.version).fitted_from:
                    self._progress.write(replace(mark, version=0))
                return None
            log.info("Policy version %d, since %s. %s", mark.version, why, describe(fitted.file.policy))
            self._checked_version = mark.version
            self._measure(seen)
        elif fitted.too_few and not current.file.policy.banks:
            log.info("%s", describe(fitted.file.policy))
        return mark

    def _replay(self, since: int) -> None:
        # A replay would start a process for each of the node's cores, which a router's pod has no memory for.
        processes = 1 if self._position < RECORDS_PER_PROCESS else 2
        request = Request(Selection(since=since or None), processes=processes, leave_copies=True)
        findings = replay(self._topic_set, request, self._state_dir, on_progress=self._check_stop).findings
        log.info("Replayed %d pairs under the fitted policy, of which %d moved", findings.pairs, findings.moved.total())

    def _measure(self, seen: Sequence[Observation]) -> list[DecoysPassing]:
        """Reports the share of decoys that pass each band, and returns the bands that are well off their target."""
        signals = self._live.signals(OWN_SIGNALS)  # This reads each version's assets only once.
        bands = decoys_passing(seen[-RECENT:], signals.file) if signals else []
        metrics.report_decoys({passing.band: (passing.share, target_of(passing)) for passing in bands})
        return list(filter(has_drifted, bands))

    def _warn(self, drifted: Sequence[DecoysPassing]) -> None:
        if drifted and time.monotonic() > self._warned_at + WARN_S:
            self._warned_at = time.monotonic()
            log.warning(
                "The feed has drifted from the policy, which stays because an operator applied it. Decoys passing: %s. "
                "See `pairsift calibrate`, or `pairsift policy apply --automatic`.",
                ", ".join(f"{one.band} {one.share:.1%} (target {target_of(one):.1%})" for one in drifted),
            )
