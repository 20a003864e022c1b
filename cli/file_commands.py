"""The commands that work on files. Imports wait until a command runs, to keep --help quick."""

import sys
import tempfile
import threading
from pathlib import Path
from typing import Annotated

import typer

from cli import captioning as c
from cli import options as o
from cli.display import print_tally, progress_bar
from cli.wiring import ModelChoice
from models.presets import DEFAULT_MODEL
from schemas.errors import PairsiftError

app = typer.Typer()


@app.command()
def demo(
    context: typer.Context,
    out: o.Out = Path("pairsift-demo"),
    model: o.Model = DEFAULT_MODEL,
    policy: o.PolicyName = None,
    no_recaption: o.NoRecaption = False,
    vlm: c.VlmName = None,
    vlm_url: c.VlmUrl = None,
    vlm_api_key: c.VlmKey = None,
    device: o.Device = None,
    config: o.Config = None,
) -> None:
    """Sift a small noisy crawl of scikit-image's photos.

    Example: pairsift demo --out demo/
    """
    from batch.demo import build_demo

    with tempfile.TemporaryDirectory() as folder:
        run(context, [build_demo(Path(folder))], out, model, policy, no_recaption, device=device)


@app.command()
def run(
    context: typer.Context,
    inputs: o.Inputs,
    out: o.Out,
    model: o.Model = DEFAULT_MODEL,
    policy: o.PolicyName = None,
    no_recaption: o.NoRecaption = False,
    calibrate: Annotated[
        bool, o.option("--calibrate", "Once all is scored, fit the bands to this feed, and route by those.")
    ] = False,
    characters: c.Characters = None,
    adapter: c.AdapterDir = None,
    vlm: c.VlmName = None,
    vlm_url: c.VlmUrl = None,
    vlm_api_key: c.VlmKey = None,
    detector: c.DetectorName = None,
    detector_url: c.DetectorUrl = None,
    detector_api_key: c.DetectorKey = None,
    concurrency: c.Concurrency = c.CONCURRENCY,
    prompts: c.PromptDir = None,
    caption_lang: c.CaptionLang = "en",
    image_column: o.ImageColumn = None,
    text_column: o.TextColumn = None,
    encoding: o.Encoding = o.UTF8,
    allow_images: o.AllowImages = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    bootstrap_servers: Annotated[
        str | None, o.option("--bootstrap-servers", "A Kafka cluster to use, and not the embedded broker.")
    ] = None,
    topic_prefix: Annotated[
        str | None, o.option("--topic-prefix", "Of unused topics. Default on a cluster: one made for this run.")
    ] = None,
    kafka: o.Kafka = None,
    config: o.Config = None,
) -> None:
    """Sift files into a clean dataset. If it is interrupted, the same command goes on.

    Example: pairsift run crawl/pairs.jsonl --out out/
    """
    from batch.inputs.discover import open_inputs
    from batch.inputs.rows import ReadOptions
    from batch.out_dir import OutDir
    from cli import run as pipeline

    choice = ModelChoice(model, policy, device)
    read = o.store(allow_images).read if allow_images else None
    source = open_inputs(inputs, ReadOptions(image_column, text_column, encoding, read_reference=read))
    cluster = o.cluster(bootstrap_servers, "", kafka) if bootstrap_servers else None
    settings = pipeline.RunSettings(
        cluster, topic_prefix, batch_size, calibrate, None if no_recaption else c.chosen(context)
    )
    print_tally(pipeline.run(source, OutDir(out), choice, settings), out)


@app.command()
def score(
    inputs: o.Inputs,
    model: o.Model = DEFAULT_MODEL,
    policy: o.PolicyName = None,
    image_column: o.ImageColumn = None,
    text_column: o.TextColumn = None,
    encoding: o.Encoding = o.UTF8,
    allow_images: o.AllowImages = None,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    config: o.Config = None,
) -> None:
    """Print a JSON verdict for each pair, without Kafka. They come in input order.

    Example: pairsift score crawl/pairs.jsonl > verdicts.jsonl
    """
    from batch.inputs.discover import open_inputs
    from batch.inputs.rows import ReadOptions
    from batch.verdict_rows import verdict_line
    from schemas.decide import verdict_on

    choice = ModelChoice(model, policy, device)
    read = o.store(allow_images).read if allow_images else None
    source = open_inputs(inputs, ReadOptions(image_column, text_column, encoding, read_reference=read))
    rules = choice.policy().policy
    choice.measurer().scout(source.count, source.pairs_at)
    proposals = choice.measurer().stream(source.pairs(), batch_size)
    with progress_bar(hidden=sys.stdout.isatty()) as bar:  # It would tear the lines of results.
        for proposal in bar.track(proposals, source.count, description="Scoring"):
            sys.stdout.buffer.write(f"{verdict_line(verdict_on(proposal, rules, policy_version=0))}\n".encode())
            sys.stdout.buffer.flush()


@app.command()
def caption(
    context: typer.Context,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files.", exists=True, dir_okay=False)],
    characters: c.Characters = None,
    adapter: c.AdapterDir = None,
    vlm: c.VlmName = None,
    vlm_url: c.VlmUrl = None,
    vlm_api_key: c.VlmKey = None,
    detector: c.DetectorName = None,
    detector_url: c.DetectorUrl = None,
    detector_api_key: c.DetectorKey = None,
    concurrency: c.Concurrency = c.CONCURRENCY,
    prompts: c.PromptDir = None,
    caption_lang: c.CaptionLang = "en",
    device: o.Device = None,
    config: o.Config = None,
) -> None:
    """Print a JSON caption for each image, with the names that the detector finds. It is not scored.

    Example: pairsift caption frame.jpg --characters cast.toml
    """
    from batch.caption_files import caption_files
    from batch.verdict_rows import json_line

    captioner = c.chosen(context).captioner(threading.Event(), c.PATIENCE_S, every_source=True)
    failed = 0
    with progress_bar(hidden=sys.stdout.isatty()) as bar:
        for row in bar.track(caption_files(captioner, images), len(images), description="Captioning"):
            failed += row["error"] is not None
            sys.stdout.buffer.write(f"{json_line(row)}\n".encode(errors="backslashreplace"))
            sys.stdout.buffer.flush()
    if failed:
        raise PairsiftError(f"{failed:,} of {len(images):,} images got no caption. Their lines have the `error`.")
