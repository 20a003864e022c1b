"""Keeps some pictures and their copies out of a set, by adding the rule `excluded` to its policy."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import tomlkit

from pairsift.batch.gold.frames import Frames, open_frames
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.jobs.control import Control
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.pipeline import Pipeline, open_pipeline
from pairsift.jobs.wiring import cluster_of, pipeline_model
from pairsift.models.signals.excluded import Excluded, pictures_asset, pictures_in
from pairsift.models.signals.signal_set import SignalSet
from pairsift.models.signals.vectors import arrays_in
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.assets import asset_digest
from pairsift.schemas.policy.file import PolicyFile, parse_policy
from pairsift.schemas.records import Fault, Pair, Vectors
from pairsift.settings import ClusterSettings, ModelSettings
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.replay.run import Request, replay
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.state.live_policy import LivePolicy

log = logging.getLogger(__name__)

MAX_PICTURES = 60_000  # Each takes about 5 kB of a policy's file, which may have 512 MiB.
MAX_UNREAD = 0.01  # A large benchmark has a few broken files. More than this share is a wrong path or format.


def open_excluded(paths: Sequence[Path], options: ReadOptions) -> Frames | None:
    """Opens INPUTs, which need no texts, and image files. The column names in `options` are the feed's, not theirs."""
    return open_frames(paths, ReadOptions(read_reference=options.read_reference)) if paths else None


def with_exclusion(file: PolicyFile, source: Frames | None, choice: ModelChoice, control: Control) -> PolicyFile:
    """Returns the policy with these pictures added to those that it excludes, or `file` itself if none is new."""
    if source is None:
        return file
    pictures = dict[bytes, Vectors]()
    if setup := file.policy.signals.get(Excluded.name):
        file.require_assets()
        pictures.update(pictures_in(arrays_in(file.assets[setup.assets["pictures"]]), file.policy.fingerprint))
    hashes = {_hash(frame.data) for frame in source.read() if isinstance(frame.data, bytes)}
    if (count := len(hashes | pictures.keys())) > MAX_PICTURES:
        raise PairsiftError(f"A policy can exclude up to {MAX_PICTURES:,} pictures, and these make {count:,}.")
    waiting, before, unread = hashes - pictures.keys(), len(pictures), list[str]()

    def new_pairs() -> Iterator[Pair]:
        for frame in source.read():
            if isinstance(frame.data, Fault):
                unread.append(f"{frame.name}: {frame.data.detail}")
            elif (digest := _hash(frame.data)) in waiting:
                waiting.remove(digest)
                yield Pair(frame.data, key=frame.name)

    with closing(choice.for_another_feed()) as own:  # The pictures must not become decoys of the feed.
        for proposal in control.track("Excluding", own.measurer().stream(new_pairs()), len(waiting)):
            if proposal.vectors:
                pictures[_hash(proposal.pair.image or b"")] = proposal.vectors
            elif proposal.fault:
                unread.append(f"{proposal.pair.key}: {proposal.fault.detail}")
    if unread:
        problem = f"{len(unread):,} of the {source.count:,} images to exclude cannot be read. The first: {unread[0]!r}"
        if len(unread) > MAX_UNREAD * source.count:
            raise PairsiftError(f"{problem}. Their copies would stay in the set, so mend them or leave them out.")
        log.warning("%s", problem)
    if len(pictures) == before:
        return file
    log.info("Excluding %s pictures and their copies", f"{len(pictures):,}")
    asset, document = pictures_asset(pictures), tomlkit.parse(file.toml)
    signals, rules = (document.setdefault(name, tomlkit.table(is_super_table=True)) for name in ("signals", "rules"))
    signals[Excluded.name] = {"assets": {"pictures": asset_digest(asset)}}
    rules.setdefault(Excluded.name, {"signal": Excluded.name, "max": 0.5})
    return parse_policy(tomlkit.dumps(document), file.name).with_assets({**file.assets, asset_digest(asset): asset})


def excluding(signals: SignalSet, source: Frames | None, choice: ModelChoice, control: Control) -> SignalSet:
    return signals.under(with_exclusion(signals.file, source, choice, control)) if source else signals


def exclude_in(pipeline: Pipeline, source: Frames | None, choice: ModelChoice, control: Control) -> int | None:
    """Publishes the live policy with the exclusion, and returns its version. Returns None if no picture is new."""
    with Reader(pipeline.topic_set.cluster) as reader:
        live = LivePolicy(pipeline.topic_set.cluster, reader)
        file = live.with_assets(live.get().file)
        file.require(choice.fingerprint, choice.name)
        if (changed := with_exclusion(file, source, choice, control)) is file:
            return None
        return live.apply(changed, automatic=live.is_automatic)


def exclude_in_run(
    pipeline: Pipeline, requested: RequestedPolicy, source: Frames | None, choice: ModelChoice, control: Control
) -> RequestedPolicy:
    """Returns what the run's router must start with. A new run has the exclusion from its first version on."""
    with Reader(pipeline.topic_set.cluster) as reader:
        live = LivePolicy(pipeline.topic_set.cluster, reader)
    if not live.versions and (first := requested.file or requested.default):
        first = with_exclusion(first, source, choice, control)
        return replace(requested, file=requested.file and first, default=first)
    if source:
        exclude_in(pipeline, source, choice, control)
        replay(pipeline.topic_set, Request(), pipeline.state_dir(), pipeline.worker_name, control.on_progress)
    # The folder has checked the named policy already, and its first version differs from that by the exclusion.
    return replace(requested, file=None) if Excluded.name in live.get(1).file.policy.signals else requested


def exclude_pictures(
    source: Frames | None, scoring: ModelSettings, run: Path | None, kafka: ClusterSettings, control: Control
) -> int | None:
    """Does `exclude_in` on a pipeline that exists, with that pipeline's own model."""
    with open_pipeline(run, cluster_of(kafka)) as pipeline:
        with Reader(pipeline.topic_set.cluster) as reader:
            policy = LivePolicy(pipeline.topic_set.cluster, reader).policy
        with closing(pipeline_model(scoring, policy)) as choice:
            return exclude_in(pipeline, source, choice, control)


def _hash(image: bytes) -> bytes:
    return hashlib.sha256(image).digest()
