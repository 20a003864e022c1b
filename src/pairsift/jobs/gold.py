"""Chooses the frames of a gold set, serves the page on which they are labelled, and trains a head on the labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pairsift.batch.gold.answers import Answers, open_answers
from pairsift.batch.gold.label_server import serving
from pairsift.batch.gold.labels import read_labelled
from pairsift.jobs.model_choice import LazyScorer
from pairsift.jobs.wiring import read_options
from pairsift.models.captioning.cast import load_cast
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.progress import OnProgress
from pairsift.settings import ModelSettings, ReadSettings, SampleSettings
from pairsift.streams.embedded.jars import cache_dir

if TYPE_CHECKING:
    from pairsift.batch.gold.head import HeldOut
    from pairsift.batch.gold.sample import Summary


def sample_frames(
    inputs: Sequence[Path],
    out: Path,
    sampling: SampleSettings,
    reading: ReadSettings,
    device: str | None,
    on_progress: OnProgress,
) -> "Summary":
    """Writes varied frames of `inputs` to the gold set `out`, and a map of their clusters beside it."""
    from pairsift.batch.gold.features import FeatureExtractor
    from pairsift.batch.gold.sample import sample
    from pairsift.jobs.feed import open_images

    frames = open_images(inputs, read_options(reading))
    return sample(frames, out, sampling.size, sampling.seed, FeatureExtractor(cache_dir(), device), on_progress)


@contextmanager
def open_labelling(gold: Path, out: Path, characters: Path, encoding: str, port: int) -> Iterator[tuple[str, Answers]]:
    """Serves the page while the block runs. Yields its URL and the answers, each of which goes to `out` at once."""
    cast = load_cast(characters)
    with open_answers(gold, out, cast.names, encoding) as answers, serving(answers, cast, port) as url:
        yield url, answers


def make_head(
    labels: Path, characters: Path, out: Path, scoring: ModelSettings, encoding: str, on_progress: OnProgress
) -> list["HeldOut"]:
    """Writes a linear head with an output for each name of the cast, and returns how well each does."""
    from pairsift.batch.gold.head import train_head

    if out.suffix != ".safetensors" or out.is_dir() or not out.parent.is_dir():
        raise PairsiftError(f"--out takes a name that ends in .safetensors, in a folder that exists, and not {out}.")
    names = load_cast(characters).names
    rows = read_labelled(labels, names, encoding)
    head, figures = train_head(rows, names, LazyScorer(scoring.model, scoring.device).get(), on_progress)
    head.save(out)
    return figures
