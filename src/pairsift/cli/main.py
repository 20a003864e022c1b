"""The entry point: it gathers the commands, starts logging, and prints failures."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from pairsift.cli.commands import calibration as band_commands
from pairsift.cli.commands import detector as detector_commands
from pairsift.cli.commands import files as file_commands
from pairsift.cli.commands import gold as gold_commands
from pairsift.cli.commands import inspect as inspect_commands
from pairsift.cli.commands import judge as judge_command
from pairsift.cli.commands import policy as policy_commands
from pairsift.cli.commands import replay as replay_commands
from pairsift.cli.commands import stream as stream_commands
from pairsift.cli.commands import worker as worker_commands
from pairsift.cli.logs import fail, start_logging
from pairsift.jobs.failures import as_pairsift_errors
from pairsift.schemas.errors import PairsiftError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.add_typer(file_commands.app)
app.add_typer(stream_commands.app)
app.add_typer(worker_commands.app)
app.add_typer(band_commands.app)
app.add_typer(replay_commands.app)
app.add_typer(inspect_commands.app)
app.add_typer(judge_command.app)
app.add_typer(policy_commands.app, name="policy")
app.add_typer(gold_commands.app, name="gold")
app.add_typer(detector_commands.app, name="detector")


def _print_version(asked: bool) -> None:
    if asked:
        print(version("pairsift"))
        raise typer.Exit


@app.callback()
def pairsift(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """A streaming filter for crawled image-text pairs.

    A setting can also be a variable (--model as PAIRSIFT_MODEL), or a line in pairsift.toml.

    Example: pairsift demo
    """


def main() -> None:
    start_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # An ASCII locale cannot print every domain name.
    try:
        with as_pairsift_errors():
            app()
    except PairsiftError as error:
        fail(str(error))
