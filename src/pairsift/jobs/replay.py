"""Brings a pipeline's stored pairs under its live policy, or counts how many would move."""

from pathlib import Path

from pairsift.jobs.pipeline import open_pipeline
from pairsift.jobs.wiring import cluster_of
from pairsift.models.signals.prepare import prepare
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.progress import OnProgress
from pairsift.settings import ClusterSettings, StateSettings
from pairsift.streams.replay.run import Request, Result, dry_run, replay


def replay_pairs(
    request: Request, work: StateSettings, run: Path | None, kafka: ClusterSettings, on_progress: OnProgress
) -> Result:
    """A replay takes no stop event: it can be killed at any point, and the same call then does the rest."""
    with open_pipeline(run, cluster_of(kafka)) as pipeline:
        state_dir = pipeline.state_dir(work.state_dir)
        return replay(pipeline.topic_set, request, state_dir, pipeline.worker_name, on_progress)


def preview_replay(
    request: Request, policy: str | None, run: Path | None, kafka: ClusterSettings, on_progress: OnProgress
) -> Result:
    """Counts what would move under `policy`, or without one under the live policy, and writes nothing."""
    candidate = prepare(load_policy(policy)) if policy else None
    with open_pipeline(run, cluster_of(kafka)) as pipeline:
        return dry_run(pipeline.topic_set, request, candidate, on_progress)
