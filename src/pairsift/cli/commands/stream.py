"""The commands that work on a cluster and its exports: broker, submit, export and apply-increment."""

import logging
import sys
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from pairsift import settings as s
from pairsift.batch.writers.out_dir import s3_url
from pairsift.cli import options as o
from pairsift.cli.flags import with_settings
from pairsift.cli.render.terminal import print_tally, progress_bar
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.pipeline import open_pipeline
from pairsift.jobs.submit import has_policy, read_pairs, submit_pairs
from pairsift.jobs.wiring import cluster_of, export_options, image_store
from pairsift.schemas.records import Pair
from pairsift.setting_sources import Source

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
    if not inputs and sys.stdin.isatty():
        raise typer.BadParameter("name an INPUT, or pipe JSON Lines in.")
    pairs, total = read_pairs(inputs if inputs and inputs != [Path("-")] else sys.stdin.buffer, reading)
    cluster = cluster_of(kafka)
    with closing(_with_bar(pairs, total)) as counted:
        sent = submit_pairs(cluster, counted, kafka.partitions)
    dead = ", ".join(f"{count:,} {reason}" for reason, count in sent.faults.most_common())
    print(f"Submitted {sent.pairs:,} pairs." + (f" Of these, some will be dead: {dead}." if dead else ""))
    if not has_policy(cluster):
        log.warning("No router has run on %s* yet. Start workers, or check --topic-prefix.", cluster.prefix)


def _with_bar(pairs: Iterable[Pair], total: int | None) -> Generator[Pair, None, None]:
    """Starts the bar only when the first pair is taken, so that a refusal by the cluster prints no bar."""
    with progress_bar() as bar:
        yield from bar.track(pairs, total, description="Submitting")


@app.command()
@with_settings
def export(
    *,
    output: s.ExportSettings,
    after: Annotated[
        Path | None,
        typer.Option(help="An earlier export to go on from: write only new pairs, and withdrawn.txt.", metavar="DIR"),
    ] = None,
    shards: s.ShardSettings,
    format: o.ShardFormat = None,
    embeddings: o.Embeddings = None,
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
        written = export_to(pipeline, out, after, image_store(store), export_options(shards, format, embeddings))
    print_tally(written.tally, s3_url(out) or out)
    if written.waiting:
        print(f"Still waiting for a score worker or a router, and not counted above: {written.waiting:,} pairs.")
    if after:
        changes = written.changes
        since = s3_url(after) or after
        print(f"Since {since}: {changes.added:,} pairs added, and {changes.withdrawn:,} withdrawn (withdrawn.txt).")


@app.command()
@with_settings
def apply_increment(
    increment: Annotated[Path, typer.Argument(metavar="INCREMENT", help="The --out of an `export --after`.")],
    to: Annotated[Path, typer.Option(help="The trainer's copy of the export before it.", metavar="DIR")],
) -> None:
    """Bring a trainer's copy up to date. It removes the withdrawn pairs and adds the new shards, without Kafka.

    Example: pairsift apply-increment tuesday/ --to training/
    """
    from pairsift.batch.writers.apply_increment import apply_increment as apply

    if changes := apply(increment, to):
        print(f"{to} is up to date: {changes.added:,} pairs added, and {changes.withdrawn:,} withdrawn.")
    else:
        print(f"{to} already has this increment.")
