"""The whole pipeline over files, in one process."""

import hashlib
import json
import logging
from collections.abc import Set
from dataclasses import dataclass

from batch.inputs.discover import Inputs
from batch.out_dir import EMBEDDED, RUN, OutDir, Owner
from batch.tally import Tally
from cli.captioning import CaptionChoice
from cli.display import progress_bar, step_bars
from cli.export import export
from cli.pipeline import Pipeline, open_run
from cli.recalibrate import recalibrate
from cli.run_recaption import recaption
from cli.takedown import take_down
from cli.wiring import ModelChoice, stop_on_signal
from schemas.errors import PairsiftError
from schemas.policy import Policy
from streams.cluster import Cluster
from streams.loop import LoopSettings
from streams.reading import Reader
from streams.router import RouteStage
from streams.router_policy import PolicyWish
from streams.snapshot import Snapshot
from streams.submit import ResumableSubmit
from streams.workers import run_stages

log = logging.getLogger(f"pairsift.{__name__}")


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
        layout, watch = pipeline.layout, pipeline.watch
        _process(source, out, choice, PolicyWish(policy), pipeline, settings)
        if settings.calibrate:
            recalibrate(pipeline)
        try:
            if settings.captioning:
                recaption(pipeline, choice, settings.captioning)
        except PairsiftError as error:
            watch()
            export(layout, out)
            raise PairsiftError(
                f"{error}\nWhat is done is in {out.path}. The same command goes on from here."
            ) from error
        return export(layout, out).tally


def _process(
    source: Inputs,
    out: OutDir,
    choice: ModelChoice,
    wish: PolicyWish,
    pipeline: Pipeline,
    settings: RunSettings,
) -> None:
    from streams.scoring import ScoreStage

    layout = pipeline.layout
    submit = ResumableSubmit(layout.cluster, source.pairs())
    if not submit.skip_sent():
        raise out.refusal("input")
    done = 0
    if submit.sent:
        # Ends the transaction of a killed run, which a read would wait out.
        layout.cluster.producer(f"{RouteStage.role}-{RUN}")
        with Reader(layout.cluster) as reader:
            done = sum(1 + verdict.duplicates for verdict in Snapshot(layout, reader).verdicts())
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
        router = RouteStage(layout, wish, pipeline.state_dir(), lambda n: bar.advance(task, n))
        stages = [ScoreStage(layout, choice.measurer(), settings.batch_size), router]
        run_stages(layout, stages, LoopSettings(RUN, stop=stop), True, lambda: submit.send_rest(stop), pipeline.watch)
    if stop.is_set():
        raise PairsiftError("Interrupted. The same command goes on from here.")


def _digest(policy: Policy) -> str:
    """Of what the policy says, so that a changed comment is no other run."""
    settings = json.dumps(policy.model_dump(), sort_keys=True, default=sorted)
    return hashlib.sha256(settings.encode()).hexdigest()[:16]
