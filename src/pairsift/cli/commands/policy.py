"""The commands for the live policy: show, list, apply and exclude."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import with_settings
from pairsift.cli.render.terminal import moment, step_bars
from pairsift.jobs.control import Control
from pairsift.jobs.policy import open_policy_change, read_policies, read_policy
from pairsift.jobs.wiring import read_options
from pairsift.schemas.policy.assets import join_assets
from pairsift.schemas.policy.diff import differences
from pairsift.schemas.policy.rule_sets import RuleSet
from pairsift.streams.state.live_policy import Version

app = typer.Typer(
    no_args_is_help=True, help="Show or change the live policy.\n\nExample: pairsift policy apply policy.toml"
)

# `show` prints this line first, so a file that was shown, edited and applied again still has the old one.
HEADING = re.compile(r"\A# Version \d+, applied .*\n")
LISTED_CHANGES = 3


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
    shown, assets = read_policy(version, run, kafka)
    print(f"# Version {shown.number}, applied {moment(shown.applied_at)}{_origin(shown)}.")
    print(join_assets(HEADING.sub("", shown.toml), {} if sys.stdout.isatty() else assets).rstrip("\n"))
    if assets and sys.stdout.isatty():
        print("# The banks and other assets follow here only when this is written to a file.")


@app.command("list")
@with_settings
def list_versions(*, run: o.Run = None, kafka: s.ClusterSettings) -> None:
    """List every version, and what it changed. The last is live.

    Example: pairsift policy list
    """
    live = read_policies(run, kafka)
    latest, before = live.get(), None
    for version in live.versions:
        policy, state = version.policy, " (live)" if version is latest else ""
        heading = f"Version {version.number}{state}, {moment(version.applied_at)}{_origin(version)}"
        if policy is None:
            print(f"{heading}, which this release cannot read")
            before = None
            continue
        print(f"{heading}, for {policy.model or policy.fingerprint}")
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
    rules: Annotated[
        RuleSet | None, typer.Option("--rules", help="Give it this set of rules. Alone, it changes the live policy.")
    ] = None,
    automatic: Annotated[
        bool, typer.Option("--automatic", help="Keep its rules, but let pairsift fit its banks and bands to the feed.")
    ] = False,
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
    source = version if file is None else file
    if (source, rules) == (None, None) or None not in (file, version):
        raise typer.BadParameter("name a FILE, or else a --version or --rules.")
    with open_policy_change(source, run, kafka, rules=rules, create=not dry_run, automatic=automatic) as change:
        if change.is_empty:
            print(f"No difference: version {change.old_version} stays live.")
            return
        if change.old and change.old != change.candidate.policy:
            lines = differences(change.old, change.candidate.policy)
            print(f"Difference from version {change.old_version}:", *lines, sep="\n  ")
        elif change.old_version and not change.old:
            print(f"This release cannot read version {change.old_version}, so it shows no difference.")
        if change.was_automatic and not change.automatic:
            print("This ends automatic calibration. To keep it, apply the policy with --automatic.")
        if change.why_nothing_passes:
            print(f"{change.candidate.name} would pass nothing: {change.why_nothing_passes}.", flush=True)
        if dry_run:
            print("Nothing was applied.")
            return
        number = change.apply(change_model=change_model, confirm=lambda: yes or _ask("Apply it all the same?"))
    print(f"Version {number} is live.")
    if not change.old_version and not run:
        print(f"This starts a new pipeline: {kafka.topic_prefix}* had no policy before.")
    if change.changes_model and run:
        print(f"To score the pairs with the new model, run `pairsift replay --rescore{o.run_flag(run)}`.")
    elif change.changes_model:
        print("Next: start score workers with the new model, and run `pairsift replay --rescore`.")
    elif automatic:
        who = "The `pairsift run` that made the folder, given again," if run else "A router"
        print(f"{who} fits the bands to the feed, and replays the pairs.")
    elif change.old_version:
        print(f"To bring stored pairs under it, run `pairsift replay{o.run_flag(run)}`.")


@app.command()
@with_settings
def exclude(
    *,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Image files, or any input. It needs no texts.")
    ],
    scoring: o.PipelineModel,
    store: s.StoreSettings,
    run: o.Run = None,
    kafka: s.ClusterSettings,
) -> None:
    """Publish a version that keeps these pictures and their copies out. Stored pairs move only with replay.

    Example: pairsift policy exclude imagenet-val/
    """
    from pairsift.jobs.exclude import exclude_pictures, open_excluded

    source = open_excluded(inputs, read_options(s.ReadSettings(), store))
    with step_bars() as on_progress:
        number = exclude_pictures(source, scoring, run, kafka, Control(on_progress))
    print(f"Version {number} is live." if number else "The live policy excludes all these pictures already.")
    print(f"To bring stored pairs under it, run `pairsift replay{o.run_flag(run)}`.")


def _origin(version: Version) -> str:
    fitted = f", fitted from version {version.fitted_from}" if version.fitted_from else ""
    return (", automatic" if version.automatic else "") + fitted


def _ask(question: str) -> bool:
    return sys.stdin.isatty() and typer.confirm(question, err=True)
