"""The long-running worker, and what prepares its topics."""

import logging
import threading
from contextlib import ExitStack
from functools import partial
from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.batch.writers.block_file import read_blocks
from pairsift.cli import options as o
from pairsift.cli.flags import Flags, with_settings
from pairsift.cli.logs import choose_format
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.captioning import CaptionChoice
from pairsift.jobs.pipeline import Pipeline, open_pipeline
from pairsift.jobs.takedown import record_blocks, take_down
from pairsift.jobs.wiring import cluster_of, model_choice
from pairsift.setting_sources import SettingError
from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.identity import RECREATABLE
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.monitoring.health import STALLED_AFTER_S, Grace, Health, Heartbeat

log = logging.getLogger(__name__)

app = typer.Typer()

FIRST_POLICY = {"policy": "A new pipeline's policy: a file, or `classic`. Default: the model's own."}


@app.command()
@with_settings
def init(
    scoring: Annotated[s.ModelSettings, Flags(only=["model", "policy"], help=FIRST_POLICY)],
    logs: s.LogSettings,
    kafka: s.TopicSettings,
    blocks: o.BlockFile = None,
    recreate: Annotated[
        list[Topic] | None,
        typer.Option(help=f"Accept the loss of a topic, and go on: {', '.join(RECREATABLE)}.", metavar="TOPIC"),
    ] = None,
) -> None:
    """Create the topics that are missing, and the first policy. It never replaces a live policy.

    Example: pairsift init --partitions 48 --bootstrap-servers kafka:9092
    """
    from pairsift.streams.kafka.reader import Reader
    from pairsift.streams.stages.requested_policy import RequestedPolicy, adopt
    from pairsift.streams.state.live_policy import LivePolicy

    if not set(recreate or ()) <= set(RECREATABLE):
        raise typer.BadParameter(f"--recreate takes {', '.join(RECREATABLE)}. Otherwise start a new pipeline.")
    choose_format(logs.log_format)
    choice = model_choice(scoring)
    digests = read_blocks(blocks) if blocks else set()
    topic_set = ensure_topics(cluster_of(kafka), kafka.partitions, any_prefix=True, recreate=recreate or ())
    if digests:  # Before the policy records the new topics, which lets workers start.
        record_blocks(Pipeline(topic_set), digests)
    with Reader(topic_set.cluster) as reader:
        is_new = LivePolicy(topic_set.cluster, reader).file is None
        live = adopt(
            topic_set, reader, RequestedPolicy(choice.policy() if is_new else None, choice.fingerprint, choice.name)
        )
    if digests:
        takedown = take_down(pipeline := Pipeline(topic_set), digests, pipeline.state_dir(), lambda *_: None)
        log.info("Stored pairs taken down: %d", takedown.findings.moved.total())
    if choice.named_policy and choice.named_policy.policy != live.policy:
        log.warning("%s differs from the live policy, which stays. See `pairsift policy apply`.", scoring.policy)
    log.info("%s* has %d partitions, and policy version %d", kafka.topic_prefix, topic_set.partitions, live.version)


@app.command()
@with_settings
def worker(
    *,
    roles: Annotated[list[Role], typer.Argument(metavar="ROLE...", help="Any of score, route, recaption and stats.")],
    scoring: Annotated[s.ModelSettings, Flags(help=FIRST_POLICY)],
    store: s.StoreSettings,
    captions: s.CaptionSettings,
    work: s.WorkerSettings,
    logs: s.LogSettings,
    run: o.Run = None,
    kafka: s.TopicSettings,
) -> None:
    """Score, route, re-caption or keep statistics, until stopped. To scale, start more workers.

    Example: pairsift worker score route stats --bootstrap-servers kafka:9092
    """
    from pairsift.jobs.worker import build_stages
    from pairsift.models.storage.store import ImageStore
    from pairsift.streams.monitoring.lag import watching_lag
    from pairsift.streams.monitoring.server import serving
    from pairsift.streams.runtime.loop import LoopSettings
    from pairsift.streams.runtime.runner import run_stages

    choose_format(logs.log_format)
    if work.until_idle and Role.STATS in roles:
        raise SettingError(
            work.where("until_idle"), "stats keeps its figures only while it runs, so it cannot end when idle."
        )
    choice, stop = model_choice(scoring), threading.Event()
    captioning = CaptionChoice(captions, scoring.device) if Role.RECAPTION in roles else None
    health = Health({role: Heartbeat() for role in roles}, stop, work.stuck_after, STALLED_AFTER_S + work.batch_wait)
    late = {role: Grace(stop, work.grace, heartbeat) for role, heartbeat in health.loops.items()}
    stores = {role: ImageStore(store.allow_images, late[role]) for role in {Role.SCORE, Role.RECAPTION} & {*roles}}
    cluster = cluster_of(kafka)
    with ExitStack() as stack:
        pipeline = stack.enter_context(open_pipeline(run, cluster, create=True, partitions=kafka.partitions))
        topic_set, name = pipeline.topic_set, pipeline.worker_name or work.worker_name
        stack.enter_context(serving(health, topic_set.cluster.prefix, work.metrics_host, work.metrics_port))
        captioner = partial(captioning.captioner, late[Role.RECAPTION]) if captioning else None
        folder = pipeline.state_dir(work.state_dir)
        stages = build_stages(
            topic_set, choice, set(roles), scoring.is_given("model"), scoring.batch_size, folder, captioner, stores
        )
        beside = []
        if Role.STATS in roles:
            from pairsift.streams.stats.app import StatsWorker

            spans = s.window_spans(work.windows)
            beside.append(StatsWorker(topic_set.cluster, spans, stop, health.loops[Role.STATS]).run)
        stack.enter_context(watching_lag(topic_set.cluster, health))
        stack.enter_context(stop_on_signal(stop))
        log.info("Ready to %s", ", ".join("keep stats" if role is Role.STATS else role for role in health.loops))
        settings = LoopSettings(name, work.batch_wait, work.skip_expired, stop, heartbeats=health.loops)
        run_stages(topic_set, stages, settings, work.until_idle, *beside)
