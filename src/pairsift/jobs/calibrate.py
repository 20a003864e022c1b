"""Fits a policy's bands to a feed."""

from collections.abc import Iterable
from dataclasses import dataclass

from pairsift.batch.calibration.calibrate import DEFAULT_PRECISION, Aim, Calibration, calibrate
from pairsift.batch.calibration.labels import with_labels, without_labels
from pairsift.batch.calibration.observations import Observation
from pairsift.batch.calibration.policy_text import policy_text
from pairsift.batch.calibration.profile import FeedProfile
from pairsift.schemas.policy.model import Policy
from pairsift.settings import CalibrationSettings

AIMS = ("mismatch_rate", "max_noise", "keep", "precision")


@dataclass(frozen=True, slots=True)
class FittedPolicy:
    calibration: Calibration
    base: Policy  # It gave the model, and every rule that is not a band.
    toml: str


@dataclass(frozen=True, slots=True)
class Calibrator:
    """What a calibration aims at. `labels` names the column that says which pairs match."""

    aim: Aim
    labels: str | None = None
    unreadable: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: CalibrationSettings, labels: str | None) -> "Calibrator":
        if chosen := settings.one_of(*AIMS):
            aim = Aim(**{chosen: getattr(settings, chosen)})
        else:
            aim = Aim(precision=DEFAULT_PRECISION if labels else None)
        return cls(aim, labels, tuple(filter(None, settings.unreadable.split(","))))

    def fit(self, observations: Iterable[Observation], base: Policy, made_by: str) -> FittedPolicy:
        """`made_by` is the command or the call to name in the policy's first comment."""
        profile = FeedProfile(base)
        uses_labels = self.labels or self.aim.precision
        for seen in with_labels(observations, self.labels) if uses_labels else without_labels(observations):
            profile.add(seen)
        calibration = calibrate(profile, self.aim, self.unreadable)
        return FittedPolicy(calibration, base, policy_text(calibration, base, made_by))
