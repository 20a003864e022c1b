"""Computes an id's next state from the live policy, the takedowns and its last verdict. Like `decide`, it is pure."""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property

from pairsift.schemas.blocks import Match, source_block, url_blocks
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import (
    NO_SIGNALS,
    UNMARKED,
    Caption,
    Fault,
    Mark,
    Measurements,
    Pair,
    Proposal,
    Reason,
    Resent,
    Route,
    Signals,
    SignalUpdate,
    Verdict,
    cause_of_death,
)
from pairsift.schemas.routing.decide import Decision, decide, decide_with_caption, verdict_from
from pairsift.schemas.routing.needs import Needs, remeasured
from pairsift.schemas.wire.codec import id_of, reference_id
from pairsift.schemas.words import subject

# Retention may remove the pairs in the other output topics, and then only a new crawl can bring one back.
NEVER_EXPIRING = (Route.ACCEPT, Route.RECAPTION)


@dataclass(frozen=True, slots=True)
class Superseded:
    """The id is to be forgotten: its dead record has become a pair with another id."""


@dataclass(frozen=True)
class Rules:
    """All that the router decides by: one version of the policy, and the block list."""

    policy: Policy | None
    version: int
    blocks: Set[str] = frozenset()
    copies: Set[str] = frozenset()  # The hashes of the images at hand that are copies of a blocked picture.

    @cached_property
    def _needs(self) -> Needs | None:
        return Needs(self.policy) if self.policy else None

    def has_model_of(self, measurements: Measurements) -> bool:
        return self.policy is not None and self.policy.holds_for(measurements)

    def can_judge(self, measurements: Measurements) -> bool:
        """Tells whether the measurements come from the policy's model, and have the signals that the policy names."""
        return self._needs is not None and self.has_model_of(measurements) and not self._needs.unmet(measurements)

    def review(self, verdict: Verdict) -> Decision | None:
        """Returns the decision that a stored pair deserves now. Returns None if its scores are another model's, or if
        it lacks a signal or a field that the policy names."""
        if verdict.is_blocked:
            return Decision.of(verdict)
        takedown = self.takedown(verdict)
        return takedown or self._decide(verdict.measurements, verdict.caption, _fault_of(verdict), verdict.mark)

    def takedown(self, verdict: Verdict) -> Decision | None:
        return self._blocked({verdict.id}, verdict.image_sha256, verdict.source) if self.blocks else None

    def takedown_of_pair(self, pair: Pair) -> Decision | None:
        """Applies the blocks that need no model to a pair that has not been scored."""
        return self._takedown_of(Proposal(id_of(pair), pair))

    def _blocked(
        self, ids: Set[str], image_sha256: str | None, source: str | None, urls: Set[str] = frozenset()
    ) -> Decision | None:
        matches = {
            Match.ID: not self.blocks.isdisjoint(ids),
            Match.IMAGE: image_sha256 in self.blocks,
            Match.COPY: image_sha256 in self.copies,
            Match.URL: not self.blocks.isdisjoint(urls),
            Match.SOURCE: source is not None and source_block(source) in self.blocks,
        }
        return next((Decision(Route.DROP, Reason.BLOCKED, how.value) for how, holds in matches.items() if holds), None)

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
        if decision := (known and self.takedown(known)) or self._takedown_of(facts):
            facts = remeasured(facts, _without_signals)  # A field may lead to the image, and an embedding describes it.
        else:
            if self._needs and facts.measurements:
                facts = replace(facts, measurements=self._needs.with_fields(facts.measurements, facts.pair))
            mark = (proposal.mark or known.mark) if known else UNMARKED
            decision = self._decide(facts.measurements, facts.caption, facts.fault, mark)
            if self.policy and proposal.measurements and proposal.cleaning != self.policy.text.clean:
                decision = None
        if decision is None:
            return Resent(not arrival, facts.arrived_at, facts.caption)
        verdict = verdict_from(facts, decision, self.version)
        if known is None:
            return verdict
        if _comparable(verdict) == _comparable(known):
            if facts.measurements is known.measurements and facts.caption is known.caption:
                return unmoved
            if arrival and self._needs and known.measurements and self._needs.lacks_fields(known.measurements):
                return unmoved  # The stored pair keeps its own metadata, so a replay must take the fields from there.
            refreshed = replace(unmoved or known, measurements=facts.measurements, caption=facts.caption)
            return self._confirmed(refreshed, decision)
        return replace(verdict, revision=known.revision + 1, duplicates=known.duplicates + arrival)

    def update(self, update: SignalUpdate, known: Verdict | None) -> Verdict | None:
        """Returns the verdict with its new signals, or None if they are for another revision or another policy.

        A pair that must now move keeps its route, until a proposal brings its image.
        """
        if not (known and known.measurements) or known.revision != update.revision or known.is_blocked:
            return None
        caption = known.caption
        if caption and update.caption_signals:
            caption = replace(caption, measurements=_with_signals(caption.measurements, update.caption_signals))
        updated = replace(known, measurements=_with_signals(known.measurements, update.signals), caption=caption)
        if (decision := self.review(updated)) is None:
            return None
        return updated if decision.moves(known) else self._confirmed(updated, decision)

    def _confirmed(self, verdict: Verdict, decision: Decision) -> Verdict:
        """Records that the live policy has judged a pair's new signals, and has left the pair where it was."""
        return replace(verdict, failed=decision.failed, policy_version=self.version)

    def _takedown_of(self, proposal: Proposal) -> Decision | None:
        if not self.blocks:
            return None
        pair, measured = proposal.pair, proposal.measurements
        # A reference may have been blocked while it was dead, when its true id was not known.
        ids = [proposal.id, id_of(pair), reference_id(pair)] if pair.image_uri and not pair.image else [proposal.id]
        image = measured.image.sha256 if measured else pair.bytes_sha256
        return self._blocked(set(ids), image, pair.source, url_blocks(pair))

    def _takes_down(self, known: Verdict, proposal: Proposal) -> bool:
        """A stored pair goes if it comes again from a blocked URL, but not if a blocked source has it too."""
        return bool(
            self.blocks and self._blocked({known.id}, known.image_sha256, known.source, url_blocks(proposal.pair))
        )

    def _stays(self, known: Verdict, proposal: Proposal, arrival: bool) -> bool:
        if known.is_blocked:
            return True
        if self._takes_down(known, proposal):
            return False
        if known.measurements and proposal.fault:  # It has been read before, and dies only if it cannot be judged.
            return arrival or self.review(known) is not None
        is_settled = arrival and (known.route in NEVER_EXPIRING or self._breaks_a_field_rule(proposal, known))
        return is_settled and not self._corrected(proposal, known)

    def _breaks_a_field_rule(self, proposal: Proposal, known: Verdict) -> bool:
        """Tells whether a later crawl fails a rule that the stored fields pass. It must not be published on those."""
        if not (self._needs and self._needs.fields and known.measurements and proposal.measurements):
            return False
        old, new = known.measurements, self._needs.with_fields(proposal.measurements, proposal.pair)
        rules = self._needs.policy.rules.values()
        return any(rule.field and rule.is_broken_by(new) and not rule.is_broken_by(old) for rule in rules)

    def _corrected(self, proposal: Proposal, known: Verdict) -> Measurements | None:
        """Returns the new measurements of a pair that was turned away and is back with another language or subject."""
        old, new = known.measurements, proposal.measurements
        if not (self.policy and old and new and self.has_model_of(old) and self.can_judge(new)):
            return None
        if old.cleaned_text != new.cleaned_text:  # The stored score is of another text, so it cannot be kept.
            return None
        if old.text_flag and new.text_flag:  # One logo comes from pages in every language, and is junk in all.
            return None
        before, after = (
            (m.lang, subject(m.domain), m.text_flag, self.policy.band_for(m.lang, m.domain)) for m in (old, new)
        )
        assert self._needs
        new = self._needs.with_fields(replace(new, score=old.score), proposal.pair)
        if known.route is Route.ACCEPT:  # A later crawl never takes a pair out of the set, but may restore its text.
            restores = known.recaptioned and decide(new, self.policy).route is Route.ACCEPT
            return new if before != after and restores else None
        return new if before != after else None

    def _decide(
        self, measurements: Measurements | None, caption: Caption | None, fault: Fault | None, mark: Mark
    ) -> Decision | None:
        if fault:
            return Decision(Route.DEAD, *cause_of_death(fault.reason, fault.detail))
        assert measurements
        if not (self._needs and self.can_judge(measurements)) or self._needs.lacks_fields(measurements):
            return None
        if caption and not self._can_judge_caption(caption):
            return None
        decision = decide_with_caption(measurements, caption, self._needs.policy)
        return decision.marked(mark) if self._needs.policy.dedup else decision

    def _can_judge_caption(self, caption: Caption) -> bool:
        m = caption.measurements
        return self.has_model_of(m) if m.text_flag else self.can_judge(m)

    def _merge(self, proposal: Proposal, known: Verdict) -> Proposal:
        """Combines a proposal with the stored verdict.

        Stored measurements stand for as long as their model and text do, since a score varies between batches.
        """
        old, new = known.caption, proposal.caption
        caption = old or new
        if old and new and new.text == old.text:
            renewed = self._renewed(old.measurements, new.measurements, proposal)
            caption = old if renewed is old.measurements else replace(old, measurements=renewed)
        merged = replace(proposal, caption=caption, arrived_at=known.arrived_at)
        stored = known.measurements
        blocked = self._takes_down(known, proposal)
        if not blocked and (corrected := self._corrected(proposal, known)):
            caption = merged.caption and replace(
                merged.caption, measurements=replace(merged.caption.measurements, domain=corrected.domain)
            )
            return replace(merged, measurements=corrected, caption=caption)
        if proposal.revision is not None or blocked:
            return replace(merged, measurements=stored, fault=_fault_of(known))
        if stored and proposal.measurements and not proposal.fault:
            return replace(merged, measurements=self._renewed(stored, proposal.measurements, proposal))
        return merged

    def _renewed(self, stored: Measurements, new: Measurements, proposal: Proposal) -> Measurements:
        """Takes the signals and the embeddings from `new` if they were asked for, or if `stored` lacks any."""
        if not self.has_model_of(stored) or stored.cleaned_text != new.cleaned_text:
            return new
        is_whole = stored.signals.embedded and self.can_judge(stored)
        if not self.can_judge(new) or (is_whole and not proposal.counted):
            return stored
        signals = replace(new.signals, values=stored.signals.values | new.signals.values)
        renewed = replace(stored, signals=signals, vectors=new.vectors)
        if renewed == stored and not new.vectors:
            return stored
        return renewed if self.can_judge(renewed) else new  # A margin holds only for the bank of its own language.


def _with_signals(measurements: Measurements, signals: Signals) -> Measurements:
    """The embeddings may have been stored since a replay read the verdict, and a takedown must still remove them."""
    return replace(measurements, signals=replace(signals, embedded=measurements.signals.embedded))


def _without_signals(measurements: Measurements) -> Measurements:
    return replace(measurements, signals=NO_SIGNALS, vectors=None)


def _fault_of(verdict: Verdict) -> Fault | None:
    return Fault(verdict.reason, verdict.detail or "") if verdict.route is Route.DEAD else None


def _comparable(verdict: Verdict) -> tuple[object, ...]:
    """Returns the parts of a verdict whose change makes a new revision."""
    if verdict.route is Route.DEAD:  # The same cause may be worded otherwise each time.
        return verdict.route, verdict.reason
    bare = remeasured(verdict, _without_signals)
    return bare.route, bare.reason, bare.detail, bare.duplicate_of, bare.recaptioned, bare.measurements, bare.caption
