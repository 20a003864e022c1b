"""Choosing a gold set, and labelling it."""

import webbrowser
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import Flags, with_settings
from pairsift.cli.render.terminal import step_bars
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.wiring import read_options

app = typer.Typer(no_args_is_help=True, help="Choose frames to label, and label them.\n\nExample: pairsift gold sample")


@app.command()
@with_settings
def sample(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, folders of them, any input of run, or its --out.")
    ],
    out: Annotated[Path, typer.Option(help="The gold set. Its map goes beside it, as .html.", metavar="FILE")],
    sampling: s.SampleSettings,
    reading: Annotated[s.ReadSettings, Flags(without=["text_column"])],
    hardware: s.DeviceSettings,
) -> None:
    """Choose varied frames to label, by clustering their CLIP embeddings.

    Example: pairsift gold sample frames/ --out gold.jsonl --size 300
    """
    from pairsift.batch.gold.features import FeatureExtractor
    from pairsift.batch.gold.sample import sample as choose
    from pairsift.jobs.feed import open_images
    from pairsift.streams.embedded.jars import cache_dir

    frames = open_images(inputs, read_options(reading))
    with step_bars("frames") as show:
        found = choose(frames, out, sampling.size, sampling.seed, FeatureExtractor(cache_dir(), hardware.device), show)
    print(f"Chose {found.chosen:,} of {found.frames:,} frames. Copies: {found.copies:,}.", end=" ")
    print(f"Unreadable: {found.unreadable:,}.")
    print(f"Clusters: {found.clusters:,}. Outliers: {found.outliers:,}, of which chosen: {found.chosen_outliers:,}.")
    print(
        f"Mean cosine to the nearest chosen frame: {found.coverage.mean:.3f} "
        f"(as many at random: {found.random_coverage.mean:.3f})."
    )
    print(f"Gold set: {out}\nMap: {found.map}")


@app.command()
@with_settings
def label(
    *,
    gold: Annotated[Path, typer.Argument(metavar="GOLD", help="A gold set.", exists=True, dir_okay=False)],
    cast_file: s.CastSettings,
    out: Annotated[
        Path | None, typer.Option(help="For the labels.", metavar="FILE", show_default="GOLD, as .labels.jsonl")
    ] = None,
    port: Annotated[int, typer.Option(help="On 127.0.0.1.", min=0, max=65535, show_default="a free one")] = 0,
    browse: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    reading: o.Encoding,
) -> None:
    """Serve a page on which to say who is in each frame. Run again, it goes on where you were.

    Example: pairsift gold label gold.jsonl --characters cast.toml --open
    """
    from pairsift.batch.gold.answers import open_answers
    from pairsift.batch.gold.label_server import redirect_file, serving
    from pairsift.models.captioning.cast import load_cast

    cast, out = load_cast(cast_file.characters), out or gold.with_suffix(".labels.jsonl")
    with open_answers(gold, out, cast.names, reading.encoding) as answers, stop_on_signal() as stop:
        with serving(answers, cast, port) as url, ExitStack() as stack:
            print(f"Open {url} and label. Each answer goes to {out} at once. Ctrl-C ends it.", flush=True)
            if browse:
                webbrowser.open(stack.enter_context(redirect_file(url, out.parent)))
            stop.wait()
        print(f"Labelled {sum(names is not None for names in answers.given()):,} of {len(answers.frames):,} frames.")
