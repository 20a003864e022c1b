"""The calibration step of a run: it fits a policy to the scored pairs, and routes those pairs again under it."""

import logging
from dataclasses import dataclass

from pairsift.batch.calibration.calibrate import Aim
from pairsift.batch.calibration.observations import from_verdicts
from pairsift.batch.calibration.pool import MIN_PICTURES, MIN_TEXTS
from pairsift.jobs.calibrate import Calibrator, FittedPolicy
from pairsift.jobs.control import Control
from pairsift.jobs.pipeline import Pipeline
from pairsift.schemas.policy.model import Policy
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.replay.run import Request, replay
from pairsift.streams.state.snapshot import Snapshot

log = logging.getLogger(__name__)

FITTED_BY = "automatic calibration"  # The first comment of a policy that nobody asked for says this.


@dataclass(frozen=True, slots=True)
class Recalibration:
    fitted: FittedPolicy
    version: int
    moved: int  # The number of pairs that changed their route.


def describe(policy: Policy) -> str:
    """Says what automatic calibration has made of a feed."""
    if not policy.banks:
        return (
            f"Used the shipped bands, since fitting them takes {MIN_PICTURES} different pictures and {MIN_TEXTS} "
            "different texts that the model can read."
        )
    return f"Fitted the bands to this feed: {', '.join([*policy.languages, 'default'])}."


def recalibrate(pipeline: Pipeline, control: Control, *, is_asked: bool) -> Recalibration | None:
    """Fits an automatic policy, or with `is_asked` the run's first one, unless the user has applied another since.

    It returns the result only with `is_asked`, and otherwise logs it.
    """
    with Reader(pipeline.topic_set.cluster) as reader:
        snapshot = Snapshot(pipeline.topic_set, reader)
        live, fitted = snapshot.policy(), None
        current = live.get()
        if not (current.automatic or is_asked):
            return None
        if is_asked or not current.fitted_from:  # A run fits only once all is scored, so an earlier fit is final.
            # Starting from the policy that was not fitted makes a second run give the same bands.
            base = live.with_assets(live.get(current.base if current.automatic else 1).file)
            observations = from_verdicts(snapshot.verdicts(with_vectors=True), base.policy)
            made_by = "pairsift run --calibrate" if is_asked else FITTED_BY
            fitted = Calibrator(Aim()).fit(control.until_stopped(observations), base, made_by)
            if fitted.file.policy != current.policy:
                if not current.automatic and current.base > 1:
                    log.warning("Version %d of this folder's policy was applied later, and stays", live.version)
                    return None
                live.apply_fitted(fitted.file)
    moved = 0
    if live.version > 1:
        request = Request(leave_copies=True)
        result = replay(pipeline.topic_set, request, pipeline.state_dir(), pipeline.worker_name, control.on_progress)
        moved = result.findings.moved.total()
    if fitted and is_asked:
        return Recalibration(fitted, live.version, moved)
    log.info("%s", describe(live.get().file.policy))
    return None
