"""The commands that work on a cluster: broker, submit and export."""

import io
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from cli import options as o
from cli.display import print_tally, progress_bar
from cli.pipeline import open_pipeline
from cli.wiring import stop_on_signal
from streams.cluster import DEFAULT_PREFIX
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
    kafka: o.Kafka = None,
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

    options = ReadOptions(image_column, text_column, encoding, keeps_references=True)
    if inputs and inputs != [Path("-")]:
        source = open_inputs(inputs, options)
        pairs, total = source.pairs(), source.count
    elif not inputs and sys.stdin.isatty():
        raise typer.BadParameter("name an INPUT, or pipe JSON Lines in.")
    else:
        pairs, total = stream_jsonl(io.TextIOWrapper(sys.stdin.buffer, encoding, "surrogateescape"), options), None
    layout = ensure_topics(o.cluster(bootstrap_servers, topic_prefix, kafka), partitions)
    with progress_bar() as bar:
        sent, faults = send(layout.cluster, bar.track(pairs, total, description="Submitting"))
    dead = ", ".join(f"{count:,} {reason}" for reason, count in faults.most_common())
    print(f"Submitted {sent:,} pairs." + (f" Of these, some will be dead: {dead}." if dead else ""))


@app.command()
def export(
    out: Annotated[
        Path | None, o.option("--out", o.OUT_HELP, metavar="DIR", show_default="the folder of --run")
    ] = None,
    after: Annotated[
        Path | None,
        typer.Option(help="An earlier export to go on from: write only new pairs, and withdrawn.txt.", metavar="DIR"),
    ] = None,
    allow_images: o.AllowImages = None,
    run: o.Run = None,
    bootstrap_servers: o.Servers = o.LOCAL_BROKER,
    topic_prefix: o.Prefix = DEFAULT_PREFIX,
    kafka: o.Kafka = None,
    config: o.Config = None,
) -> None:
    """Write the topics' present state as a dataset. It replaces an earlier export of the same topics.

    Example: pairsift export --out tuesday/ --after monday/ --bootstrap-servers kafka:9092
    """
    from cli.export import export_to

    if (out := out or run) is None:
        raise typer.BadParameter("name a folder with --out.")
    with open_pipeline(run, o.cluster(bootstrap_servers, topic_prefix, kafka)) as pipeline:
        written = export_to(pipeline, out, after, o.store(allow_images))
    print_tally(written.tally, out)
    if after:
        changes = written.changes
        print(f"Since {after}: {changes.added:,} pairs added, and {changes.withdrawn:,} withdrawn (withdrawn.txt).")
