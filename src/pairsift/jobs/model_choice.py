"""The model that scores pairs and the policy that routes them, as a user chose them."""

import logging
import threading
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import tomlkit

from pairsift.batch.calibration.pool import MIN_PICTURES
from pairsift.models.clip.presets import PRESETS
from pairsift.models.signals.catalog import Catalog
from pairsift.models.signals.prepare import prepare
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import PolicyFile, default_policy, load_policy, parse_policy, shipped_for
from pairsift.schemas.policy.rule_sets import DEFAULT_RULES, RuleSet

if TYPE_CHECKING:
    from pairsift.models.clip.scorer import Scorer
    from pairsift.models.measure import Measurer

log = logging.getLogger(__name__)


def open_policy(fingerprint: str, model: str | None) -> PolicyFile:
    """Returns a policy that accepts every score. A model with no shipped policy is calibrated from it."""
    table = {"fingerprint": fingerprint, "default": {"low": -1.0, "high": 1.0}}
    return parse_policy(tomlkit.dumps(({"model": model} if model else {}) | table), "the provisional policy")


class LazyScorer:
    """Loads a model's weights once, when they are first needed, so that a refusal comes before a download."""

    def __init__(self, model: str, device: str | None) -> None:
        self._model, self._device = model, device
        self._scorer: Scorer | None = None
        self._loading = threading.Lock()

    def get(self) -> "Scorer":
        with self._loading:
            if self._scorer is None:
                log.info("Loading %s", self._model)
                from pairsift.models.clip.scorer import Scorer

                scorer = Scorer(self._model, self._device)
                if self._model in PRESETS:
                    load_policy(self._model).require(scorer.fingerprint, f"the downloaded {self._model}")
                self._scorer = scorer
            return self._scorer


class ModelChoice:
    """A model and a policy for one feed of pairs. Its measurer samples that feed's images as decoys."""

    def __init__(
        self,
        model: str,
        policy: str | PolicyFile | None,
        device: str | None = None,
        catalog: Catalog | None = None,
        rules: RuleSet | None = None,
    ) -> None:
        self.name, self.rules = model, rules
        self._named = load_policy(policy) if policy and isinstance(policy, str) else policy or None
        self._scorer = LazyScorer(model, device)
        self.catalog = replace(catalog or Catalog(), scorer=self._scorer.get)
        self._measurer: Measurer | None = None

    def for_another_feed(self) -> "ModelChoice":
        """Returns a choice that shares the loaded weights, but none of the decoys that were sampled so far."""
        other = ModelChoice(self.name, self.named_policy, catalog=self.catalog, rules=self.rules)
        other._scorer, other.catalog = self._scorer, self.catalog
        return other

    @cached_property
    def named_policy(self) -> PolicyFile | None:
        """The policy that the user named. It gains a rule set only if that was named too."""
        return self._named and self.prepared(self._named, self.rules)

    def prepared(self, file: PolicyFile, rules: RuleSet | None) -> PolicyFile:
        """Returns a policy with a rule set, if one is given, and with the assets for its prompts and heads."""
        is_own = self.name not in PRESETS or self.fingerprint == file.policy.fingerprint
        return prepare(file, rules, self._scorer.get if is_own else None)

    def with_default_rules(self, bands: PolicyFile) -> PolicyFile:
        """Returns what a feed starts on where no policy is named: these bands, and the chosen or the default rules."""
        return self.prepared(bands, self.rules or DEFAULT_RULES)

    @property
    def fingerprint(self) -> str:
        if self.name in PRESETS:
            return load_policy(self.name).policy.fingerprint
        return self.measurer().scorer.fingerprint

    def policy(self) -> PolicyFile:
        """Returns the named policy, or else the model's own. Refuses a policy for another model."""
        if self._named:
            self._named.require(self.fingerprint, self.name)
        return self.named_policy or self.with_default_rules(default_policy(self.fingerprint, self.name))

    def signals(self, to_fit: int | None = None) -> SignalSet:
        """Returns the signals of `policy`, or with `to_fit` those of the provisional policy for that many pairs.

        Refuses a policy that lacks an asset, or names a signal that is not here.
        """
        signals = SignalSet(self.policy() if to_fit is None else self.provisional_policy(to_fit), self.catalog)
        signals.check()
        return signals

    def provisional_policy(self, pairs: int) -> PolicyFile:
        """Returns the policy to use until a feed is calibrated. If none is shipped or named, it accepts every score."""
        if self.named_policy or shipped_for(self.fingerprint):
            return self.policy()
        if pairs < MIN_PICTURES:
            raise PairsiftError(
                f"No policy is shipped for {self.name}, and {pairs} pairs are too few to fit one: that takes "
                f"{MIN_PICTURES} different pictures. Give it more pairs, or pass a --policy for this model."
            )
        return self.with_default_rules(open_policy(self.fingerprint, self.name))

    def measurer(self) -> "Measurer":
        if self._measurer is None:
            scorer = self._scorer.get()
            from pairsift.models.measure import Measurer

            self._measurer = Measurer(scorer)
        return self._measurer

    def close(self) -> None:
        """Ends the measurer's threads and decoder processes."""
        if self._measurer:
            self._measurer.close()
