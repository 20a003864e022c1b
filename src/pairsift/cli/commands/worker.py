"""The long-running worker, and what prepares its topics."""

import logging
import threading
from contextlib import ExitStack
from functools import partial
from typing import Annotated

import typer

from batch.block_file import read_blocks
from cli import options as o
from cli import settings as s
from cli.captioning import CaptionChoice
from cli.flags import Flags, with_settings
from cli.logs import choose_format
from cli.pipeline import Pipeline, open_pipeline
from cli.setting_sources import SettingError
from cli.takedown import record_blocks, take_down
from cli.wiring import cluster_of, model_choice, stop_on_signal
from streams.cluster import Role, Topic
from streams.identity import RECREATABLE
from streams.monitoring.health import STALLED_AFTER_S, Grace, Health, Pulse
from streams.topics import ensure_topics

log = logging.getLogger(f"pairsift.{__name__}")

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
    from streams.live_policy import LivePolicy
    from streams.reading import Reader
    from streams.router_policy import PolicyWish, adopt

    if not set(recreate or ()) <= set(RECREATABLE):
        raise typer.BadParameter(f"--recreate takes {', '.join(RECREATABLE)}. Otherwise start a new pipeline.")
    choose_format(logs.log_format)
    choice = model_choice(scoring)
    digests = read_blocks(blocks) if blocks else set()
    layout = ensure_topics(cluster_of(kafka), kafka.partitions, any_prefix=True, recreate=recreate or ())
    if digests:  # Before the policy records the new topics, which lets workers start.
        record_blocks(Pipeline(layout), digests)
    with Reader(layout.cluster) as reader:
        is_new = LivePolicy(layout.cluster, reader).file is None
        live = adopt(layout, reader, PolicyWish(choice.policy() if is_new else None, choice.fingerprint, choice.name))
    if digests:
        takedown = take_down(pipeline := Pipeline(layout), digests, pipeline.state_dir(), lambda *_: None)
        log.info("Stored pairs taken down: %d", takedown.findings.moved.total())
    if choice.named_policy and choice.named_policy.policy != live.policy:
        log.warning("%s differs from the live policy, which stays. See `pairsift policy apply`.", scoring.policy)
    log.info("%s* has %d partitions, and policy version %d", kafka.topic_prefix, layout.partitions, live.version)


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
    from cli.worker import build_stages
    from models.store import ImageStore
    from streams.loop import LoopSettings
    from streams.monitoring.lag import watching_lag
    from streams.monitoring.server import serving
    from streams.workers import run_stages

    choose_format(logs.log_format)
    if work.until_idle and Role.STATS in roles:
        raise SettingError(
            work.where("until_idle"), "stats keeps its figures only while it runs, so it cannot end when idle."
        )
    choice, stop = model_choice(scoring), threading.Event()
    captioning = CaptionChoice(captions, scoring.device) if Role.RECAPTION in roles else None
    health = Health({role: Pulse() for role in roles}, stop, work.stuck_after, STALLED_AFTER_S + work.batch_wait)
    late = {role: Grace(stop, work.grace, pulse) for role, pulse in health.loops.items()}
    stores = {role: ImageStore(store.allow_images, late[role]) for role in {Role.SCORE, Role.RECAPTION} & {*roles}}
    cluster = cluster_of(kafka)
    with ExitStack() as stack:
        pipeline = stack.enter_context(open_pipeline(run, cluster, create=True, partitions=kafka.partitions))
        layout, name = pipeline.layout, pipeline.worker_name or work.worker_name
        stack.enter_context(serving(health, layout.cluster.prefix, work.metrics_host, work.metrics_port))
        captioner = partial(captioning.captioner, late[Role.RECAPTION]) if captioning else None
        folder = pipeline.state_dir(work.state_dir)
        stages = build_stages(
            layout, choice, set(roles), scoring.is_given("model"), scoring.batch_size, folder, captioner, stores
        )
        beside = []
        if Role.STATS in roles:
            from streams.stats.app import StatsWorker

            spans = s.window_spans(work.windows)
            beside.append(StatsWorker(layout.cluster, spans, stop, health.loops[Role.STATS]).run)
        stack.enter_context(watching_lag(layout.cluster, health))
        stack.enter_context(stop_on_signal(stop))
        log.info("Ready to %s", ", ".join("keep stats" if role is Role.STATS else role for role in health.loops))
        settings = LoopSettings(name, work.batch_wait, work.skip_expired, stop, pulses=health.loops)
        run_stages(layout, stages, settings, work.until_idle, *beside)
