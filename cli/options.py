"""Options that commands share. Each comes from its flag, then a PAIRSIFT_ variable, then a TOML file."""

import codecs
import logging
import os
import shlex
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cli.logs import choose_format
from models.presets import PRESETS
from streams.cluster import Cluster
from streams.connection import SERVERS, read_connection

if TYPE_CHECKING:
    from models.store import ImageStore

DEFAULT_CONFIG = Path("pairsift.toml")
LOCAL_BROKER = "127.0.0.1:9092"
UTF8 = "utf-8-sig"
REPEATABLE = ("kafka", "allow_images")
STORE_PATIENCE_S = 120  # Of a command that somebody waits for. A worker waits for ever.

_SETTINGS: set[str] = set()


def option(flag: str, help: str, *aliases: str, **settings: Any) -> Any:
    name = flag.removeprefix("--").replace("-", "_")
    _SETTINGS.add(name)
    return typer.Option(flag, *aliases, help=help, envvar=f"PAIRSIFT_{name.upper()}", show_envvar=False, **settings)


def cluster(servers: str, prefix: str, kafka: list[str] | None) -> Cluster:
    connection = read_connection(kafka or (), os.environ)
    if "debug" in connection.settings:
        logging.getLogger("librdkafka").setLevel(logging.DEBUG)
    return Cluster(
        connection.settings.get(SERVERS, servers) if servers == LOCAL_BROKER else servers, prefix, connection
    )


def store(prefixes: list[str] | None) -> "ImageStore":
    from models.store import ImageStore

    return ImageStore(prefixes or (), patience_s=STORE_PATIENCE_S)


def run_flag(run: Path | None) -> str:
    """For a command that is suggested next."""
    return f" --run {shlex.quote(str(run))}" if run else ""


def _read_config(context: typer.Context, path: Path | None) -> None:
    if path is None and not DEFAULT_CONFIG.exists():
        return
    path = path or DEFAULT_CONFIG
    try:
        table = tomllib.loads(path.read_text(encoding=UTF8))
    except (OSError, ValueError) as error:
        raise typer.BadParameter(f"cannot read {path}: {error}") from error
    settings = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for key, value in settings.items():
        if key not in _SETTINGS:
            raise typer.BadParameter(f"{path} has the unknown setting {key}. Known: {', '.join(sorted(_SETTINGS))}.")
        if isinstance(value, dict) or (isinstance(value, list) and key not in REPEATABLE):
            raise typer.BadParameter(f"{path}: {key} takes one value, written as for its flag.")
    context.default_map = {
        key: [str(one) for one in (value if isinstance(value, list) else [value])] if key in REPEATABLE else str(value)
        for key, value in settings.items()
    }


def _known_encoding(name: str) -> str:
    try:
        return UTF8 if codecs.lookup(name).name == "utf-8" else name
    except LookupError as error:
        raise typer.BadParameter(str(error)) from error


Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        help="A TOML file of defaults, named like the flags. ./pairsift.toml is read when it exists.",
        envvar="PAIRSIFT_CONFIG",
        show_envvar=False,
        callback=_read_config,
        is_eager=True,
    ),
]
Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT...",
        help="JSON Lines, CSV, TSV or parquet with image and text; a WebDataset tar; a folder of these or of images.",
    ),
]
OUT_HELP = "The folder for the shards, verdicts, summary and report."
Out = Annotated[Path, option("--out", OUT_HELP, metavar="DIR")]
MODEL_HELP = f"{', '.join(PRESETS)}, an open_clip name (ARCHITECTURE/TAG or hf-hub:ORG/REPO), or a folder."
Model = Annotated[str, option("--model", MODEL_HELP)]
PolicyName = Annotated[str | None, option("--policy", "A policy file, or `classic`. Default: the model's own.")]
Device = Annotated[str | None, option("--device", "cpu, cuda or cuda:N. Default: CUDA when there is one.")]
BatchSize = Annotated[int | None, option("--batch-size", "Pairs in a batch. Default: 32 to 128; 256 on CUDA.", min=1)]
NoRecaption = Annotated[bool, option("--no-recaption", "Leave pairs routed to recaption waiting, and load no VLM.")]
ImageColumn = Annotated[str | None, option("--image-column", "The column that has the image's path or bytes.")]
TextColumn = Annotated[str | None, option("--text-column", "The column that has the text.")]
Encoding = Annotated[str, option("--encoding", "Of text files.", callback=_known_encoding, show_default="UTF-8")]
Servers = Annotated[str, option("--bootstrap-servers", "The Kafka cluster, as HOST:PORT[,HOST:PORT...].")]
Prefix = Annotated[str, option("--topic-prefix", "What the names of the topics and groups start with.")]
Kafka = Annotated[
    list[str] | None,
    option(
        "--kafka", "A librdkafka setting, such as for TLS or SASL, or a file of them.", "-X", metavar="NAME=VALUE|FILE"
    ),
]
AllowImages = Annotated[
    list[str] | None,
    option("--allow-images", "Read images by reference under this s3:// or file:// prefix.", metavar="PREFIX"),
]
LogFormat = Annotated[Literal["text", "json"], option("--log-format", "Of stderr.", callback=choose_format)]
StateDir = Annotated[
    Path | None,
    option("--state-dir", "For a router's cache of state.", metavar="DIR", show_default="your cache folder"),
]
Seed = Annotated[int, option("--seed", "The same seed gives the same result.", min=0, max=2**32 - 1)]
CastFile = Annotated[Path, option("--characters", "The cast.", metavar="FILE")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Run = Annotated[
    Path | None, typer.Option("--run", help="Work on the --out of a run, and not on a cluster.", metavar="DIR")
]
Partitions = Annotated[
    int | None,
    option(
        "--partitions", "Of topics that do not exist yet. It bounds the workers of a role.", min=1, show_default="12"
    ),
]
