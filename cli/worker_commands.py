"""The long-running worker, and what prepares its topics."""

import logging
import re
import threading
from contextlib import ExitStack
from functools import partial
from typing import Annotated

import typer

from cli import captioning as c
from cli import options as o
from cli.pipeline import open_pipeline
from cli.wiring import ModelChoice, stop_on_signal
from models.presets import DEFAULT_MODEL
from streams.cluster import DEFAULT_PREFIX, Role
from streams.monitoring.health import STUCK_AFTER_S, Grace, Health, Pulse
from streams.topics import ensure_topics

log = logging.getLogger(f"pairsift.{__name__}")

app = typer.Typer()

UNITS = {"s": 1, "m": 60, "h": 3600}
MAX_WINDOWS, LONGEST_WINDOW_S = 4, 24 * 3600

FirstPolicy = Annotated[
    str | None, o.option("--policy", "A new pipeline's policy: a file, or `classic`. Default: the model's own.")
]


@app.command()
def init(
    model: o.Model = DEFAULT_MODEL,
    policy: FirstPolicy = None,
    log_format: o.LogFormat = "text",
    bootstrap_servers: o.Servers = o.LOCAL_BROKER,
    topic_prefix: o.Prefix = DEFAULT_PREFIX,
    kafka: o.Kafka = None,
    partitions: o.Partitions = None,
    config: o.Config = None,
) -> None:
    """Create the topics that are missing, and the first policy. It never replaces a live policy.

    Example: pairsift init --partitions 48 --bootstrap-servers kafka:9092
    """
    from streams.live_policy import LivePolicy
    from streams.reading import Reader
    from streams.router_policy import PolicyWish, adopt

    choice = ModelChoice(model, policy)
    layout = ensure_topics(o.cluster(bootstrap_servers, topic_prefix, kafka), partitions)
    with Reader(layout.cluster) as reader:
        is_new = LivePolicy(layout.cluster, reader).file is None
        live = adopt(layout, reader, PolicyWish(choice.policy() if is_new else None, choice.fingerprint, model))
    if choice.named_policy and choice.named_policy.policy != live.policy:
        log.warning("%s differs from the live policy, which stays. See `pairsift policy apply`.", policy)
    log.info("%s* has %d partitions, and policy version %d", topic_prefix, layout.partitions, live.version)


@app.command()
def worker(
    context: typer.Context,
    roles: Annotated[list[Role], typer.Argument(metavar="ROLE...", help="Any of score, route, recaption and stats.")],
    model: Annotated[str | None, o.option("--model", o.MODEL_HELP, show_default=DEFAULT_MODEL)] = None,
    policy: FirstPolicy = None,
    until_idle: Annotated[bool, o.option("--until-idle", "End once everything waiting has been handled.")] = False,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    batch_wait: Annotated[float, o.option("--batch-wait", "Seconds to wait for a batch to fill.", min=0, max=60)] = 0.1,
    allow_images: o.AllowImages = None,
    characters: c.Characters = None,
    adapter: c.AdapterDir = None,
    vlm: c.VlmName = None,
    vlm_url: c.VlmUrl = None,
    vlm_api_key: c.VlmKey = None,
    detector: c.DetectorName = None,
    detector_url: c.DetectorUrl = None,
    detector_api_key: c.DetectorKey = None,
    concurrency: c.Concurrency = c.CONCURRENCY,
    prompts: c.PromptDir = None,
    caption_lang: c.CaptionLang = "en",
    windows: Annotated[str, o.option("--windows", "The sliding windows of stats.")] = "5m,1h",
    state_dir: o.StateDir = None,
    worker_name: Annotated[
        str | None, o.option("--worker-name", "A name of its own, under which a restarted worker takes over at once.")
    ] = None,
    skip_expired: Annotated[bool, o.option("--skip-expired", "Go on past records that retention has removed.")] = False,
    metrics_host: Annotated[str, o.option("--metrics-host", "For /metrics, /healthz and /readyz.")] = "127.0.0.1",
    metrics_port: Annotated[
        int | None, o.option("--metrics-port", "Their port.", min=0, max=65535, show_default="the first free from 9464")
    ] = None,
    stuck_after: Annotated[
        float, o.option("--stuck-after", "Seconds without progress after which /healthz fails.", min=1)
    ] = STUCK_AFTER_S,
    grace: Annotated[
        float, o.option("--grace", "Seconds that a VLM or a store gets to finish its batch after SIGTERM.", min=0)
    ] = 20,
    log_format: o.LogFormat = "text",
    run: o.Run = None,
    bootstrap_servers: o.Servers = o.LOCAL_BROKER,
    topic_prefix: o.Prefix = DEFAULT_PREFIX,
    kafka: o.Kafka = None,
    partitions: o.Partitions = None,
    config: o.Config = None,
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

    if until_idle and Role.STATS in roles:
        raise typer.BadParameter("stats keeps its figures only while it runs, so it does not take --until-idle.")
    choice, spans, stop = ModelChoice(model or DEFAULT_MODEL, policy, device), _spans(windows), threading.Event()
    captioning = c.chosen(context) if Role.RECAPTION in roles else None
    health = Health({role: Pulse() for role in roles}, stop, stuck_after)
    late = {role: Grace(stop, grace, pulse) for role, pulse in health.loops.items()}
    stores = {role: ImageStore(allow_images or (), late[role]) for role in {Role.SCORE, Role.RECAPTION} & {*roles}}
    cluster = o.cluster(bootstrap_servers, topic_prefix, kafka)
    with ExitStack() as stack:
        pipeline = stack.enter_context(open_pipeline(run, cluster, create=True, partitions=partitions))
        layout, name = pipeline.layout, pipeline.worker_name or worker_name
        stack.enter_context(serving(health, layout.cluster.prefix, metrics_host, metrics_port))
        captioner = partial(captioning.captioner, late[Role.RECAPTION]) if captioning else None
        folder = pipeline.state_dir(state_dir)
        stages = build_stages(layout, choice, set(roles), bool(model), batch_size, folder, captioner, stores)
        beside = []
        if Role.STATS in roles:
            from streams.stats.app import StatsWorker

            beside.append(StatsWorker(layout.cluster, spans, stop, health.loops[Role.STATS]).run)
        stack.enter_context(watching_lag(layout.cluster, health.broker))
        stack.enter_context(stop_on_signal(stop))
        log.info("Ready to %s", ", ".join("keep stats" if role is Role.STATS else role for role in health.loops))
        settings = LoopSettings(name, batch_wait, skip_expired, stop, pulses=health.loops)
        run_stages(layout, stages, settings, until_idle, *beside)


def _spans(windows: str) -> dict[str, float]:
    found = [re.fullmatch(r"([1-9][0-9]{0,5})([smh])", name.strip().lower()) for name in windows.split(",")]
    spans = {match[0]: float(int(match[1]) * UNITS[match[2]]) for match in found if match}
    if not all(found) or len(spans) > MAX_WINDOWS or max(spans.values()) > LONGEST_WINDOW_S:
        raise typer.BadParameter(f"--windows takes up to {MAX_WINDOWS} of 30s, 5m, 1h and the like, up to 24h.")
    return spans
