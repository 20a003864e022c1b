"""Tells one pair's history in words. Crawled text is always quoted, so that it cannot control the terminal."""

from collections.abc import Iterator, Set

from pairsift.cli.render.terminal import moment
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Reason, Verdict
from pairsift.schemas.routing.decide import Decision
from pairsift.schemas.routing.transitions import Rules
from pairsift.streams.ops.history import History
from pairsift.streams.state.live_policy import LivePolicy

SIDES = {Reason.IN_BAND: "within", Reason.BELOW_BAND: "under", Reason.ABOVE_BAND: "over"}
CAUSES = {
    Reason.JUNK_TEXT: "the text is junk",
    Reason.UNREADABLE_LANGUAGE: "the policy says that the model cannot read its language",
    Reason.JUNK_IMAGE: "the image is blank, or a tracking pixel",
    Reason.SMALL_IMAGE: "the image is under the minimum size",
    Reason.CAPTION_REJECTED: "neither the crawled text nor the generated one passes",
    Reason.BLOCKED: "it was taken down",
}


def story(history: History, live: LivePolicy, blocks: Set[str]) -> Iterator[str]:
    yield f"Pair {history.id}"
    if (verdict := history.latest) is None:
        yield "  It is in raw, and has no verdict yet. If the workers have caught up, run `pairsift audit`."
        return
    yield from (f"  {label + ':':10} {text}" for label, text in _facts(verdict, live) if text)
    yield "  History:"
    if gone := verdict.revision - len(history.verdicts):
        yield f"    Retention has removed {gone} of its {verdict.revision} verdicts."
    for time, past in history.verdicts:
        yield f"    {past.revision}. {moment(time)}: {_decision(past, live)}"
    if live.versions and live.get().policy is None:
        yield f"  This release cannot read the live policy, version {live.version}."
        return
    due = Rules(live.policy, live.version, blocks).review(verdict)
    if due is None:
        yield "  Its scores are not the live model's. `pairsift replay --rescore` has it scored again."
    elif due != Decision.of(verdict):
        yield f"  Under the live policy, version {live.version}, a replay would make it {due.route} ({due.reason})."


def _facts(verdict: Verdict, live: LivePolicy) -> Iterator[tuple[str, str | None]]:
    yield "Key", verdict.key and repr(verdict.key)
    yield "Source", verdict.source and repr(verdict.source)
    again = f", and again {verdict.duplicates:,} times" if verdict.duplicates > 1 else ", and once more"
    yield "Came", moment(verdict.arrived_at) + (again if verdict.duplicates else "")
    yield "Text", repr(verdict.crawled_text)
    yield "Cleaned", verdict.uncleaned_text and repr(verdict.own_text)
    if m := verdict.measurements:
        policy, image = _policy_of(verdict, live), m.image
        domain = f" and the domain {m.domain!r}" if m.domain else ""
        yield "Score", f"{m.score:.4f} in {m.lang}{domain}, by {(policy and policy.model) or m.fingerprint}"
        if policy:
            then = policy.band_for(m.lang, m.domain)
            latest = live.readable_policy(live.version)
            now = latest.band_for(m.lang, m.domain) if latest and latest.holds_for(m) else then
            later = f"; {now.low:g} to {now.high:g} in the live policy" if now != then else ""
            yield "Band", f"{then.low:g} to {then.high:g}{later}"
        quality = f"sharpness {image.sharpness:.0f}, blankness {image.blankness:.3f}"
        yield "Image", f"{image.format}, {image.width}x{image.height}, {quality}, SHA-256 {image.sha256}"
    if caption := verdict.caption:
        use = "" if verdict.recaptioned else ", not in use"
        yield "Generated", f"{caption.text!r}, by {caption.model!r}, scoring {caption.measurements.score:.4f}{use}"
    yield "Now", _decision(verdict, live)


def _decision(verdict: Verdict, live: LivePolicy) -> str:
    policy, m = _policy_of(verdict, live), verdict.judged
    if policy and m and verdict.reason in SIDES:
        band = policy.band_for(m.lang, m.domain)
        whose = "the generated text's " if verdict.recaptioned else ""
        cause = f"{whose}{m.score:.4f} is {SIDES[verdict.reason]} the band {band.low:g} to {band.high:g}"
    elif verdict.reason in SIDES:
        cause = f"the score is {SIDES[verdict.reason]} the band"
    else:
        cause = CAUSES.get(verdict.reason, "it cannot be read") + (f" ({verdict.detail!r})" if verdict.detail else "")
    return f"{verdict.route} ({verdict.reason}) under policy version {verdict.policy_version}: {cause}"


def _policy_of(verdict: Verdict, live: LivePolicy) -> Policy | None:
    """Returns the policy that made the verdict, unless it is for another model than the one that scored the pair."""
    policy = live.readable_policy(verdict.policy_version)
    return policy if policy and verdict.measurements and policy.holds_for(verdict.measurements) else None
