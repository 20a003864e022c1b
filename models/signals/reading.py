"""Reads stored measurements against a policy. They may be older than the policy, and lack what it needs."""

from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import BASIC_SIGNALS
from pairsift.schemas.records import MARGIN, Measurements
from pairsift.schemas.routing.needs import SETUP_CHARS

SCORE = "score"


def signal_keys(policy: Policy) -> list[str]:
    """Returns the names under which a verdict has the signals and fields that a policy uses, and the score."""
    return list(dict.fromkeys([policy.banded_name, SCORE, *(r.key for r in policy.rules.values()), *policy.signals]))


def was_taken(m: Measurements, key: str) -> bool:
    """Tells whether a pair was ever given this signal or field. If it was, the value may still be None."""
    return key in BASIC_SIGNALS or key in m.signals.values


def current_banded(m: Measurements, policy: Policy) -> float | None:
    """Returns the value that the bands apply to, or None if it comes from another model or another bank."""
    bank, margin = policy.bank_for(m.lang), m.signals.values.get(MARGIN)
    is_current = policy.holds_for(m) and (not bank or (margin and margin.setup == bank[:SETUP_CHARS]))
    return policy.banded(m) if is_current else None
