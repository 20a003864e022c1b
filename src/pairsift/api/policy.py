"""Policies, and the decision that a policy makes about a scored pair."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import tomlkit

from pairsift.api.errors import api_errors
from pairsift.api.records import StrPath, Verdict
from pairsift.models.signals.prepare import prepare
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import atomic_write
from pairsift.schemas.policy.assets import join_assets
from pairsift.schemas.policy.file import PolicyFile, load_policy, parse_policy
from pairsift.schemas.policy.model import Band
from pairsift.schemas.routing.decide import Decision
from pairsift.schemas.routing.transitions import Rules
from pairsift.schemas.words import UNDETERMINED, language_code


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """The rules that route a scored pair. Get one from `Policy.load`, `Policy.from_toml` or `calibrate`.

    Two policies are equal if they have the same rules, whatever their comments say.
    """

    _file: PolicyFile

    def __post_init__(self) -> None:
        if not isinstance(self._file, PolicyFile):
            raise PairsiftError("Make a policy with Policy.load(name_or_path) or Policy.from_toml(text).")

    @classmethod
    def load(cls, name: StrPath) -> Self:
        """Loads a policy file, or a shipped policy by its name: a model's name, or `classic`."""
        with api_errors():
            return cls(load_policy(os.fspath(name)))

    @classmethod
    def from_toml(cls, toml: str) -> Self:
        with api_errors():
            return cls(parse_policy(toml, "<string>"))

    @property
    def toml(self) -> str:
        """The text of the policy's file, with its comments, and with its banks and other assets at the end."""
        return self._file.text

    @property
    def model(self) -> str | None:
        """The name of the model whose scores the policy judges, if its file gives one."""
        return self._file.policy.model

    @cached_property
    def _signals(self) -> SignalSet:
        return SignalSet(prepare(self._file))

    def band_for(self, lang: str, domain: str | None = None) -> Band:
        """Returns the margins that are accepted for text in this language, or the scores if there is no bank."""
        return self._file.policy.band_for(language_code(lang) or lang, domain)

    def with_band(self, low: float, high: float | None = None, *, lang: str | None = None) -> Self:
        """Returns a copy with another band for one language or, without `lang`, with another default band.

        Without `high`, the upper end stays where it is.
        """
        table = self._file.policy.model_dump(mode="json", exclude_defaults=True)
        if lang is None:
            band = table["default"]
        else:
            band = table.setdefault("languages", {}).setdefault(language_code(lang) or lang, {})
        band.update(low=low, high=self.band_for(lang or UNDETERMINED).high if high is None else high)
        return self.from_toml(join_assets(tomlkit.dumps(table), self._file.assets))  # The old comments no longer hold.

    def save(self, path: StrPath) -> None:
        with api_errors(), atomic_write(Path(path)) as draft:
            draft.write_text(self.toml, encoding="utf-8")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self._file.policy == other._file.policy

    def __repr__(self) -> str:
        return f"<Policy {self._file.name} for {self.model or self._file.policy.fingerprint}>"


def policy_file(policy: Policy | StrPath | None) -> PolicyFile | None:
    return policy._file if isinstance(policy, Policy) else Policy.load(policy)._file if policy else None


def decide(verdict: Verdict, policy: Policy | StrPath) -> Decision:
    """Returns the route and the reason that a scored pair would get under a policy. It needs no model.

    A dead pair stays dead and a blocked pair stays blocked. A verdict from a `Sifter` has its embeddings, so it can be
    judged against another bank.
    """
    record, policy = verdict._record, policy if isinstance(policy, Policy) else Policy.load(policy)
    file = policy._file
    if record.measurements is None or record.is_blocked:
        return Decision.of(record)
    with api_errors():
        file.require(record.measurements.fingerprint, "the model that scored this pair")
        (record,) = policy._signals.derive_in([record])
        if (decision := Rules(policy._signals.file.policy, version=0).review(record)) is None:
            raise PairsiftError(
                f"{file.name} needs a signal or a field that this verdict lacks. Score the pair with it."
            )
    return decision
