"""The commands for a gold set, which is a set of frames to be labelled: sample, label and train."""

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
    from pairsift.jobs.gold import sample_frames

    with step_bars("frames") as on_progress:
        found = sample_frames(inputs, out, sampling, reading, hardware.device, on_progress)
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
        Path | None,
        typer.Option(help="The file to write the labels to.", metavar="FILE", show_default="GOLD, as .labels.jsonl"),
    ] = None,
    port: Annotated[
        int, typer.Option(help="The page's port on 127.0.0.1.", min=0, max=65535, show_default="a free one")
    ] = 0,
    browse: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    reading: o.Encoding,
) -> None:
    """Serve a page on which to say who is in each frame. Run again, it goes on where you were.

    Example: pairsift gold label gold.jsonl --characters cast.toml --open
    """
    from pairsift.batch.gold.label_server import redirect_file
    from pairsift.jobs.gold import open_labelling

    out = out or gold.with_suffix(".labels.jsonl")
    with ExitStack() as stack:
        url, answers = stack.enter_context(open_labelling(gold, out, cast_file.characters, reading.encoding, port))
        stop = stack.enter_context(stop_on_signal())
        print(f"Open {url} and label. Each answer goes to {out} at once. Ctrl-C ends it.", flush=True)
        if browse:
            webbrowser.open(stack.enter_context(redirect_file(url, out.parent)))
        stop.wait()
    print(f"Labelled {sum(names is not None for names in answers.given()):,} of {len(answers.frames):,} frames.")


@app.command()
@with_settings
def train(
    labels: Annotated[Path, typer.Argument(metavar="LABELS", help="From gold label.", exists=True, dir_okay=False)],
    cast_file: s.CastSettings,
    out: Annotated[Path, typer.Option(help="The head's file, ending in .safetensors.", metavar="FILE")],
    scoring: Annotated[s.ModelSettings, Flags(only=["model", "device"])],
    reading: o.Encoding,
) -> None:
    """Train a linear head on labelled pictures, which a policy's rule can then bound.

    Example: pairsift gold train gold.labels.jsonl --characters labels.toml --out head.safetensors
    """
    from pairsift.jobs.gold import make_head

    with step_bars("frames") as on_progress:
        figures = make_head(labels, cast_file.characters, out, scoring, reading.encoding, on_progress)
    print("On held-out pictures, at a bound of 0.5:")
    for one in figures:
        auc = "" if one.auc is None else f", AUC {one.auc:.3f}"
        print(
            f"  {one.label}: found {one.found} of {one.positives},",
            f"and {one.false_alarms} of {one.negatives} others{auc}",
        )
    print(f"Head: {out}")
