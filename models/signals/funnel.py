"""Counts how many pairs each rule of a policy has removed, for the report and for the metrics."""

from collections import Counter
from dataclasses import dataclass, field

from pairsift.models.signals.reading import current_banded
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import Action
from pairsift.schemas.records import DEAD_CAUSES, REPEATED_IMAGE, Reason, Route, Verdict
from pairsift.schemas.routing.decide import decide

DEAD = Route.DEAD.value  # The funnel has one step for all the causes of a dead record.
EARLIER = "(earlier rules)"  # This step stands for the rules that the policy no longer has.


@dataclass(frozen=True, slots=True)
class Step:
    """One rule's effect. A pair that fails several rules counts as `removed` or `rescued` only at the first."""

    rule: str
    removed: int
    rescued: int  # These pairs failed the rule, and are accepted with a generated caption.
    failed: int
    left: int


@dataclass(slots=True)
class Funnel:
    pairs: int = 0
    removed: Counter[str] = field(default_factory=Counter)
    rescued: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)

    def add(self, failures: tuple[str, ...], *, accepted: bool, times: int = 1) -> None:
        """Counts a pair by its `crawled_failures`. With `times` of -1, it takes that count back."""
        self.pairs += times
        if failures:
            (self.rescued if accepted else self.removed)[failures[0]] += times
        for rule in failures:
            self.failed[rule] += times

    def merge(self, other: "Funnel") -> None:
        self.pairs += other.pairs
        self.removed.update(other.removed)
        self.rescued.update(other.rescued)
        self.failed.update(other.failed)

    def steps(self, policy: Policy | None) -> list[Step]:
        """Returns a step for every rule, whether or not any pair has failed it."""
        order, steps, left = rule_order(policy), [], self.pairs
        for rule in order:
            names = self.failed.keys() - order if rule == EARLIER else [rule]
            removed, rescued, failed = (
                sum(n[name] for name in names) for n in (self.removed, self.rescued, self.failed)
            )
            left -= removed
            steps.append(Step(rule, removed, rescued, failed, left))
        return steps


def rule_order(policy: Policy | None) -> list[str]:
    """Returns the built-in rules and the policy's own, in the order in which `decide` picks a verdict's reason."""
    rules = policy.rules if policy else {}
    own = {action: [name for name, rule in rules.items() if rule.action is action] for action in Action}
    order = [DEAD, Reason.BLOCKED, Reason.JUNK_IMAGE, Reason.SMALL_IMAGE, *own[Action.DROP], Reason.JUNK_TEXT]
    order += [Reason.UNREADABLE_LANGUAGE, *own[Action.RECAPTION], Reason.BELOW_BAND, Reason.ABOVE_BAND]
    order += [name for name in (REPEATED_IMAGE,) if policy and policy.dedup and name not in order]
    order += [reason for reason in Reason if reason not in (*order, *DEAD_CAUSES, Reason.IN_BAND, Reason.SUPERSEDED)]
    return [*dict.fromkeys(map(str, order)), EARLIER]  # A policy's rule may share a built-in reason.


def crawled_failures(verdict: Verdict, policy: Policy | None) -> tuple[str, ...]:
    """Returns the rules that a pair failed with its crawled text, as far as they are known.

    A verdict of the first release has only its reason, and one that accepts a generated caption lists no failures.
    """
    if verdict.route is Route.DEAD:
        return (DEAD,)
    failed: tuple[str, ...] = tuple(reason for reason in verdict.failed if reason is not Reason.CAPTION_REJECTED)
    m = verdict.measurements
    if not failed and verdict.recaptioned and m and policy and current_banded(m, policy) is not None:
        failed = decide(m, policy).failed
    return failed or (() if verdict.route is Route.ACCEPT else (verdict.reason,))
