"""The commands that check on pairs: audit and explain."""

from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import with_settings
from pairsift.cli.render.story import story
from pairsift.cli.render.terminal import step_bars
from pairsift.jobs.pipeline import open_pipeline
from pairsift.jobs.wiring import cluster_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Route
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.ops import audit as auditing
from pairsift.streams.ops.history import MAX_PAIRS, find
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.live_policy import LivePolicy

app = typer.Typer()


@app.command()
@with_settings
def audit(*, run: o.Run = None, kafka: s.ClusterSettings) -> None:
    """Check that every pair has exactly one place, or still waits. Exit status 1 if not. Workers may be running.

    Example: pairsift audit --bootstrap-servers kafka:9092
    """
    with open_pipeline(run, cluster_of(kafka)) as pipeline, step_bars() as on_progress:
        found = auditing.audit(pipeline.topic_set, lambda done, total: on_progress("Auditing", done, total))
    print(f"In raw: {found.raw_records:,} records of {found.raw_ids:,} pairs.")
    if found.raw_trimmed:
        print("Retention has removed the start of raw. Of those pairs, only the ones with a verdict were checked.")
    if found.untraced:
        print(f"Not checked, since retention has removed their ids from scored: {found.untraced:,} references.")
    print(f"Routed: {found.routes.total():,} ({', '.join(f'{route} {found.routes[route]:,}' for route in Route)}).")
    if found.expired:
        print(f"Of these, removed from dropped or dead by retention: {found.expired:,}.")
    print(
        f"Waiting for a first verdict: {found.waiting:,}. Records that workers have yet to handle: {found.backlog:,}."
    )
    for anomaly, count in found.anomalies.items():
        examples = [id_ if id_.isalnum() else repr(id_) for id_ in found.examples[anomaly]]
        print(f"Pairs {anomaly}: {count:,}", *examples, *["..."] * (count > len(examples)), sep="\n  ")
    if found.anomalies:
        raise PairsiftError(f"{found.anomalies.total():,} pairs do not have exactly one place.")
    print("Every pair has exactly one place, or is waiting.")


@app.command()
@with_settings
def explain(
    *,
    name: Annotated[str, typer.Argument(metavar="ID", help="A pair's id, the crawler's key, or an image's URI.")],
    run: o.Run = None,
    kafka: s.ClusterSettings,
) -> None:
    """Tell one pair's story: its score, its band, why it is where it is, and how it got there.

    Example: pairsift explain images/cat.jpg --run out/
    """
    with (
        open_pipeline(run, cluster_of(kafka)) as pipeline,
        Reader(pipeline.topic_set.cluster) as reader,
    ):
        histories = find(pipeline.topic_set, reader, name)
        live, blocks = LivePolicy(pipeline.topic_set.cluster, reader), BlockList(pipeline.topic_set.cluster, reader)
    if not histories:
        raise PairsiftError(f"No pair has the id or the key {name!r}.")
    print("\n\n".join("\n".join(story(history, live, blocks.digests)) for history in histories[:MAX_PAIRS]))
    if len(histories) > MAX_PAIRS:
        print(f"\nMore pairs than these {MAX_PAIRS} have this key.")
