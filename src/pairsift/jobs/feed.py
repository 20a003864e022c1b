"""The pairs that calibrate, sweep and gold sample work on: from files, from output folders, or from a cluster."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.batch.writers.out_dir import VERDICTS, OutDir
from pairsift.cli.render.terminal import progress_bar
from pairsift.jobs.pipeline import open_run
from pairsift.jobs.wiring import ModelChoice
from pairsift.models.clip.presets import DEFAULT_MODEL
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
    observations: Iterable[Observation]
    rules: Policy  # The named policy, else the one that the pairs were sifted under, else the model's own.
    images: Callable[[Collection[str]], Images]


def open_feed(
    paths: Sequence[Path],
    cluster: Cluster,
    model: str | None,
    policy: str | None,
    device: str | None,
    options: ReadOptions,
) -> Feed:
    choice = ModelChoice(model or DEFAULT_MODEL, policy, device)
    finished = [path for path in paths if (path / VERDICTS).is_file()]
    images: Callable[[Collection[str]], Images]
    used = None
    if not paths:
        topic_set = ensure_topics(cluster, create=False)
        reader = Reader(cluster)
        snapshot = Snapshot(topic_set, reader)
        used = snapshot.policy().file
        observations, images = (
            from_verdicts(snapshot.verdicts(), used.policy if used else None),
            partial(_topic_images, snapshot),
        )
    elif len(finished) == len(paths):
        observations = itertools.chain.from_iterable(map(from_folder, finished))
        used, images = OutDir(finished[0]).policy(), partial(_folder_images, finished)
    elif finished:
        raise PairsiftError(f"{finished[0]} is an output folder, which cannot be mixed with pairs yet to be scored.")
    else:
        observations, images, model = _scored(paths, options, choice), lambda ids: iter(()), choice.name

    if (first := next(observations, None)) is None:
        raise PairsiftError("There are no scored pairs to work on.")
    fingerprint = first.measurements.fingerprint
    if model and choice.fingerprint != fingerprint:
        raise PairsiftError(f"These pairs were scored by another model than {model}. Leave out --model.")
    if choice.named_policy:
        choice.named_policy.require(fingerprint, model or "the model that scored these pairs")
    base = choice.named_policy or used or shipped_for(fingerprint)
    rules = base.policy if base else Policy(fingerprint=fingerprint, model=model, default=OPEN)
    return Feed(itertools.chain([first], observations), rules, images)


def open_images(paths: Sequence[Path], options: ReadOptions) -> Frames:
    """Of an output folder, each picture that is still stored and is neither junk nor blocked."""
    folders = [path for path in paths if (path / VERDICTS).is_file()]
    files = open_frames([path for path in paths if path not in folders], options)
    ids = {folder: picture_ids(folder, only_accepted=not OutDir(folder).kafka.exists()) for folder in folders}

    def read() -> Iterator[Frame]:
        yield from files.read()
        for folder in folders:
            yield from (Frame(id_, data) for id_, data in _folder_images([folder], ids[folder]))

    return Frames(files.count + sum(map(len, ids.values())), read)


def _scored(paths: Sequence[Path], options: ReadOptions, choice: ModelChoice) -> Iterator[Observation]:
    source = open_inputs(paths, options)
    if choice.named_policy:
        choice.policy()  # Refuses one for another model before the weights load.
    choice.measurer().scout(source.count, source.pairs_at)
    with progress_bar() as bar:
        yield from from_proposals(
            bar.track(choice.measurer().stream(source.pairs()), source.count, description="Scoring")
        )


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
