"""Starts a long-running worker: its stages, its statistics and its metrics server."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from pairsift import settings as s
from pairsift.jobs.captioning import CaptionChoice
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.pipeline import open_pipeline
from pairsift.jobs.stream_calibration import StreamCalibration
from pairsift.jobs.wiring import cluster_of, model_choice
from pairsift.models.storage.store import ImageStore
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.rule_sets import DEFAULT_RULES, RuleSet, with_rules
from pairsift.setting_sources import SettingError
from pairsift.streams.kafka.cluster import Role
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.monitoring.health import STALLED_AFTER_S, DelayedStop, Health, Heartbeat
from pairsift.streams.monitoring.lag import watch_lag
from pairsift.streams.monitoring.server import serving
from pairsift.streams.runtime.loop import LoopSettings, Stage
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy, adopt
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.calibration_mark import CalibrationProgress
from pairsift.streams.state.live_policy import LivePolicy

log = logging.getLogger(__name__)

MODEL_ROLES = frozenset({Role.SCORE, Role.RECAPTION})  # These read images and score them.


@contextmanager
def open_worker(
    roles: Sequence[Role],
    *,
    scoring: s.ModelSettings,
    store: s.StoreSettings,
    captions: s.CaptionSettings,
    work: s.WorkerSettings,
    run: Path | None,
    kafka: s.TopicSettings,
    stop: threading.Event,
) -> Iterator[Callable[[], None]]:
    """Loads the models of all roles, and yields a function that joins their groups and works until `stop` is set.

    Loading does not look at `stop`, so a caller should leave Ctrl-C alone until it calls that function.
    """
    if work.until_idle and Role.STATS in roles:
        raise SettingError(
            work.where("until_idle"), "stats keeps its figures only while it runs, so it cannot end when idle."
        )
    choice = model_choice(scoring)
    captioning = CaptionChoice(captions, scoring.device) if Role.RECAPTION in roles else None
    if Role.ROUTE in roles and not work.dedup_elsewhere:
        roles = [*roles, Role.DEDUP]
    health = Health({role: Heartbeat() for role in roles}, stop, work.stuck_after, STALLED_AFTER_S + work.batch_wait)
    grace = {role: DelayedStop(stop, work.grace, heartbeat) for role, heartbeat in health.loops.items()}
    stores = {role: ImageStore(store.allow_images, grace[role]) for role in MODEL_ROLES & {*roles}}
    with ExitStack() as stack:
        pipeline = stack.enter_context(open_pipeline(run, cluster_of(kafka), create=True, partitions=kafka.partitions))
        topic_set = pipeline.topic_set
        stack.enter_context(serving(health, topic_set.cluster.prefix, work.metrics_host, work.metrics_port))
        requested = _requested_policy(topic_set, choice, {*roles}, is_model_named=scoring.is_given("model"))

        # The stages that need torch or Faust are imported only for their roles, so that a router stays small.
        stages: list[Stage] = []
        if Role.SCORE in roles:
            from pairsift.streams.stages.score import ScoreStage

            stages.append(ScoreStage(topic_set, choice.measurer(), scoring.batch_size, stores[Role.SCORE]))
        if captioning:
            from pairsift.streams.stages.recaption import RecaptionStage

            captioner = captioning.captioner(grace[Role.RECAPTION])
            progress = stack.enter_context(closing(CalibrationProgress(topic_set.cluster)))
            is_held, images = (lambda: False) if run else progress.is_provisional, stores[Role.RECAPTION]
            stages.append(RecaptionStage(topic_set, captioner, choice.measurer(), store=images, is_held=is_held))
        calibration = None
        if Role.ROUTE in roles:
            state_dir, router = pipeline.state_dir(work.state_dir), health.loops[Role.ROUTE]
            stages.append(RouteStage(topic_set, requested, state_dir))
            if not run:  # A run is calibrated on all of its pairs, by `pairsift run`.
                calibration = StreamCalibration(topic_set, state_dir, lambda: 0 in router.partitions)
                stack.callback(calibration.close)
        elif choice.named_policy or choice.rules:
            with Reader(topic_set.cluster) as reader:
                adopt(topic_set, reader, requested)  # A policy that was named must not go unused.
        if Role.DEDUP in roles:
            from pairsift.streams.stages.dedup import DedupStage

            url = work.dedup_database.get_secret_value() if work.dedup_database else None
            # A run's folder gets no index, whose thumbnails a takedown would have to erase.
            stages.append(DedupStage(topic_set, None if run else pipeline.state_dir(work.state_dir), url))
        other_loops = []
        if Role.STATS in roles:
            from pairsift.streams.stats.app import StatsWorker

            spans = s.window_spans(work.windows)
            other_loops.append(StatsWorker(topic_set.cluster, spans, stop, health.loops[Role.STATS]).run)

        def work_until_stopped() -> None:
            log.info("Ready to %s", ", ".join("keep stats" if role is Role.STATS else role for role in health.loops))
            name = pipeline.worker_name or work.worker_name
            settings = LoopSettings(name, work.batch_wait, work.skip_expired, stop, heartbeats=health.loops)
            run_stages(topic_set, stages, settings, work.until_idle, *other_loops, background=calibration)

        stack.enter_context(watch_lag(topic_set.cluster, health))
        yield work_until_stopped


def _requested_policy(
    topic_set: TopicSet, choice: ModelChoice, roles: Set[Role], *, is_model_named: bool
) -> RequestedPolicy:
    """Refuses a model that does not fit the live policy or the named one, before a preset's weights are loaded."""
    rules = choice.rules or DEFAULT_RULES
    if choice.rules and not choice.named_policy:
        _require_rules(topic_set, choice.rules)
    if not (roles & MODEL_ROLES or is_model_named):  # A router alone takes whichever model the pipeline has.
        return RequestedPolicy(choice.named_policy, rules=rules)
    with Reader(topic_set.cluster) as reader:
        LivePolicy(topic_set.cluster, reader).require(choice.fingerprint, choice.name)
    if choice.named_policy:
        choice.named_policy.require(choice.fingerprint, choice.name)
    return RequestedPolicy(choice.named_policy, choice.fingerprint, choice.name, rules=rules)


def _require_rules(topic_set: TopicSet, rules: RuleSet) -> None:
    """Refuses a rule set that the pipeline has never had. A worker's command line outlives the set that it brought."""
    with Reader(topic_set.cluster) as reader:
        files = [version.file for version in LivePolicy(topic_set.cluster, reader).versions if version.policy]
    if files and all(with_rules(file, rules).policy.rules.keys() != file.policy.rules.keys() for file in files):
        raise PairsiftError(
            f"This pipeline does not run under the rules {rules}, and a worker never replaces the live policy. Leave "
            f"out --rules, or run `pairsift policy apply --rules {rules}` first."
        )
