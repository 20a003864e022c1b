"""Brings a pipeline's stored pairs under its live policy, or counts how many would move."""

from contextlib import closing
from pathlib import Path

from pairsift.jobs.control import Control
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.pipeline import open_pipeline
from pairsift.jobs.run_scoring import drop_copies, score_waiting
from pairsift.jobs.wiring import cluster_of
from pairsift.models.signals.prepare import prepare
from pairsift.schemas.policy.file import load_policy, shipped_for
from pairsift.schemas.progress import OnProgress
from pairsift.settings import ClusterSettings, StateSettings
from pairsift.streams.replay.plan import Case
from pairsift.streams.replay.run import Request, Result, dry_run, replay
from pairsift.streams.stages.requested_policy import RequestedPolicy

SENT_TO_SCORE = (Case.RESCORED, Case.FOR_SIGNALS, Case.RETRIED, Case.UNDER_WAY)


def replay_pairs(
    request: Request,
    work: StateSettings,
    run: Path | None,
    kafka: ClusterSettings,
    control: Control,
    device: str | None = None,
) -> tuple[Result, bool]:
    """Returns the result, and whether pairs still wait for a score worker. Those of a run are scored here.

    It can be killed at any point, and the same call then does the rest.
    """
    with open_pipeline(run, cluster_of(kafka)) as pipeline:
        state_dir = pipeline.state_dir(work.state_dir)
        result = replay(pipeline.topic_set, request, state_dir, pipeline.worker_name, control.on_progress)
        waiting, file = sum(result.findings.cases[case] for case in SENT_TO_SCORE), result.plan.file
        if not (run and waiting and file and (model := (shipped_for(file.policy.fingerprint) or file).policy.model)):
            return result, bool(waiting)
        with closing(ModelChoice(model, file, device)) as choice:
            choice.signals()
            advance = control.counter("Scoring", waiting)
            score_waiting(pipeline, choice, RequestedPolicy(), control, advance)
        control.check("Interrupted. The same command goes on from here.")
        drop_copies(pipeline, control)
        return result, False


def preview_replay(
    request: Request, policy: str | None, run: Path | None, kafka: ClusterSettings, on_progress: OnProgress
) -> Result:
    """Counts what would move under `policy`, or without one under the live policy, and writes nothing."""
    candidate = prepare(load_policy(policy)) if policy else None
    with open_pipeline(run, cluster_of(kafka)) as pipeline:
        return dry_run(pipeline.topic_set, request, candidate, on_progress)
