"""Choosing a gold set, and labelling it."""

import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from cli import options as o
from cli.display import step_bars
from cli.wiring import stop_on_signal

app = typer.Typer(no_args_is_help=True, help="Choose frames to label, and label them.\n\nExample: pairsift gold sample")


@app.command()
def sample(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, folders of them, any input of run, or its --out.")
    ],
    out: Annotated[Path, typer.Option(help="The gold set. Its map goes beside it, as .html.", metavar="FILE")],
    size: Annotated[
        int | None, o.option("--size", "Frames to choose.", min=1, max=10_000, show_default="one a cluster")
    ] = None,
    seed: o.Seed = 0,
    image_column: o.ImageColumn = None,
    encoding: o.Encoding = o.UTF8,
    device: o.Device = None,
    config: o.Config = None,
) -> None:
    """Choose varied frames to label, by clustering their CLIP embeddings.

    Example: pairsift gold sample frames/ --out gold.jsonl --size 300
    """
    from batch.gold.looks import Looker
    from batch.gold.sample import sample as choose
    from batch.inputs.rows import ReadOptions
    from cli.feed import open_images
    from streams.embedded.jars import cache_dir

    frames = open_images(inputs, ReadOptions(image_column, encoding=encoding))
    with step_bars("frames") as show:
        found = choose(frames, out, size, seed, Looker(cache_dir(), device), show)
    print(f"Chose {found.chosen:,} of {found.frames:,} frames. Copies: {found.copies:,}.", end=" ")
    print(f"Unreadable: {found.unreadable:,}.")
    print(f"Clusters: {found.clusters:,}. Outliers: {found.outliers:,}, of which chosen: {found.chosen_outliers:,}.")
    print(
        f"Mean cosine to the nearest chosen frame: {found.coverage.mean:.3f} "
        f"(as many at random: {found.random_coverage.mean:.3f})."
    )
    print(f"Gold set: {out}\nMap: {found.map}")


@app.command()
def label(
    gold: Annotated[Path, typer.Argument(metavar="GOLD", help="A gold set.", exists=True, dir_okay=False)],
    characters: o.CastFile,
    out: Annotated[
        Path | None, typer.Option(help="For the labels.", metavar="FILE", show_default="GOLD, as .labels.jsonl")
    ] = None,
    port: Annotated[int, typer.Option(help="On 127.0.0.1.", min=0, max=65535, show_default="a free one")] = 0,
    browse: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    encoding: o.Encoding = o.UTF8,
    config: o.Config = None,
) -> None:
    """Serve a page on which to say who is in each frame. Run again, it goes on where you were.

    Example: pairsift gold label gold.jsonl --characters cast.toml --open
    """
    from batch.gold.answers import open_answers
    from batch.gold.label_server import serving
    from models.captioning.cast import load_cast

    cast, out = load_cast(characters), out or gold.with_suffix(".labels.jsonl")
    with open_answers(gold, out, cast.names, encoding) as answers, stop_on_signal() as stop:
        with serving(answers, cast, port) as url:
            print(f"Open {url} and label. Each answer goes to {out} at once. Ctrl-C ends it.", flush=True)
            if browse:
                webbrowser.open(url)
            stop.wait()
        print(f"Labelled {sum(names is not None for names in answers.given()):,} of {len(answers.frames):,} frames.")
