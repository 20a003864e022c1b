"""The pairs that calibrate, sweep and gold sample work on: from files, from output folders, or from a cluster."""

import itertools
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pairsift.batch.calibration.calibrate import OPEN
from pairsift.batch.calibration.observations import (
    Observation,
    from_folder,
    from_proposals,
    from_verdicts,
    shard_images,
)
from pairsift.batch.gold.frames import Frame, Frames, open_frames, picture_ids
from pairsift.batch.readers.discover import Inputs, open_inputs
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.batch.writers.out_dir import VERDICTS, OutDir
from pairsift.jobs.control import Control
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.pipeline import open_run
from pairsift.jobs.score import measure_inputs
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import shipped_for
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Route
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.state.snapshot import Snapshot

Images = Iterator[tuple[str, bytes]]


@dataclass(frozen=True, slots=True)
class Feed:
    """Scored pairs, which can be read once, and a function that fetches the images of some of them by id."""

    observations: Iterable[Observation]
    rules: Policy  # The named policy, else the one that the pairs were sifted under, else the model's own.
    images: Callable[[Collection[str]], Images]


@contextmanager
def open_feed(
    source: Sequence[Path] | Inputs | Cluster,
    choice: ModelChoice,
    options: ReadOptions,
    control: Control,
    *,
    model_named: bool,
) -> Iterator[Feed]:
    """Opens a cluster's verdicts or the verdicts in output folders, or else scores the pairs as they are read.

    Unless the user named the model, stored verdicts may come from any model.
    """
    model = choice.name if model_named else None
    images: Callable[[Collection[str]], Images]
    with ExitStack() as stack:
        if isinstance(source, Cluster):
            snapshot = Snapshot(ensure_topics(source, create=False), stack.enter_context(Reader(source)))
            used, images = snapshot.policy().file, partial(_topic_images, snapshot)
            verdicts = stack.enter_context(closing(verdict for verdict in snapshot.verdicts()))
            observations = from_verdicts(verdicts, used.policy if used else None)
        elif not isinstance(source, Inputs) and (folders := _output_folders(source)):
            if len(folders) < len(source):
                raise PairsiftError(
                    f"{folders[0]} is an output folder, which cannot be mixed with pairs yet to be scored."
                )
            used, images = OutDir(folders[0]).policy(), partial(_folder_images, folders)
            observations = itertools.chain.from_iterable(map(from_folder, folders))
        else:
            inputs = source if isinstance(source, Inputs) else open_inputs(source, options)
            used, images, model = None, lambda ids: iter(()), choice.name
            observations = stack.enter_context(closing(_scored(inputs, choice, control)))

        if (first := next(observations, None)) is None:
            raise PairsiftError("There are no scored pairs to work on.")
        fingerprint = first.measurements.fingerprint
        if model and choice.fingerprint != fingerprint:
            raise PairsiftError(f"These pairs were scored by another model than {model}. Leave out --model.")
        if choice.named_policy:
            choice.named_policy.require(fingerprint, model or "the model that scored these pairs")
        shipped = None if choice.named_policy or used else shipped_for(fingerprint)
        base = choice.named_policy or (choice.prepared(used, choice.rules) if used and choice.rules else used)
        base = base or (shipped and choice.with_default_rules(shipped))
        rules = base.policy if base else Policy(fingerprint=fingerprint, model=model, default=OPEN)
        yield Feed(itertools.chain([first], observations), rules, images)


def open_images(paths: Sequence[Path], options: ReadOptions) -> Frames:
    """Opens images. An output folder gives each image that it still stores, unless that is junk or blocked."""
    folders = _output_folders(paths)
    files = open_frames([path for path in paths if path not in folders], options)
    ids = {folder: picture_ids(folder, only_accepted=not OutDir(folder).kafka.exists()) for folder in folders}

    def read() -> Iterator[Frame]:
        yield from files.read()
        for folder in folders:
            yield from (Frame(id_, data) for id_, data in _folder_images([folder], ids[folder]))

    return Frames(files.count + sum(map(len, ids.values())), read)


def _output_folders(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if (path / VERDICTS).is_file()]


def _scored(source: Inputs, choice: ModelChoice, control: Control) -> Generator[Observation, None, None]:
    if choice.named_policy:
        choice.policy()  # This refuses a policy for another model before the weights load.
    yield from from_proposals(measure_inputs(source, choice, control))


def _topic_images(snapshot: Snapshot, ids: Collection[str]) -> Images:
    for route in (Route.ACCEPT, Route.RECAPTION, Route.DROP):
        yield from snapshot.images(route, ids)


def _folder_images(folders: Sequence[Path], ids: Collection[str]) -> Images:
    """The shards have only accepted images. A run's own topics have them all."""
    for out in map(OutDir, folders):
        if out.kafka.exists() and (owner := out.owner()):
            with open_run(out, owner, None) as pipeline, Reader(pipeline.topic_set.cluster) as reader:
                yield from _topic_images(Snapshot(pipeline.topic_set, reader), ids)
        else:
            yield from shard_images(out.path, ids)
