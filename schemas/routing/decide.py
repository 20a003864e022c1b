"""Picks the route of a measured pair. Nothing else in pairsift does.

A pair is accepted if `rejections` finds nothing against it and `count_in_band` counts its margin, or its score under a
policy with no bank. Sweep, calibrate and the noise estimate call the same two functions.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from pairsift.schemas.limits import TEXT_CHARS, clip
from pairsift.schemas.policy.model import Band, ImageRules, Policy
from pairsift.schemas.policy.rules import Action
from pairsift.schemas.records import (
    MANY_TEXTS,
    REPEATED_IMAGE,
    UNMARKED,
    Caption,
    ImageFacts,
    Mark,
    Measurements,
    Proposal,
    Reason,
    Route,
    TextFlag,
    Verdict,
)

TRACKING_PIXEL_SIDE = 3
IMAGE_FAULTS = frozenset({Reason.JUNK_IMAGE, Reason.SMALL_IMAGE})  # A new caption cannot mend these.


class Decision(NamedTuple):  # A dry run builds one for every pair, and a frozen dataclass would cost three times more.
    """A route and the reason for it. `recaptioned` says that a generated caption was judged, not the crawled text."""

    route: Route
    reason: Reason
    detail: str | None = None
    recaptioned: bool = False
    failed: tuple[Reason, ...] = ()  # The reasons of all the rules that failed.
    duplicate_of: str | None = None

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        return cls(
            verdict.route, verdict.reason, verdict.detail, verdict.recaptioned, verdict.failed, verdict.duplicate_of
        )

    def moves(self, verdict: Verdict) -> bool:
        """Tells whether this decision is a new revision of the verdict. A change in `failed` alone is not."""
        stored = verdict.route, verdict.reason, verdict.detail, verdict.recaptioned
        return self[:4] != stored or self.duplicate_of != verdict.duplicate_of

    def marked(self, mark: Mark) -> "Decision":
        """Drops a pair that dedup has marked, unless it is dropped anyway. `failed` keeps the pair's own faults."""
        if self.route in (Route.DROP, Route.DEAD) or mark == UNMARKED:
            return self
        reason, detail = (REPEATED_IMAGE, MANY_TEXTS) if mark.repeated else (Reason.NEAR_DUPLICATE, None)
        return Decision(Route.DROP, reason, detail, self.recaptioned, (reason, *self.failed), mark.duplicate_of)


def decide(m: Measurements, policy: Policy) -> Decision:
    """Routes one text with its image. Raises ValueError for another model's score, or if the margin is missing."""
    if not policy.holds_for(m):
        raise ValueError(f"a policy for {policy.fingerprint} cannot judge a score from {m.fingerprint}")
    if (value := policy.banded(m)) is None:
        raise ValueError("a policy with a bank cannot judge a pair that has no margin")
    found, band = rejections(m, policy), policy.band_for(m.lang, m.domain)
    too_close = not found and policy.recaption_below is not None and value >= policy.recaption_below
    if not count_in_band([value], band):
        found[Reason.BELOW_BAND if value < band.low else Reason.ABOVE_BAND] = None
    if not found:
        return Decision(Route.ACCEPT, Reason.IN_BAND)
    reason, detail = next(iter(found.items()))
    rule = policy.rules.get(reason)
    is_final = too_close or reason in IMAGE_FAULTS or (rule and rule.action is Action.DROP)
    route = Route.DROP if is_final or not worth_recaptioning(m.image, policy) else Route.RECAPTION
    return Decision(route, reason, detail, failed=tuple(found))


def rejections(m: Measurements, policy: Policy) -> dict[Reason, str | None]:
    """Returns each reason to reject a pair whatever its band says, with its detail.

    A verdict names the first of them. Those that drop a pair come before those that a new caption could mend.
    """
    found: dict[Reason, str | None] = {}
    if fault := image_fault(m.image, policy.image):
        found[fault] = None
    broken = [(Reason(name), rule.action) for name, rule in policy.rules.items() if rule.is_broken_by(m)]
    found.update((reason, None) for reason, action in broken if action is Action.DROP)
    if flag := m.text_flag or (TextFlag.PLACEHOLDER if m.phrase in policy.placeholders else None):
        found[Reason.JUNK_TEXT] = flag
    if m.lang in policy.unreadable:
        found[Reason.UNREADABLE_LANGUAGE] = None
    found.update((reason, None) for reason, action in broken if action is Action.RECAPTION)
    return found


def count_in_band(scores: Iterable[float], band: Band) -> int:
    low, high = band.low, band.high
    return len([score for score in scores if low <= score <= high])


def decide_with_caption(m: Measurements, caption: Caption | None, policy: Policy) -> Decision:
    """Judges the crawled text, and then the generated caption if the policy asks for one. There is no second try."""
    crawled = decide(m, policy)
    if caption is None or crawled.route is not Route.RECAPTION:
        return crawled
    why: str | None = caption.measurements.text_flag  # An unusable caption needs no signals, and may have none.
    if why is None:
        generated = decide(caption.measurements, policy)
        if generated.route is Route.ACCEPT:
            return Decision(Route.ACCEPT, Reason.IN_BAND, recaptioned=True)
        why = generated.detail or generated.reason
    failed = (Reason.CAPTION_REJECTED, *crawled.failed)
    return Decision(Route.DROP, Reason.CAPTION_REJECTED, why, recaptioned=True, failed=failed)


def image_fault(image: ImageFacts, rules: ImageRules) -> Reason | None:
    if image.side <= TRACKING_PIXEL_SIDE or image.blankness > rules.max_blankness:
        return Reason.JUNK_IMAGE
    return Reason.SMALL_IMAGE if image.side < rules.min_side else None


def worth_recaptioning(image: ImageFacts, policy: Policy) -> bool:
    rules = policy.recaption
    return (
        image.side >= rules.min_side
        and image.aspect <= rules.max_aspect
        and image.sharpness >= rules.min_sharpness
        and image.blankness <= rules.max_blankness
    )


def verdict_on(proposal: Proposal, policy: Policy | None, policy_version: int) -> Verdict:
    """Returns a proposal's first verdict. `policy` may be None only if the proposal is a dead record."""
    if proposal.fault:
        decision = Decision(Route.DEAD, proposal.fault.reason, proposal.fault.detail)
    else:
        assert proposal.measurements and policy
        decision = decide_with_caption(proposal.measurements, proposal.caption, policy)
    return verdict_from(proposal, decision, policy_version)


def verdict_from(proposal: Proposal, decision: Decision, policy_version: int) -> Verdict:
    pair = proposal.pair
    crawled, cleaned = pair.text[:TEXT_CHARS], proposal.cleaned_text
    own = crawled if cleaned is None else cleaned
    in_use = proposal.caption if decision.recaptioned else None
    return Verdict(
        id=proposal.id,
        revision=1,
        route=decision.route,
        reason=decision.reason,
        detail=clip(decision.detail),
        policy_version=policy_version,
        key=clip(pair.key),
        source=clip(pair.source),
        text=in_use.text if in_use else own,
        original_text=own if in_use else None,
        measurements=proposal.measurements,
        caption=proposal.caption,
        arrived_at=proposal.arrived_at,
        failed=decision.failed,
        duplicate_of=decision.duplicate_of,
        uncleaned_text=None if cleaned is None else crawled,
    )
