"""The whole pipeline over files, in one process."""

import hashlib
import json
import logging
from collections.abc import Set
from dataclasses import dataclass

from pairsift.batch.readers.discover import Inputs
from pairsift.batch.reports.tally import Tally
from pairsift.batch.writers.out_dir import EMBEDDED, RUN, OutDir, Owner
from pairsift.cli.render.terminal import progress_bar, step_bars
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.captioning import CaptionChoice
from pairsift.jobs.export import export
from pairsift.jobs.pipeline import Pipeline, open_run
from pairsift.jobs.recalibrate import recalibrate
from pairsift.jobs.run_recaption import recaption
from pairsift.jobs.takedown import take_down
from pairsift.jobs.wiring import ModelChoice
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.model import Policy
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.ops.submit import ResumableSubmit
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.snapshot import Snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class RunSettings:
    cluster: Cluster | None = None  # Its prefix does not count.
    topic_prefix: str | None = None
    batch_size: int | None = None
    calibrate: bool = False
    captioning: CaptionChoice | None = None
    blocks: Set[str] = frozenset()


def run(source: Inputs, out: OutDir, choice: ModelChoice, settings: RunSettings) -> Tally:
    policy = choice.provisional_policy() if settings.calibrate else choice.policy()
    shared, prefix = settings.cluster, settings.topic_prefix
    cluster = str(shared.describe().cluster_id) if shared else EMBEDDED
    owner = Owner(RUN, cluster, prefix, choice.fingerprint, _digest(policy.policy), source.count)
    out.check(owner)
    if settings.captioning:
        settings.captioning.check(policy)
    choice.measurer()
    with open_run(out, owner, shared) as pipeline:
        topic_set, watch = pipeline.topic_set, pipeline.watch
        _process(source, out, choice, RequestedPolicy(policy), pipeline, settings)
        if settings.calibrate:
            recalibrate(pipeline)
        try:
            if settings.captioning:
                recaption(pipeline, choice, settings.captioning)
        except PairsiftError as error:
            watch()
            export(topic_set, out)
            raise PairsiftError(
                f"{error}\nWhat is done is in {out.path}. The same command goes on from here."
            ) from error
        return export(topic_set, out).tally


def _process(
    source: Inputs,
    out: OutDir,
    choice: ModelChoice,
    requested: RequestedPolicy,
    pipeline: Pipeline,
    settings: RunSettings,
) -> None:
    from pairsift.streams.stages.score import ScoreStage

    topic_set = pipeline.topic_set
    submit = ResumableSubmit(topic_set.cluster, source.pairs())
    if not submit.skip_sent():
        raise out.refusal("input")
    done = 0
    if submit.sent:
        # Ends the transaction of a killed run, which a read would wait out.
        topic_set.cluster.producer(f"{RouteStage.role}-{RUN}")
        with Reader(topic_set.cluster) as reader:
            done = sum(1 + verdict.duplicates for verdict in Snapshot(topic_set, reader).verdicts())
        log.info("Going on after %s of %s pairs", f"{done:,}", f"{source.count:,}")
    if settings.blocks:
        with step_bars() as on_progress:
            take_down(pipeline, settings.blocks, pipeline.state_dir(), on_progress)

    if done < source.count:
        log.info("Sampling decoys")
        choice.measurer().scout(source.count, source.pairs_at, done)
    with stop_on_signal() as stop, progress_bar() as bar:
        task = bar.add_task("Sifting", total=source.count, completed=done)
        bar.advance(task, 0)
        router = RouteStage(topic_set, requested, pipeline.state_dir(), lambda n: bar.advance(task, n))
        stages = [ScoreStage(topic_set, choice.measurer(), settings.batch_size), router]
        run_stages(
            topic_set, stages, LoopSettings(RUN, stop=stop), True, lambda: submit.send_rest(stop), pipeline.watch
        )
    if stop.is_set():
        raise PairsiftError("Interrupted. The same command goes on from here.")


def _digest(policy: Policy) -> str:
    """Of what the policy says, so that a changed comment is no other run."""
    settings = json.dumps(policy.model_dump(), sort_keys=True, default=sorted)
    return hashlib.sha256(settings.encode()).hexdigest()[:16]
