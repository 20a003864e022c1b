"""The pairs that calibrate, sweep and gold sample work on: from files, from output folders, or from a cluster."""

import itertools
import logging
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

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
from pairsift.jobs.model_choice import ModelChoice, open_policy
from pairsift.jobs.pipeline import open_run
from pairsift.jobs.score import measure_inputs
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.chunks import chunked
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import PolicyFile, shipped_for
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import MARGIN, Route
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.state.snapshot import Snapshot

log = logging.getLogger(__name__)

DERIVED_AT_ONCE = 64

Images = Iterator[tuple[str, bytes]]


@dataclass(frozen=True, slots=True)
class Feed:
    """Scored pairs, which can be read once, and a function that fetches the images of some of them by id."""

    observations: Iterable[Observation]
    base: PolicyFile  # The named policy, else the one that the pairs were sifted under, else the model's own.
    images: Callable[[Collection[str]], Images]

    @property
    def rules(self) -> Policy:
        return self.base.policy


@contextmanager
def open_feed(
    source: Sequence[Path] | Inputs | Cluster,
    choice: ModelChoice,
    options: ReadOptions,
    control: Control,
    *,
    model_named: bool,
    with_vectors: bool = False,
) -> Iterator[Feed]:
    """Opens a cluster's verdicts or the verdicts in output folders, or else scores the pairs as they are read.

    Unless the user named the model, stored verdicts may come from any model. With `with_vectors` or a named policy,
    they come with their embeddings, which a cluster and a run's own topics have.
    """
    model = choice.name if model_named else None
    with_vectors |= choice.named_policy is not None
    images: Callable[[Collection[str]], Images]
    assets: dict[str, bytes] = {}
    with ExitStack() as stack:
        if isinstance(source, Cluster):
            snapshot = Snapshot(ensure_topics(source, create=False), stack.enter_context(Reader(source)))
            live, images = snapshot.policy(), partial(_topic_images, snapshot)
            if (used := live.file) and with_vectors:
                assets |= live.with_assets(choice.named_policy or used).assets
            verdicts = stack.enter_context(closing(verdict for verdict in snapshot.verdicts(with_vectors=with_vectors)))
            observations = from_verdicts(verdicts, used.policy if used else None)
        elif not isinstance(source, Inputs) and (folders := _output_folders(source)):
            if len(folders) < len(source):
                raise PairsiftError(
                    f"{folders[0]} is an output folder, which cannot be mixed with pairs yet to be scored."
                )
            with_vectors |= len(folders) > 1  # Each folder may have banks of its own.
            used, images = OutDir(folders[0]).policy(), partial(_folder_images, folders)
            observations = stack.enter_context(closing(_from_folders(folders, assets, with_vectors=with_vectors)))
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
        base = choice.named_policy or used or shipped_for(fingerprint) or open_policy(fingerprint, model)
        base = base.with_assets(assets)
        if not choice.named_policy and (choice.rules or not used):
            base = choice.with_default_rules(base)
        yield Feed(_derived(itertools.chain([first], observations), SignalSet(base, choice.catalog)), base, images)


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
    proposals = measure_inputs(source, choice, control)
    if choice.named_policy:
        signals = SignalSet(choice.policy(), choice.catalog)  # This refuses another model's before the weights load.
        proposals = (
            replace(p, measurements=p.measurements and signals.needs.with_fields(p.measurements, p.pair))
            for p in signals.measure_stream(proposals)
        )
    yield from from_proposals(proposals)


def _from_folders(
    folders: Sequence[Path], assets: dict[str, bytes], *, with_vectors: bool
) -> Generator[Observation, None, None]:
    """Reads a run's own topics if embeddings are wanted, and adds the assets of its policy to `assets`."""
    for out in map(OutDir, folders):
        if not (with_vectors and out.kafka.exists() and (owner := out.owner())):
            yield from from_folder(out.path)
            continue
        with open_run(out, owner, None) as pipeline, Reader(pipeline.topic_set.cluster) as reader:
            snapshot = Snapshot(pipeline.topic_set, reader)
            live, used = snapshot.policy(), out.policy()
            assets |= live.with_assets(used).assets if used else {}
            yield from from_verdicts(snapshot.verdicts(with_vectors=True), used.policy if used else None)


def _derived(observations: Iterable[Observation], signals: SignalSet) -> Iterator[Observation]:
    """Brings the signals up to the policy's. A pair that cannot get its margin from that policy's bank is left out."""
    kept = left_out = 0
    for batch in chunked(observations, DERIVED_AT_ONCE):
        for seen, m in zip(batch, signals.derive([seen.measurements for seen in batch]), strict=True):
            if MARGIN in signals.needs.unmet(m) and signals.file.policy.holds_for(m):
                left_out += 1
            else:
                kept += 1
                yield replace(seen, measurements=m)
    problem = f"{left_out:,} pairs have neither embeddings nor a margin from the banks of {signals.file.name}"
    if not kept:
        raise PairsiftError(f"{problem}. Use the folder of their run, their cluster or their files.")
    if left_out:
        log.warning("%s, and are left out. See `pairsift replay --rescore`.", problem)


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
