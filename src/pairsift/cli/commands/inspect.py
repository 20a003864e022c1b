"""The commands that check on pairs: audit and explain."""

from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import with_settings
from pairsift.cli.render.audit import print_audit
from pairsift.cli.render.story import story
from pairsift.cli.render.terminal import step_bars
from pairsift.jobs.inspect import audit_pipeline, explain_pair
from pairsift.schemas.errors import PairsiftError
from pairsift.streams.ops.history import MAX_PAIRS

app = typer.Typer()


@app.command()
@with_settings
def audit(*, run: o.Run = None, kafka: s.ClusterSettings) -> None:
    """Check that every pair has exactly one place, or still waits. Exit status 1 if not. Workers may be running.

    Example: pairsift audit --bootstrap-servers kafka:9092
    """
    with step_bars() as on_progress:
        found = audit_pipeline(run, kafka, on_progress)
    print_audit(found)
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
    found = explain_pair(name, run, kafka)
    stories = (story(history, found.policies, found.blocks) for history in found.histories[:MAX_PAIRS])
    print("\n\n".join(map("\n".join, stories)))
    if len(found.histories) > MAX_PAIRS:
        print(f"\nMore pairs than these {MAX_PAIRS} have this key.")
