"""The commands that work on a cluster: broker, submit, worker and export."""

import io
import logging
import sys
import threading
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from cli import captioning as c
from cli import options as o
from cli.display import print_tally, progress_bar
from cli.pipeline import open_pipeline
from cli.wiring import ModelChoice, stop_on_signal
from models.presets import DEFAULT_MODEL
from streams.cluster import DEFAULT_PREFIX, Cluster, Role
from streams.topics import ensure_topics

log = logging.getLogger(f"pairsift.{__name__}")

app = typer.Typer()


@app.command()
def broker(
    port: Annotated[int, o.option("--port", "On 127.0.0.1. 0 picks a free one.", min=0, max=65535)] = 9092,
    data: Annotated[
        Path | None, o.option("--data", "Where the topics are kept.", metavar="DIR", show_default="your data folder")
    ] = None,
    config: o.Config = None,
) -> None:
    """Run Apache Kafka on loopback until stopped. It prints its address once it is ready.

    Example: pairsift broker --port 9092 --data kafka/
    """
    from streams.embedded.broker import embedded_broker

    data = data or user_data_path("pairsift") / "broker"
    with embedded_broker(data, port) as running, stop_on_signal() as stop:
        log.info("Kafka is ready, with its topics in %s. Ctrl-C stops it.", data)
        print(running.address, flush=True)
        while not stop.wait(0.2):
            running.check()


@app.command()
def submit(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[INPUT]...", help="As for run. With none, or -, JSON Lines on stdin."),
    ] = None,
    image_column: o.ImageColumn = None,
    text_column: o.TextColumn = None,
    encoding: o.Encoding = o.UTF8,
    bootstrap_servers: o.Servers = o.LOCAL_BROKER,
    topic_prefix: o.Prefix = DEFAULT_PREFIX,
    partitions: o.Partitions = None,
    config: o.Config = None,
) -> None:
    """Send pairs to the topic raw.

    Example: pairsift submit crawl/00000.tar --bootstrap-servers kafka:9092
    """
    from batch.inputs.discover import open_inputs
    from batch.inputs.jsonl import stream_jsonl
    from batch.inputs.rows import ReadOptions
    from streams.submit import submit as send

    options = ReadOptions(image_column, text_column, encoding)
    if inputs and inputs != [Path("-")]:
        source = open_inputs(inputs, options)
        pairs, total = source.pairs(), source.count
    elif not inputs and sys.stdin.isatty():
        raise typer.BadParameter("name an INPUT, or pipe JSON Lines in.")
    else:
        pairs, total = stream_jsonl(io.TextIOWrapper(sys.stdin.buffer, encoding, "surrogateescape"), options), None
    layout = ensure_topics(Cluster(bootstrap_servers, topic_prefix), partitions)
    with progress_bar() as bar:
        sent, faults = send(layout.cluster, bar.track(pairs, total, description="Submitting"))
    dead = ", ".join(f"{count:,} {reason}" for reason, count in faults.most_common())
    print(f"Submitted {sent:,} pairs." + (f" Of these, some will be dead: {dead}." if dead else ""))


@app.command()
def worker(
    context: typer.Context,
    roles: Annotated[list[Role], typer.Argument(metavar="ROLE...", help="Any of score, route and recaption.")],
    model: Annotated[str | None, o.option("--model", o.MODEL_HELP, show_default=DEFAULT_MODEL)] = None,
    policy: Annotated[
        str | None, o.option("--policy", "A new pipeline's policy: a file, or `classic`. Default: the model's own.")
    ] = None,
    until_idle: Annotated[bool, o.option("--until-idle", "End once everything waiting has been handled.")] = False,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    batch_wait: Annotated[float, o.option("--batch-wait", "Seconds to wait for a batch to fill.", min=0, max=60)] = 0.1,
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
    state_dir: o.StateDir = None,
    worker_name: Annotated[
        str | None, o.option("--worker-name", "A name of its own, under which a restarted worker takes over at once.")
    ] = None,
    skip_expired: Annotated[bool, o.option("--skip-expired", "Go on past records that retention has removed.")] = False,
    run: o.Run = None,
    bootstrap_servers: o.Servers = o.LOCAL_BROKER,
    topic_prefix: o.Prefix = DEFAULT_PREFIX,
    partitions: o.Partitions = None,
    config: o.Config = None,
) -> None:
    """Score, route or re-caption pairs, until stopped. To scale, start more workers.

    Example: pairsift worker score route --bootstrap-servers kafka:9092
    """
    from cli.worker import build_stages
    from streams.loop import LoopSettings
    from streams.workers import run_stages

    choice = ModelChoice(model or DEFAULT_MODEL, policy, device)
    captioning = c.chosen(context) if Role.RECAPTION in roles else None
    with open_pipeline(run, bootstrap_servers, topic_prefix, create=True, partitions=partitions) as pipeline:
        layout, name = pipeline.layout, pipeline.worker_name or worker_name
        stop = threading.Event()
        captioner = partial(captioning.captioner, stop) if captioning else None
        stages = build_stages(
            layout, choice, set(roles), bool(model), batch_size, pipeline.state_dir(state_dir), captioner
        )
        with stop_on_signal(stop):
            log.info("Ready to %s", ", ".join(stage.role for stage in stages))
            run_stages(layout, stages, LoopSettings(name, batch_wait, skip_expired, stop), until_idle)


@app.command()
def export(
    out: Annotated[
        Path | None, o.option("--out", o.OUT_HELP, metavar="DIR", show_default="the folder of --run")
    ] = None,
    after: Annotated[
        Path | None,
        typer.Option(help="An earlier export to go on from: write only new pairs, and withdrawn.txt.", metavar="DIR"),
    ] = None,
    run: o.Run = None,
    bootstrap_servers: o.Servers = o.LOCAL_BROKER,
    topic_prefix: o.Prefix = DEFAULT_PREFIX,
    config: o.Config = None,
) -> None:
    """Write the topics' present state as a dataset. It replaces an earlier export of the same topics.

    Example: pairsift export --out tuesday/ --after monday/ --bootstrap-servers kafka:9092
    """
    from cli.export import export_to

    if (out := out or run) is None:
        raise typer.BadParameter("name a folder with --out.")
    with open_pipeline(run, bootstrap_servers, topic_prefix) as pipeline:
        written = export_to(pipeline, out, after)
    print_tally(written.tally, out)
    if after:
        changes = written.changes
        print(f"Since {after}: {changes.added:,} pairs added, and {changes.withdrawn:,} withdrawn (withdrawn.txt).")
