"""The second half of `run --calibrate`: bands from the pairs that have been scored, and a replay under them."""

import logging

from batch.bands.calibrate import Aim, calibrate
from batch.bands.observations import from_verdicts
from batch.bands.policy_text import pointer, policy_text
from batch.bands.profile import FeedProfile
from cli.display import print_calibration, step_bars
from cli.options import run_flag
from cli.pipeline import Pipeline
from schemas.policy_file import parse_policy
from streams.reading import Reader
from streams.replay.run import Request, replay
from streams.snapshot import Snapshot

log = logging.getLogger(f"pairsift.{__name__}")


def recalibrate(pipeline: Pipeline) -> None:
    assert pipeline.folder
    with Reader(pipeline.layout.cluster) as reader:
        snapshot = Snapshot(pipeline.layout, reader)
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
            pipeline.layout, Request(), pipeline.state_dir(), pipeline.worker_name, on_progress
        ).findings.moved
    where = f"version {live.version}, which moved {moved.total():,} pairs"
    print_calibration(
        calibration, pointer(rules), f"{where}. See `pairsift policy show{run_flag(pipeline.folder.path)}`.\n"
    )
