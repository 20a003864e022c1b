"""The rule that pairsift exists for. Nothing else picks a route."""

from typing import NamedTuple, Self

from pairsift.schemas.limits import TEXT_CHARS, clip
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Caption, ImageFacts, Measurements, Proposal, Reason, Route, TextFlag, Verdict

TRACKING_PIXEL_SIDE = 3


class Decision(NamedTuple):  # A third of a frozen dataclass's cost, which a dry run pays for every pair.
    route: Route
    reason: Reason
    detail: str | None = None
    recaptioned: bool = False

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        return cls(verdict.route, verdict.reason, verdict.detail, verdict.recaptioned)


def decide(m: Measurements, policy: Policy) -> Decision:
    if not policy.holds_for(m):
        raise ValueError(f"a policy for {policy.fingerprint} cannot judge a score from {m.fingerprint}")
    if fault := image_fault(m.image, policy):
        return Decision(Route.DROP, fault)

    rejected = Route.RECAPTION if worth_recaptioning(m.image, policy) else Route.DROP
    if flag := junk_text(m, policy):
        return Decision(rejected, Reason.JUNK_TEXT, flag)
    if m.lang in policy.unreadable:
        return Decision(rejected, Reason.UNREADABLE_LANGUAGE)

    band = policy.band_for(m.lang, m.domain)
    if band.low <= m.score <= band.high:
        return Decision(Route.ACCEPT, Reason.IN_BAND)
    if policy.recaption_below is not None and m.score >= policy.recaption_below:
        rejected = Route.DROP
    return Decision(rejected, Reason.BELOW_BAND if m.score < band.low else Reason.ABOVE_BAND)


def decide_with_caption(m: Measurements, caption: Caption | None, policy: Policy) -> Decision:
    """The crawled text comes first. A generated one counts only where the policy would ask for it, and only once."""
    crawled = decide(m, policy)
    if caption is None or crawled.route is not Route.RECAPTION:
        return crawled
    generated = decide(caption.measurements, policy)
    if generated.route is Route.ACCEPT:
        return Decision(Route.ACCEPT, Reason.IN_BAND, recaptioned=True)
    return Decision(Route.DROP, Reason.CAPTION_REJECTED, generated.detail or generated.reason, recaptioned=True)


def image_fault(image: ImageFacts, policy: Policy) -> Reason | None:
    if image.side <= TRACKING_PIXEL_SIDE or image.blankness > policy.image.max_blankness:
        return Reason.JUNK_IMAGE
    return Reason.SMALL_IMAGE if image.side < policy.image.min_side else None


def junk_text(m: Measurements, policy: Policy) -> TextFlag | None:
    return m.text_flag or (TextFlag.PLACEHOLDER if m.phrase in policy.placeholders else None)


def worth_recaptioning(image: ImageFacts, policy: Policy) -> bool:
    rules = policy.recaption
    return (
        image.side >= rules.min_side
        and image.aspect <= rules.max_aspect
        and image.sharpness >= rules.min_sharpness
        and image.blankness <= rules.max_blankness
    )


def verdict_on(proposal: Proposal, policy: Policy | None, policy_version: int) -> Verdict:
    """The first verdict for a proposal. Only a dead one can do without a policy."""
    if proposal.fault:
        decision = Decision(Route.DEAD, proposal.fault.reason, proposal.fault.detail)
    else:
        assert proposal.measurements and policy
        decision = decide_with_caption(proposal.measurements, proposal.caption, policy)
    return verdict_from(proposal, decision, policy_version)


def verdict_from(proposal: Proposal, decision: Decision, policy_version: int) -> Verdict:
    pair = proposal.pair
    crawled = pair.text[:TEXT_CHARS]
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
        text=in_use.text if in_use else crawled,
        original_text=crawled if in_use else None,
        measurements=proposal.measurements,
        caption=proposal.caption,
        arrived_at=proposal.arrived_at,
    )
