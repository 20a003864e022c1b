"""The commands that start a pipeline on a cluster: init and worker."""

import threading
from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import Flags, with_settings
from pairsift.cli.logs import choose_format
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.init import init_pipeline
from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.identity import RECREATABLE

app = typer.Typer()

FIRST_POLICY_HELP = {
    "policy": "A new pipeline's policy: a file, or a shipped one. Default: fitted to the feed.",
    "rules": "A new pipeline's rules on content. Default: standard, or with --policy the file's own.",
}


@app.command()
@with_settings
def init(
    scoring: Annotated[s.ModelSettings, Flags(only=["model", "policy", "rules"], help=FIRST_POLICY_HELP)],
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
    if not set(recreate or ()) <= set(RECREATABLE):
        raise typer.BadParameter(f"--recreate takes {', '.join(RECREATABLE)}. Otherwise start a new pipeline.")
    choose_format(logs.log_format)
    init_pipeline(scoring, kafka, blocks, recreate or ())


@app.command()
@with_settings
def worker(
    *,
    roles: Annotated[
        list[Role],
        typer.Argument(
            metavar="ROLE...", help="Any of score, route, recaption, stats and dedup. route includes dedup."
        ),
    ],
    scoring: Annotated[s.ModelSettings, Flags(help=FIRST_POLICY_HELP)],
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
    from pairsift.jobs.worker import open_worker

    choose_format(logs.log_format)
    stop = threading.Event()
    loading = open_worker(
        roles, scoring=scoring, store=store, captions=captions, work=work, run=run, kafka=kafka, stop=stop
    )
    with loading as work_until_stopped, stop_on_signal(stop):
        work_until_stopped()
