"""The arguments, plain flags and parts of setting groups that several commands share."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from pairsift.cli.flags import Flags
from pairsift.settings import ModelSettings, ReadSettings

Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT...",
        help="JSON Lines, JSON, CSV, TSV (also as .gz) or parquet with image and text; a WebDataset tar; a folder of "
        "these or of images; a pattern such as 'a{0..9}.tar'; or - for JSON Lines on stdin.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Run = Annotated[
    Path | None, typer.Option("--run", help="Work on the --out of a run, and not on a cluster.", metavar="DIR")
]
BlockFile = Annotated[
    Path | None,
    typer.Option("--blocks", help="Record the blocks in this file, from `block --list`.", metavar="FILE"),
]
ShardFormat = Annotated[
    Literal["webdataset", "parquet"] | None,
    typer.Option("--format", help="Write tars, or parquet files with a dataset card.", show_default="webdataset"),
]
Embeddings = Annotated[
    bool | None,
    typer.Option("--embeddings/--no-embeddings", help="Also write the exported pairs' embeddings.", show_default=False),
]
Exclude = Annotated[
    list[Path] | None,
    typer.Option("--exclude", help="Keep these pictures and their copies out. It can be repeated.", metavar="INPUT"),
]
PipelineModel = Annotated[
    ModelSettings,
    Flags(only=["model", "device"], help={"model": "The pipeline's model, if its policy does not name it."}),
]
Encoding = Annotated[ReadSettings, Flags(only=["encoding"])]


def run_flag(run: Path | None) -> str:
    """Returns the ` --run DIR` that a suggested next command needs, quoted for a shell."""
    return f" --run {shlex.quote(str(run))}" if run else ""
