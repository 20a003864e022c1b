"""The commands that work on files. Imports wait until a command runs, to keep --help quick."""

import sys
import tempfile
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pairsift import settings as s
from pairsift.batch.writers.block_file import read_blocks
from pairsift.cli import options as o
from pairsift.cli.flags import Flags, with_settings
from pairsift.cli.render.terminal import print_recalibration, print_tally, progress_bar, step_bars
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.captioning import VLM_TIMEOUT_S, CaptionChoice
from pairsift.jobs.control import Control
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.wiring import cluster_of_run, export_options, model_choice, read_options
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import atomic_write
from pairsift.schemas.policy.file import PolicyFile

if TYPE_CHECKING:
    from pairsift.batch.readers.discover import Inputs
    from pairsift.jobs.run import RunSettings

app = typer.Typer()

RunCluster = Annotated[
    s.ClusterSettings,
    Flags(
        help={
            "bootstrap_servers": "A Kafka cluster to use, and not the embedded broker.",
            "topic_prefix": "A prefix that no topics use yet. Default on a cluster: one made for this run.",
        }
    ),
]


@app.command()
@with_settings
def demo(
    *,
    out: Annotated[Path, typer.Option(help=s.OUT_HELP, metavar="DIR")] = Path("pairsift-demo"),
    scoring: Annotated[s.ModelSettings, Flags(without=["batch_size"])],
    steps: Annotated[s.SiftSettings, Flags(only=["no_recaption"])],
    captions: Annotated[s.CaptionSettings, Flags(only=["vlm", "vlm_url", "vlm_api_key"])],
) -> None:
    """Sift a small noisy crawl of scikit-image's photos.

    Example: pairsift demo --out demo/
    """
    from pairsift.batch.demo import build_demo
    from pairsift.batch.readers.discover import open_inputs
    from pairsift.batch.readers.tables.rows import ReadOptions
    from pairsift.jobs.run import RunSettings

    choice = model_choice(scoring)
    settings = RunSettings(captioning=None if steps.no_recaption else CaptionChoice(captions, scoring.device))
    with tempfile.TemporaryDirectory() as folder:
        source = open_inputs([build_demo(Path(folder))], ReadOptions())
        _run_and_print(source, out, choice, settings)


@app.command()
@with_settings
def run(
    inputs: o.Inputs,
    output: s.OutputSettings,
    scoring: s.ModelSettings,
    steps: s.SiftSettings,
    captions: s.CaptionSettings,
    reading: s.ReadSettings,
    store: s.StoreSettings,
    kafka: RunCluster,
    shards: s.ShardSettings,
    format: o.ShardFormat = None,
    embeddings: o.Embeddings = None,
    blocks: o.BlockFile = None,
    exclude: o.Exclude = None,
) -> None:
    """Sift files into a clean dataset. If it is interrupted, the same command goes on.

    Example: pairsift run crawl/pairs.jsonl --out out/
    """
    from pairsift.batch.readers.discover import open_inputs
    from pairsift.jobs.exclude import open_excluded
    from pairsift.jobs.run import RunSettings

    choice = model_choice(scoring)
    source = open_inputs(inputs, read_options(reading, store))
    settings = RunSettings(
        cluster_of_run(kafka),
        kafka.topic_prefix if kafka.is_given("topic_prefix") else None,
        scoring.batch_size,
        steps.calibrate,
        None if steps.no_recaption else CaptionChoice(captions, scoring.device),
        read_blocks(blocks) if blocks else frozenset(),
        export_options(shards, format, embeddings),
        open_excluded(exclude or [], read_options(reading, store)),
    )
    _run_and_print(source, output.out, choice, settings)


def _run_and_print(source: "Inputs", out: Path, choice: ModelChoice, settings: "RunSettings") -> None:
    from pairsift.batch.writers.out_dir import OutDir
    from pairsift.jobs.run import run as run_job

    with step_bars() as on_progress:
        control = Control(on_progress, while_stoppable=stop_on_signal)
        tally = run_job(source, OutDir(out), choice, settings, control, partial(print_recalibration, out))
    print_tally(tally, OutDir(out).url or out)


@app.command()
@with_settings
def score(
    inputs: o.Inputs,
    scoring: s.ModelSettings,
    reading: s.ReadSettings,
    store: s.StoreSettings,
    save_policy: Annotated[
        Path | None, typer.Option(help="Write the policy that gave the verdicts here.", metavar="FILE", dir_okay=False)
    ] = None,
    exclude: o.Exclude = None,
) -> None:
    """Print a JSON verdict for each pair, without Kafka. They come in input order.

    They come when all pairs are scored, the bands fitted and the copies marked. With a --policy that has no dedup,
    they come at once.

    Example: pairsift score crawl/pairs.jsonl > verdicts.jsonl
    """
    from pairsift.batch.readers.discover import open_inputs
    from pairsift.batch.writers.verdict_rows import verdict_line
    from pairsift.jobs.exclude import excluding, open_excluded
    from pairsift.jobs.score import measure_inputs, verdicts_on

    choice = model_choice(scoring)
    source = open_inputs(inputs, read_options(reading, store))
    if save_policy and not save_policy.parent.is_dir():
        raise typer.BadParameter(f"--save-policy needs the folder {save_policy.parent}, which does not exist.")
    excluded = open_excluded(exclude or [], read_options(reading, store))
    signals, fit = choice.signals(to_fit=source.count), not choice.named_policy

    def save(policy: PolicyFile) -> None:
        if save_policy:
            with atomic_write(save_policy) as draft:
                draft.write_text(policy.text, encoding="utf-8")

    with step_bars(hidden=sys.stdout.isatty() and not fit) as on_progress:  # A bar would tear streamed lines.
        signals = excluding(signals, excluded, choice, Control(on_progress))
        proposals = measure_inputs(source, choice, Control(on_progress), scoring.batch_size)
        for verdict in verdicts_on(proposals, signals, fit=fit, on_policy=save):
            sys.stdout.buffer.write(f"{verdict_line(verdict)}\n".encode())
            sys.stdout.buffer.flush()


@app.command()
@with_settings
def caption(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files.", exists=True, dir_okay=False)],
    captions: s.CaptionSettings,
    hardware: s.DeviceSettings,
) -> None:
    """Print a JSON caption for each image, with the names that the detector finds. It is not scored.

    Example: pairsift caption frame.jpg --characters cast.toml
    """
    from pairsift.batch.writers.caption_files import caption_files
    from pairsift.batch.writers.verdict_rows import json_line

    captioner = CaptionChoice(captions, hardware.device).captioner(threading.Event(), VLM_TIMEOUT_S, every_source=True)
    failed = 0
    with progress_bar(hidden=sys.stdout.isatty()) as bar:
        for row in bar.track(caption_files(captioner, images), len(images), description="Captioning"):
            failed += row["error"] is not None
            sys.stdout.buffer.write(f"{json_line(row)}\n".encode(errors="backslashreplace"))
            sys.stdout.buffer.flush()
    if failed:
        raise PairsiftError(f"{failed:,} of {len(images):,} images got no caption. Their lines have the `error`.")
