"""Computes an id's next state from the live policy, the takedowns and its last verdict. Like `decide`, it is pure."""

from collections.abc import Set
from dataclasses import dataclass, replace

from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import (
    Caption,
    Fault,
    Measurements,
    Proposal,
    Reason,
    Resent,
    Route,
    Verdict,
    cause_of_death,
)
from pairsift.schemas.routing.decide import Decision, decide, decide_with_caption, verdict_from
from pairsift.schemas.wire.codec import id_of, reference_id
from pairsift.schemas.words import subject

# Retention may remove the pairs in the other output topics, and then only a new crawl can bring one back.
NEVER_EXPIRING = (Route.ACCEPT, Route.RECAPTION)


@dataclass(frozen=True, slots=True)
class Superseded:
    """The id is to be forgotten: its dead record has become a pair with another id."""


@dataclass(frozen=True, slots=True)
class Rules:
    """All that the router decides by: one version of the policy, and the block list."""

    policy: Policy | None
    version: int
    blocks: Set[str] = frozenset()  # Ids and image hashes.

    def can_judge(self, measurements: Measurements) -> bool:
        return self.policy is not None and self.policy.holds_for(measurements)

    def review(self, verdict: Verdict) -> Decision | None:
        """Returns the decision that a stored pair deserves now, or None if its scores are another model's."""
        if verdict.is_blocked:
            return Decision.of(verdict)
        takedown = self.takedown(verdict.id, verdict.image_sha256)
        return takedown or self._decide(verdict.measurements, verdict.caption, _fault_of(verdict))

    def takedown(self, id_: str, image_sha256: str | None) -> Decision | None:
        if id_ in self.blocks:
            return Decision(Route.DROP, Reason.BLOCKED, "by id")
        return Decision(Route.DROP, Reason.BLOCKED, "by image") if image_sha256 in self.blocks else None

    def respond(self, proposal: Proposal, known: Verdict | None) -> Verdict | Resent | Superseded | None:
        """Returns the id's next state, or a request for fresh scores, or None when there is nothing to do."""
        if proposal.fault and proposal.fault.reason is Reason.SUPERSEDED:
            return Superseded() if known and known.route is Route.DEAD and not known.measurements else None
        if proposal.revision is not None and (known is None or proposal.revision != known.revision):
            return None
        arrival = proposal.revision is None and not proposal.counted
        unmoved = replace(known, duplicates=known.duplicates + 1) if known and arrival else None
        if known and self._stays(known, proposal, arrival):
            return unmoved

        facts = self._merge(proposal, known) if known else proposal
        decision = self._takedown_of(facts) or self._decide(facts.measurements, facts.caption, facts.fault)
        if decision is None:
            return Resent(not arrival, facts.arrived_at, facts.caption)
        verdict = verdict_from(facts, decision, self.version)
        if known is None:
            return verdict
        if _comparable(verdict) == _comparable(known):
            return unmoved
        return replace(verdict, revision=known.revision + 1, duplicates=known.duplicates + arrival)

    def _takedown_of(self, proposal: Proposal) -> Decision | None:
        if not self.blocks:
            return None
        pair, measured = proposal.pair, proposal.measurements
        # A reference may have been blocked while it was dead, when its true id was not known.
        ids = [proposal.id, id_of(pair), reference_id(pair)] if pair.image_uri and not pair.image else [proposal.id]
        image = measured.image.sha256 if measured else pair.bytes_sha256
        return next(filter(None, (self.takedown(id_, image) for id_ in ids)), None)

    def _stays(self, known: Verdict, proposal: Proposal, arrival: bool) -> bool:
        if known.is_blocked:
            return True
        if self.takedown(known.id, known.image_sha256):
            return False
        if known.measurements and proposal.fault:  # It has been read before, and dies only if it cannot be judged.
            return arrival or self.review(known) is not None
        return arrival and known.route in NEVER_EXPIRING and not self._corrected(proposal, known)

    def _corrected(self, proposal: Proposal, known: Verdict) -> Measurements | None:
        """Returns the new measurements of a pair that was turned away and is back with another language or subject."""
        old, new = known.measurements, proposal.measurements
        if not (self.policy and old and new and self.can_judge(old) and self.can_judge(new)):
            return None
        if old.text_flag and new.text_flag:  # One logo comes from pages in every language, and is junk in all.
            return None
        before, after = (
            (m.lang, subject(m.domain), m.text_flag, self.policy.band_for(m.lang, m.domain)) for m in (old, new)
        )
        new = replace(new, score=old.score)
        if known.route is Route.ACCEPT:  # A later crawl never takes a pair out of the set, but may restore its text.
            restores = known.recaptioned and decide(new, self.policy).route is Route.ACCEPT
            return new if before != after and restores else None
        return new if before != after else None

    def _decide(
        self, measurements: Measurements | None, caption: Caption | None, fault: Fault | None
    ) -> Decision | None:
        if fault:
            return Decision(Route.DEAD, *cause_of_death(fault.reason, fault.detail))
        assert measurements
        if self.policy and self.can_judge(measurements) and (not caption or self.can_judge(caption.measurements)):
            return decide_with_caption(measurements, caption, self.policy)
        return None

    def _merge(self, proposal: Proposal, known: Verdict) -> Proposal:
        """Combines a proposal with the stored verdict.

        Stored measurements stand for as long as their model does, since a score varies a little from batch to batch.
        """
        old, new = known.caption, proposal.caption
        rescored = old and new and new.text == old.text and not self.can_judge(old.measurements)
        merged = replace(proposal, caption=new if rescored else old or new, arrived_at=known.arrived_at)
        stored = known.measurements
        blocked = self.takedown(known.id, known.image_sha256)
        if not blocked and (corrected := self._corrected(proposal, known)):
            caption = merged.caption and replace(
                merged.caption, measurements=replace(merged.caption.measurements, domain=corrected.domain)
            )
            return replace(merged, measurements=corrected, caption=caption)
        if proposal.revision is not None or blocked or (stored and self.can_judge(stored) and not proposal.fault):
            return replace(merged, measurements=stored, fault=_fault_of(known))
        return merged


def _fault_of(verdict: Verdict) -> Fault | None:
    return Fault(verdict.reason, verdict.detail or "") if verdict.route is Route.DEAD else None


def _comparable(verdict: Verdict) -> tuple[object, ...]:
    """Returns the parts of a verdict whose change makes a new revision."""
    if verdict.route is Route.DEAD:  # The same cause may be worded otherwise each time.
        return verdict.route, verdict.reason
    return Decision.of(verdict), verdict.measurements, verdict.caption
