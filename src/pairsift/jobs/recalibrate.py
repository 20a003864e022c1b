"""The second half of `run --calibrate`: bands from the pairs that have been scored, and a replay under them."""

import logging

from pairsift.batch.calibration.calibrate import Aim, calibrate
from pairsift.batch.calibration.observations import from_verdicts
from pairsift.batch.calibration.policy_text import pointer, policy_text
from pairsift.batch.calibration.profile import FeedProfile
from pairsift.cli.options import run_flag
from pairsift.cli.render.terminal import print_calibration, step_bars
from pairsift.jobs.pipeline import Pipeline
from pairsift.schemas.policy.file import parse_policy
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.replay.run import Request, replay
from pairsift.streams.state.snapshot import Snapshot

log = logging.getLogger(__name__)


def recalibrate(pipeline: Pipeline) -> None:
    assert pipeline.folder
    with Reader(pipeline.topic_set.cluster) as reader:
        snapshot = Snapshot(pipeline.topic_set, reader)
        live = snapshot.policy()
        rules = live.get(1).file.policy  # The run's own, so that running it again gives the same bands.
        profile = FeedProfile(rules)
        for seen in from_verdicts(snapshot.verdicts(), rules):
            profile.add(seen)
        calibration = calibrate(profile, Aim())
        fitted = parse_policy(policy_text(calibration, rules, "pairsift run --calibrate"), "the calibrated policy")
        if fitted.policy != live.policy and live.version > 1:
            log.warning("Version %d of this folder's policy was applied later, and stays", live.version)
            return
        if fitted.policy != live.policy:
            live.apply(fitted)
    with step_bars() as on_progress:
        moved = replay(
            pipeline.topic_set, Request(), pipeline.state_dir(), pipeline.worker_name, on_progress
        ).findings.moved
    where = f"version {live.version}, which moved {moved.total():,} pairs"
    print_calibration(
        calibration, pointer(rules), f"{where}. See `pairsift policy show{run_flag(pipeline.folder.path)}`.\n"
    )
