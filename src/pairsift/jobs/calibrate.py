"""Fits a policy's banks and bands to a feed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pairsift.batch.calibration.calibrate import DEFAULT_PRECISION, Aim, Calibration, calibrate
from pairsift.batch.calibration.labels import with_labels, without_labels
from pairsift.batch.calibration.observations import Observation
from pairsift.batch.calibration.policy_text import policy_text
from pairsift.batch.calibration.pool import Pool
from pairsift.batch.calibration.profile import FeedProfile
from pairsift.batch.calibration.repeated import RepeatedPictures
from pairsift.batch.calibration.sample import FeedSample
from pairsift.batch.calibration.sampled import SampledFeed
from pairsift.schemas.policy.file import PolicyFile, parse_policy, shipped_for
from pairsift.schemas.policy.model import Policy
from pairsift.settings import CalibrationSettings

AIMS = ("mismatch_rate", "max_noise", "keep", "precision")


@dataclass(frozen=True, slots=True)
class FittedPolicy:
    calibration: Calibration
    file: PolicyFile  # It has its assets. `file.text` is what to save.

    @property
    def too_few(self) -> bool:
        """Whether the feed had too few pictures to fit bands to. The policy then has the bands of its base.

        It may still differ from the base, by a repeated picture or an unreadable language.
        """
        return self.calibration.default.carried_over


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

    def fit(self, observations: Iterable[Observation], base: PolicyFile, made_by: str) -> FittedPolicy:
        """Fits banks and bands. If most pairs have no embeddings, it fits only bands, on what the base's are on.

        Every other setting comes from `base`. `made_by` is the command or the call to name in the first comment.
        """
        profile, sample, lead = FeedProfile(base.policy), FeedSample(base.policy), 0
        uses_labels = self.labels or self.aim.precision
        for seen in with_labels(observations, self.labels) if uses_labels else without_labels(observations):
            profile.add(seen)
            lead += 1 if seen.measurements.vectors else -1
            if seen.measurements.vectors:
                sample.add(seen)
        # With too few pictures for a bank, an aim that the user has named may still be met by bands alone.
        if lead > 0 and (self.aim == Aim() or Pool(sample.pictures.of(sample.languages)).is_enough):
            return self._fit_banks(sample, base, made_by)
        return _written(calibrate(profile, self.aim, self.unreadable), base.policy, base.assets, made_by)

    def _fit_banks(self, sample: FeedSample, base: PolicyFile, made_by: str) -> FittedPolicy:
        base.require_assets()
        repeated = RepeatedPictures(sample.pairs.of(sample.languages), base)
        rules = base.policy if self.aim.keep else sample.junk_rules  # A share to keep counts what the rules drop.
        feed = SampledFeed(sample, repeated, base.policy, rules, self.unreadable)
        calibration = calibrate(feed, self.aim, self.unreadable)
        if repeated.found:
            calibration.changes.append(
                f"Pictures that come with many unrelated texts, and are dropped: {repeated.found}."
            )
        if feed.banks and _has_own_score_bands(base.policy):
            calibration.changes.append("The base policy's bands are on the score, so none of them is carried over.")
        policy, assets = repeated.added_to(feed.rules.model_copy(update={"banks": feed.banks or base.policy.banks}))
        return _written(calibration, policy, {**base.assets, **feed.assets, **assets}, made_by)


def _has_own_score_bands(base: Policy) -> bool:
    shipped = shipped_for(base.fingerprint)
    languages = shipped.policy.languages if shipped else {}
    return not base.banks and bool(base.domains or base.languages != languages or base.recaption_below is not None)


def _written(calibration: Calibration, rules: Policy, assets: Mapping[str, bytes], made_by: str) -> FittedPolicy:
    file = parse_policy(policy_text(calibration, rules, made_by), "the calibrated policy")
    return FittedPolicy(calibration, file.with_assets(assets))
