"""The commands that move stored pairs: replay and block."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.batch.writers.block_file import format_blocks, read_blocks
from pairsift.cli import options as o
from pairsift.cli.flags import with_settings
from pairsift.cli.render.replay import print_moves, print_replay
from pairsift.cli.render.takedown import print_takedown
from pairsift.cli.render.terminal import step_bars
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.complaint import Complaint
from pairsift.jobs.control import Control
from pairsift.jobs.replay import preview_replay, replay_pairs
from pairsift.jobs.takedown import block_pairs, list_blocks
from pairsift.jobs.wiring import cluster_of
from pairsift.schemas.words import UNDETERMINED, language_code
from pairsift.streams.ops.history import ID
from pairsift.streams.replay.plan import Selection
from pairsift.streams.replay.run import Request

app = typer.Typer()

AGE_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _parse_time(text: str | None, flag: str) -> int | None:
    """Turns a date, or an age such as `36h`, into milliseconds since the epoch."""
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([mhdw])", text.strip()):
            time = datetime.now(UTC) - timedelta(**{AGE_UNITS[ago[2]]: float(ago[1])})
        else:
            time = datetime.fromisoformat(text.strip().upper().removesuffix(" UTC"))
    except (ValueError, OverflowError) as error:
        raise typer.BadParameter(f"{flag} takes a time such as 2026-05-01, 2026-05-01T14:00+02:00 or 36h.") from error
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


def _selection(since: str | None, until: str | None, langs: list[str], sources: list[str]) -> Selection:
    start, end = _parse_time(since, "--since"), _parse_time(until, "--until")
    if start is not None and end is not None and start >= end:
        raise typer.BadParameter("--since must be earlier than --until.")
    tags = [tag.strip().lower() for listed in langs for tag in listed.split(",")]
    codes = {tag if tag == UNDETERMINED else language_code(tag) or "" for tag in tags}
    if not all(codes):
        raise typer.BadParameter("--lang takes language codes, such as en,zh.")
    return Selection(start, end, codes, set(sources))


@app.command()
@with_settings
def replay(
    *,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would move.")] = False,
    list_moves: Annotated[
        bool, typer.Option("--list", help="With --dry-run: print each pair that would move, as a JSON line.")
    ] = False,
    candidate: Annotated[
        str | None, typer.Option("--policy", help="With --dry-run: try this, and not the live policy.", metavar="FILE")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(help="Only pairs that first came then or later: ISO 8601, UTC unless it says, or 90m, 36h, 7d."),
    ] = None,
    until: Annotated[str | None, typer.Option(help="Only pairs that first came before then.")] = None,
    lang: Annotated[list[str] | None, typer.Option(help="Only these languages, as crawled: en,zh.")] = None,
    source: Annotated[list[str] | None, typer.Option(help="Only this source. It can be repeated.")] = None,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="Score again the pairs with another model's scores, or no embeddings.")
    ] = False,
    retry_dead: Annotated[bool, typer.Option("--retry-dead", help="Send dead pairs to the score workers.")] = False,
    work: s.ReplaySettings,
    hardware: s.DeviceSettings,
    run: o.Run = None,
    kafka: s.ClusterSettings,
) -> None:
    """Bring stored pairs under the live policy, with no model. If it is killed, run it again.

    Example: pairsift replay --dry-run --policy stricter.toml
    """
    if candidate and not dry_run:
        raise typer.BadParameter("--policy goes with --dry-run. To make it live, run `pairsift policy apply` first.")
    if list_moves and not dry_run:
        raise typer.BadParameter("--list goes with --dry-run.")
    selection = _selection(since, until, lang or [], source or [])
    request = Request(selection, rescore, retry_dead, work.processes, list_moves)
    with step_bars() as on_progress:
        if dry_run:
            result, is_waiting = preview_replay(request, candidate, run, kafka, on_progress), False
        else:
            control = Control(on_progress, while_stoppable=stop_on_signal)
            result, is_waiting = replay_pairs(request, work, run, kafka, control, hardware.device)
    if list_moves:
        print_moves(result.findings)
    else:
        print_replay(result, candidate or f"version {result.plan.rules.version}", run, is_waiting=is_waiting)


@app.command()
@with_settings
def block(
    *,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Pairs to take down.")] = None,
    image: Annotated[
        list[str] | None,
        typer.Option(help="This image and its copies: a file, its SHA-256, or one pair's id. It can be repeated."),
    ] = None,
    url: Annotated[
        list[str] | None, typer.Option(help="The image that came from this URL, and its copies. It can be repeated.")
    ] = None,
    source: Annotated[list[str] | None, typer.Option(help="Every pair of this source. It can be repeated.")] = None,
    blocks: o.BlockFile = None,
    exact: Annotated[bool, typer.Option("--exact", help="Match images by their bytes, and leave copies.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the pairs that would be taken down.")] = False,
    only_list: Annotated[bool, typer.Option("--list", help="Only print the blocks, for --blocks.")] = False,
    scoring: o.PipelineModel,
    work: s.StateSettings,
    run: o.Run = None,
    kafka: s.ClusterSettings,
) -> None:
    """Take pairs down for good. No replay or later crawl brings them back, and it cannot be undone.

    Example: pairsift block --image complaint/photo.jpg
    """
    if wrong := [id_ for id_ in ids or [] if not ID.fullmatch(id_.strip().lower())]:
        raise typer.BadParameter(
            f"{wrong[0]!r} is not an id of 32 hex digits. `pairsift explain KEY` finds one; an image goes with "
            "--image, and a URL with --url."
        )
    if not all(name.strip() for name in (*(url or []), *(source or []))):
        raise typer.BadParameter("--url and --source cannot be empty.")
    if bool(ids or image or url or source or blocks) == only_list:
        raise typer.BadParameter("name an ID, an --image, a --url, a --source or --blocks, or else pass --list alone.")
    if only_list:
        print(format_blocks(list_blocks(run, cluster_of(kafka))), end="")
        return
    digests = {id_.strip().lower() for id_ in ids or []} | (read_blocks(blocks) if blocks else set())
    if not (digests or image or url or source):
        print(f"{blocks} is empty, so nothing was blocked.")
        return
    complaint = Complaint(digests, image or [], url or [], source or [], exact)
    with step_bars() as on_progress:
        takedown = block_pairs(complaint, scoring, work, run, kafka, on_progress, dry_run=dry_run)
    print_takedown(takedown, dry_run=dry_run)
