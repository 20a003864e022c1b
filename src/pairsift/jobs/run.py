"""Runs the whole pipeline over files, in one process."""

import logging
from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import partial

from pairsift.batch.gold.frames import Frames
from pairsift.batch.readers.discover import Inputs
from pairsift.batch.reports.tally import Tally
from pairsift.batch.writers.options import ExportOptions, stored_options
from pairsift.batch.writers.out_dir import EMBEDDED, RUN, OutDir, Owner
from pairsift.jobs.captioning import CaptionChoice
from pairsift.jobs.control import Control
from pairsift.jobs.exclude import exclude_in_run
from pairsift.jobs.export import AS_BEFORE, export, prepare_export
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.pipeline import Pipeline, open_run
from pairsift.jobs.recalibrate import Recalibration, recalibrate
from pairsift.jobs.run_identity import policy_digest
from pairsift.jobs.run_recaption import recaption
from pairsift.jobs.run_scoring import drop_copies, score_waiting
from pairsift.jobs.takedown import take_down, take_down_again
from pairsift.schemas.errors import Interrupted, PairsiftError
from pairsift.schemas.policy.file import PolicyFile
from pairsift.schemas.policy.rule_sets import RuleSet, with_rules
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.ops.submit import ResumableSubmit
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.live_policy import LivePolicy
from pairsift.streams.state.snapshot import Snapshot

log = logging.getLogger(__name__)

RESUME = "The same command goes on from here."


@dataclass(frozen=True, slots=True)
class RunSettings:
    cluster: Cluster | None = None  # None starts a broker in the output folder. A cluster's prefix is ignored.
    topic_prefix: str | None = None
    batch_size: int | None = None
    calibrate: bool = False
    captioning: CaptionChoice | None = None
    blocks: Set[str] = frozenset()
    export: ExportOptions = AS_BEFORE
    exclude: Frames | None = None


def run(
    source: Inputs,
    out: OutDir,
    choice: ModelChoice,
    settings: RunSettings,
    control: Control,
    on_calibrated: Callable[[Recalibration], None] = lambda _: None,
    on_policy: Callable[[PolicyFile], None] = lambda _: None,
) -> Tally:
    """Sifts the pairs into the folder `out`. If the folder holds an unfinished run of the same pairs, resumes it.

    Unless a policy is named, the bands are fitted to the pairs. `on_calibrated` is called only if that was asked for.
    """
    policy = choice.provisional_policy(source.count)
    if not (choice.named_policy or choice.rules) and (stored := out.owner()):
        bare = with_rules(policy, RuleSet.MATCH)  # A folder from before the rule sets goes on as it began.
        policy = bare if stored.policy == policy_digest(bare.policy) else policy
    shared, prefix = settings.cluster, settings.topic_prefix
    cluster = str(shared.describe().cluster_id) if shared else EMBEDDED
    owner = Owner(RUN, cluster, prefix, choice.fingerprint, policy_digest(policy.policy), source.count)
    out.check(owner)
    settings.export.over(stored_options(out))  # This refuses options that clash before the model loads.
    if choice.named_policy:
        choice.signals()
    if settings.captioning:
        settings.captioning.check(policy)
    choice.measurer()
    with open_run(out, owner, shared) as pipeline:
        _check_origin(pipeline, out, choice, settings)
        prepare_export(pipeline.topic_set, out, settings.export)
        requested = RequestedPolicy(choice.named_policy, default=policy)
        _sift(source, out, choice, requested, pipeline, settings, control)
        if recalibration := recalibrate(pipeline, control, is_asked=settings.calibrate):
            on_calibrated(recalibration)
        drop_copies(pipeline, control)
        with Reader(pipeline.topic_set.cluster) as reader:
            live = LivePolicy(pipeline.topic_set.cluster, reader)
            on_policy(live.with_assets(live.get().file))
        try:
            if settings.captioning:
                recaption(pipeline, choice, settings.captioning, control)
        except PairsiftError as error:
            pipeline.watch()
            export(pipeline.topic_set, out)
            kind = Interrupted if isinstance(error, Interrupted) else PairsiftError
            raise kind(f"{error}\nWhat is done is in {out.path}. {RESUME}") from error
        take_down_again(pipeline, control.on_progress)
        return export(pipeline.topic_set, out).tally


def _check_origin(pipeline: Pipeline, out: OutDir, choice: ModelChoice, settings: RunSettings) -> None:
    """A folder's digest does not tell whether its first policy was named, or was only the start of a calibration."""
    with Reader(pipeline.topic_set.cluster) as reader:
        live = LivePolicy(pipeline.topic_set.cluster, reader)
    if not live.versions:
        return
    if choice.named_policy and live.get(1).automatic:
        raise out.refusal("policy")
    if not (choice.named_policy or live.is_automatic or settings.calibrate):
        if live.version == 1:
            choice.policy()  # This refuses to end on a provisional policy that accepts every score.
        log.info("Going by version %d of this folder's policy, which is not automatic", live.version)


def _sift(
    source: Inputs,
    out: OutDir,
    choice: ModelChoice,
    requested: RequestedPolicy,
    pipeline: Pipeline,
    settings: RunSettings,
    control: Control,
) -> None:
    """Submits, scores and routes the pairs that an earlier attempt has not finished."""
    topic_set = pipeline.topic_set
    submit = ResumableSubmit(topic_set.cluster, source.pairs())
    if not submit.skip_sent():
        raise out.refusal("input")
    done = 0
    if submit.sent:
        # A new producer aborts the open transaction of a killed run, which the read below would have to wait for.
        topic_set.cluster.producer(f"{RouteStage.role}-{RUN}")
        with Reader(topic_set.cluster) as reader:
            done = sum(1 + verdict.duplicates for verdict in Snapshot(topic_set, reader).verdicts())
        log.info("Going on after %s of %s pairs", f"{done:,}", f"{source.count:,}")
    requested = exclude_in_run(pipeline, requested, settings.exclude, choice, control)
    if settings.blocks:
        take_down(pipeline, settings.blocks, pipeline.state_dir(), control.on_progress)

    if done < source.count:
        log.info("Sampling decoys")
        choice.measurer().sample_decoys(source.count, source.pairs_at, done)
    advance, feed = control.counter("Sifting", source.count, done), partial(submit.send_rest, control.stop)
    score_waiting(pipeline, choice, requested, control, advance, settings.batch_size, feed)
    control.check(f"Interrupted. {RESUME}")
