"""Runs the whole pipeline over files, in one process."""

import logging
from collections.abc import Callable, Set
from dataclasses import dataclass

from pairsift.batch.readers.discover import Inputs
from pairsift.batch.reports.tally import Tally
from pairsift.batch.writers.options import ExportOptions
from pairsift.batch.writers.out_dir import EMBEDDED, RUN, OutDir, Owner
from pairsift.jobs.captioning import CaptionChoice
from pairsift.jobs.control import Control
from pairsift.jobs.export import AS_BEFORE, export, prepare_export
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.pipeline import Pipeline, open_run
from pairsift.jobs.recalibrate import Recalibration, recalibrate
from pairsift.jobs.run_identity import policy_digest
from pairsift.jobs.run_recaption import recaption
from pairsift.jobs.takedown import take_down
from pairsift.schemas.errors import Interrupted, PairsiftError
from pairsift.schemas.policy.rule_sets import RuleSet, with_rules
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.ops.submit import ResumableSubmit
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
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


def run(
    source: Inputs,
    out: OutDir,
    choice: ModelChoice,
    settings: RunSettings,
    control: Control,
    on_calibrated: Callable[[Recalibration], None] = lambda _: None,
) -> Tally:
    """Sifts the pairs into the folder `out`. If the folder holds an unfinished run of the same pairs, resumes it."""
    policy = choice.provisional_policy() if settings.calibrate else choice.policy()
    if not (choice.named_policy or choice.rules) and (stored := out.owner()):
        bare = with_rules(policy, RuleSet.MATCH)  # A folder from before the rule sets goes on as it began.
        policy = bare if stored.policy == policy_digest(bare.policy) else policy
    shared, prefix = settings.cluster, settings.topic_prefix
    cluster = str(shared.describe().cluster_id) if shared else EMBEDDED
    owner = Owner(RUN, cluster, prefix, choice.fingerprint, policy_digest(policy.policy), source.count)
    out.check(owner)
    if choice.named_policy:
        choice.signals()
    if settings.captioning:
        settings.captioning.check(policy)
    choice.measurer()
    with open_run(out, owner, shared) as pipeline:
        prepare_export(pipeline.topic_set, out, settings.export)
        _sift(source, out, choice, RequestedPolicy(policy), pipeline, settings, control)
        if settings.calibrate and (recalibration := recalibrate(pipeline, control.on_progress)):
            on_calibrated(recalibration)
        try:
            if settings.captioning:
                recaption(pipeline, choice, settings.captioning, control)
        except PairsiftError as error:
            pipeline.watch()
            export(pipeline.topic_set, out)
            kind = Interrupted if isinstance(error, Interrupted) else PairsiftError
            raise kind(f"{error}\nWhat is done is in {out.path}. {RESUME}") from error
        return export(pipeline.topic_set, out).tally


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
    from pairsift.streams.stages.score import ScoreStage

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
    if settings.blocks:
        take_down(pipeline, settings.blocks, pipeline.state_dir(), control.on_progress)

    if done < source.count:
        log.info("Sampling decoys")
        choice.measurer().sample_decoys(source.count, source.pairs_at, done)
    with control.while_stoppable(stop := control.stop):
        router = RouteStage(topic_set, requested, pipeline.state_dir(), control.counter("Sifting", source.count, done))
        run_stages(
            topic_set,
            [ScoreStage(topic_set, choice.measurer(), settings.batch_size, catalog=choice.catalog), router],
            LoopSettings(RUN, stop=stop),
            until_idle=True,
            feed=lambda: submit.send_rest(stop),
            watch=pipeline.watch,
        )
    control.check(f"Interrupted. {RESUME}")
