"""The commands that work on a cluster: broker, submit and export."""

import io
import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import with_settings
from pairsift.cli.render.terminal import print_tally, progress_bar
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.pipeline import open_pipeline
from pairsift.jobs.wiring import cluster_of, image_store, read_options
from pairsift.setting_sources import Source
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.state.live_policy import LivePolicy

log = logging.getLogger(__name__)

app = typer.Typer()


@app.command()
@with_settings
def broker(settings: s.BrokerSettings) -> None:
    """Run Apache Kafka on loopback until stopped. It prints its address once it is ready.

    Example: pairsift broker --port 9092 --data kafka/
    """
    from pairsift.streams.embedded.broker import embedded_broker

    data = settings.data or user_data_path("pairsift") / "broker"
    with embedded_broker(data, settings.port) as running, stop_on_signal() as stop:
        log.info("Kafka is ready, with its topics in %s. Ctrl-C stops it.", data)
        print(running.address, flush=True)
        while not stop.wait(0.2):
            running.check()


@app.command()
@with_settings
def submit(
    *,
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[INPUT]...", help="As for run. With none, or -, JSON Lines on stdin."),
    ] = None,
    reading: s.ReadSettings,
    kafka: s.TopicSettings,
) -> None:
    """Send pairs to the topic raw.

    Example: pairsift submit crawl/00000.tar --bootstrap-servers kafka:9092
    """
    from pairsift.batch.readers.discover import open_inputs
    from pairsift.batch.readers.tables.jsonl import stream_jsonl
    from pairsift.streams.ops.submit import submit as send

    options = replace(read_options(reading), keeps_references=True)
    if inputs and inputs != [Path("-")]:
        source = open_inputs(inputs, options)
        pairs, total = source.pairs(), source.count
    elif not inputs and sys.stdin.isatty():
        raise typer.BadParameter("name an INPUT, or pipe JSON Lines in.")
    else:
        stdin = io.TextIOWrapper(sys.stdin.buffer, reading.encoding, "surrogateescape")
        pairs, total = stream_jsonl(stdin, options), None
    topic_set = ensure_topics(cluster_of(kafka), kafka.partitions)
    with progress_bar() as bar:
        sent, faults = send(topic_set.cluster, bar.track(pairs, total, description="Submitting"))
    dead = ", ".join(f"{count:,} {reason}" for reason, count in faults.most_common())
    print(f"Submitted {sent:,} pairs." + (f" Of these, some will be dead: {dead}." if dead else ""))
    with Reader(topic_set.cluster) as reader:
        if LivePolicy(topic_set.cluster, reader).file is None:
            log.warning(
                "No router has run on %s* yet. Start workers, or check --topic-prefix.", topic_set.cluster.prefix
            )


@app.command()
@with_settings
def export(
    *,
    output: s.ExportSettings,
    after: Annotated[
        Path | None,
        typer.Option(help="An earlier export to go on from: write only new pairs, and withdrawn.txt.", metavar="DIR"),
    ] = None,
    store: s.StoreSettings,
    run: o.Run = None,
    kafka: s.ClusterSettings,
) -> None:
    """Write the topics' present state as a dataset. It replaces an earlier export of the same topics.

    Example: pairsift export --out tuesday/ --after monday/ --bootstrap-servers kafka:9092
    """
    from pairsift.jobs.export import export_to

    # --run names a folder too, and as a flag it beats an `out` from a variable or the file.
    out = run if run and output.source("out") is not Source.FLAG else output.out
    if out is None:
        raise typer.BadParameter("name a folder with --out.")
    with open_pipeline(run, cluster_of(kafka)) as pipeline:
        written = export_to(pipeline, out, after, image_store(store))
    print_tally(written.tally, out)
    if written.waiting:
        print(f"Still waiting for a score worker or a router, and not counted above: {written.waiting:,} pairs.")
    if after:
        changes = written.changes
        print(f"Since {after}: {changes.added:,} pairs added, and {changes.withdrawn:,} withdrawn (withdrawn.txt).")
