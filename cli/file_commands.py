"""The commands that work on files: demo, run and score. Imports wait until a command runs, to keep --help quick."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from cli import options as o
from cli.display import print_tally, progress_bar
from cli.wiring import ModelChoice
from models.presets import DEFAULT_MODEL

app = typer.Typer()


@app.command()
def demo(
    out: o.Out = Path("pairsift-demo"),
    model: o.Model = DEFAULT_MODEL,
    policy: o.PolicyName = None,
    no_recaption: o.NoRecaption = False,
    device: o.Device = None,
    config: o.Config = None,
) -> None:
    """Sift a small noisy crawl of scikit-image's photos.

    Example: pairsift demo --out demo/
    """
    from batch.demo import build_demo

    with tempfile.TemporaryDirectory() as folder:
        run([build_demo(Path(folder))], out, model, policy, no_recaption, device=device)


@app.command()
def run(
    inputs: o.Inputs,
    out: o.Out,
    model: o.Model = DEFAULT_MODEL,
    policy: o.PolicyName = None,
    no_recaption: o.NoRecaption = False,
    calibrate: Annotated[
        bool, o.option("--calibrate", "Once all is scored, fit the bands to this feed, and route by those.")
    ] = False,
    image_column: o.ImageColumn = None,
    text_column: o.TextColumn = None,
    encoding: o.Encoding = o.UTF8,
    device: o.Device = None,
    batch_size: o.BatchSize = None,
    bootstrap_servers: Annotated[
        str | None, o.option("--bootstrap-servers", "A Kafka cluster to use, and not the embedded broker.")
    ] = None,
    topic_prefix: Annotated[
        str | None, o.option("--topic-prefix", "Of unused topics. Default on a cluster: one made for this run.")
    ] = None,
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
    source = open_inputs(inputs, ReadOptions(image_column, text_column, encoding))
    settings = pipeline.RunSettings(bootstrap_servers, topic_prefix, batch_size, calibrate)
    print_tally(pipeline.run(source, OutDir(out), choice, settings), out)


@app.command()
def score(
    inputs: o.Inputs,
    model: o.Model = DEFAULT_MODEL,
    policy: o.PolicyName = None,
    image_column: o.ImageColumn = None,
    text_column: o.TextColumn = None,
    encoding: o.Encoding = o.UTF8,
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
    source = open_inputs(inputs, ReadOptions(image_column, text_column, encoding))
    rules = choice.policy().policy
    choice.measurer().scout(source.count, source.pairs_at)
    proposals = choice.measurer().stream(source.pairs(), batch_size)
    with progress_bar(hidden=sys.stdout.isatty()) as bar:  # It would tear the lines of results.
        for proposal in bar.track(proposals, source.count, description="Scoring"):
            sys.stdout.buffer.write(f"{verdict_line(verdict_on(proposal, rules, policy_version=0))}\n".encode())
            sys.stdout.buffer.flush()
