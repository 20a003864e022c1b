"""The calibration step of a run: it fits bands to the scored pairs, and routes those pairs again under the bands."""

import logging
from dataclasses import dataclass

from pairsift.batch.calibration.calibrate import Aim
from pairsift.batch.calibration.observations import from_verdicts
from pairsift.jobs.calibrate import Calibrator, FittedPolicy
from pairsift.jobs.pipeline import Pipeline
from pairsift.schemas.progress import OnProgress
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.replay.run import Request, replay
from pairsift.streams.state.snapshot import Snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Recalibration:
    fitted: FittedPolicy
    version: int
    moved: int  # The number of pairs that changed their route.


def recalibrate(pipeline: Pipeline, on_progress: OnProgress) -> Recalibration | None:
    """Returns None, and changes nothing, if the user has applied another policy to the run since."""
    with Reader(pipeline.topic_set.cluster) as reader:
        snapshot = Snapshot(pipeline.topic_set, reader)
        live = snapshot.policy()
        # Starting from the run's own policy makes a second run give the same bands.
        base = live.with_assets(live.get(1).file)
        observations = from_verdicts(snapshot.verdicts(with_vectors=True), base.policy)
        fitted = Calibrator(Aim()).fit(observations, base, "pairsift run --calibrate")
        file = fitted.file
        if file.policy != live.policy and live.version > 1:
            log.warning("Version %d of this folder's policy was applied later, and stays", live.version)
            return None
        if file.policy != live.policy:
            live.apply(file)
    result = replay(pipeline.topic_set, Request(), pipeline.state_dir(), pipeline.worker_name, on_progress)
    return Recalibration(fitted, live.version, result.findings.moved.total())
