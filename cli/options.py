"""The arguments, plain flags and parts of groups that several commands share. The settings are in `cli.settings`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from cli.flags import Flags
from cli.settings import ReadSettings

Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT...",
        help="JSON Lines, CSV, TSV or parquet with image and text; a WebDataset tar; a folder of these or of images.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Run = Annotated[
    Path | None, typer.Option("--run", help="Work on the --out of a run, and not on a cluster.", metavar="DIR")
]
Encoding = Annotated[ReadSettings, Flags(only=["encoding"])]


def run_flag(run: Path | None) -> str:
    """For a command that is suggested next."""
    return f" --run {shlex.quote(str(run))}" if run else ""
