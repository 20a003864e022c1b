"""The commands for the live policy: show, list and apply."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import with_settings
from pairsift.cli.render.terminal import moment
from pairsift.jobs.pipeline import open_pipeline
from pairsift.jobs.wiring import cluster_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.diff import differences
from pairsift.schemas.policy.file import load_policy
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.identity import require_same_topics
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.ops.policy_check import why_nothing_passes
from pairsift.streams.state.live_policy import LivePolicy

app = typer.Typer(
    no_args_is_help=True, help="Show or change the live policy.\n\nExample: pairsift policy apply policy.toml"
)

HEADING = re.compile(r"\A# Version \d+, applied .*\n")  # Left in a file that was shown, edited and applied.
LISTED_CHANGES = 3


@contextmanager
def _live(run: Path | None, cluster: Cluster) -> Iterator[LivePolicy]:
    with open_pipeline(run, cluster) as pipeline, Reader(pipeline.topic_set.cluster) as reader:
        yield LivePolicy(pipeline.topic_set.cluster, reader)


@app.command()
@with_settings
def show(
    *,
    version: Annotated[int | None, typer.Option("--version", help="An earlier version.", metavar="N")] = None,
    run: o.Run = None,
    kafka: s.ClusterSettings,
) -> None:
    """Print the live policy, as a file that can be edited and applied.

    Example: pairsift policy show > policy.toml
    """
    with _live(run, cluster_of(kafka)) as live:
        shown = live.get(version)
    print(f"# Version {shown.number}, applied {moment(shown.applied_at)}.")
    print(HEADING.sub("", shown.file.toml).rstrip("\n"))


@app.command("list")
@with_settings
def list_versions(*, run: o.Run = None, kafka: s.ClusterSettings) -> None:
    """List every version, and what it changed. The last is live.

    Example: pairsift policy list
    """
    with _live(run, cluster_of(kafka)) as live:
        latest, before = live.get(), None
    for version in live.versions:
        policy = version.file.policy
        state = " (live)" if version is latest else ""
        print(
            f"Version {version.number}{state}, {moment(version.applied_at)}, for {policy.model or policy.fingerprint}"
        )
        changes: list[str] = differences(before, policy) if before else []
        more = [f"and {len(changes) - LISTED_CHANGES} more"] if len(changes) > LISTED_CHANGES else []
        for line in changes[:LISTED_CHANGES] + more:
            print(f"  {line}")
        before = policy


@app.command()
@with_settings
def apply(
    *,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="A policy file, or a shipped one's name.")
    ] = None,
    version: Annotated[
        int | None, typer.Option("--version", help="Apply an earlier version again.", metavar="N")
    ] = None,
    change_model: Annotated[
        bool, typer.Option("--change-model", help="Allow a policy for another model. The score workers then stop.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even if the policy would pass nothing.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check it, and show the difference.")] = False,
    run: o.Run = None,
    kafka: s.TopicSettings,
) -> None:
    """Publish the next version. Routers use it from their next batch; stored pairs move only with replay.

    Example: pairsift policy apply policy.toml
    """
    if (file is None) == (version is None):
        raise typer.BadParameter("name a FILE, or else a --version.")
    named = None if file is None else load_policy(file)
    may_create = bool(named) and not dry_run
    with (
        open_pipeline(run, cluster_of(kafka), create=may_create, partitions=kafka.partitions) as pipeline,
        Reader(pipeline.topic_set.cluster) as reader,
    ):
        live = LivePolicy(pipeline.topic_set.cluster, reader)
        candidate, old = named or live.get(version).file, live.policy
        if candidate.policy == old:
            print(f"No difference: version {live.version} stays live.")
            return
        new_model = old is not None and old.fingerprint != candidate.policy.fingerprint
        if old:
            print(f"Difference from version {live.version}:", *differences(old, candidate.policy), sep="\n  ")
        if doubt := why_nothing_passes(candidate.policy, pipeline.topic_set, reader):
            print(f"{candidate.name} would pass nothing: {doubt}.", flush=True)
        if dry_run:
            print("Nothing was applied.")
            return
        if new_model and not change_model:
            raise PairsiftError(
                f"{candidate.name} is for another model than the live policy, so the score workers would stop and the "
                "stored scores no longer apply. If that is meant, pass --change-model."
            )
        if doubt and not (yes or (sys.stdin.isatty() and typer.confirm("Apply it all the same?", err=True))):
            raise PairsiftError("A policy that passes nothing was not applied. If it is meant, pass --yes.")
        require_same_topics(pipeline.topic_set.cluster, pipeline.topic_set.topic_ids, reader)
        number = live.version + 1
        live.apply(candidate)
    print(f"Version {number} is live.")
    if old is None and not run:
        print(f"This starts a new pipeline: {kafka.topic_prefix}* had no policy before.")
    if new_model:
        print(f"Next: start score workers with the new model, and run `pairsift replay --rescore{o.run_flag(run)}`.")
    elif old:
        print(f"To bring stored pairs under it, run `pairsift replay{o.run_flag(run)}`.")
