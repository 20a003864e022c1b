"""Tells one pair's history in words. Crawled text is always quoted, so that it cannot control the terminal."""

from collections.abc import Iterator, Set

from pairsift.cli.render.terminal import moment
from pairsift.models.signals.funnel import crawled_failures
from pairsift.models.signals.reading import current_banded, was_taken
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import Rule
from pairsift.schemas.records import DEAD_CAUSES, MARGIN, Measurements, Reason, Verdict
from pairsift.schemas.routing.transitions import Rules
from pairsift.schemas.words import escape_controls
from pairsift.streams.ops.history import History
from pairsift.streams.state.live_policy import LivePolicy

SIDES = {Reason.IN_BAND: "within", Reason.BELOW_BAND: "under", Reason.ABOVE_BAND: "over"}
CAUSES = {
    Reason.JUNK_TEXT: "the text is junk",
    Reason.UNREADABLE_LANGUAGE: "the policy says that the model cannot read its language",
    Reason.JUNK_IMAGE: "the image is blank, or a tracking pixel",
    Reason.SMALL_IMAGE: "the image is under the minimum size",
    Reason.CAPTION_REJECTED: "neither the crawled text nor the generated one passes",
    Reason.NEAR_DUPLICATE: "a better copy of the picture is kept",
    Reason.BLOCKED: "it was taken down",
    **dict.fromkeys(DEAD_CAUSES, "it cannot be read"),
}
LISTED_VALUES = 8


def story(history: History, live: LivePolicy, blocks: Set[str]) -> Iterator[str]:
    yield f"Pair {history.id}"
    if (verdict := history.latest) is None:
        yield "  It is in raw, and has no verdict yet. If the workers have caught up, run `pairsift audit`."
        return
    yield from (f"  {label and label + ':':10} {text}" for label, text in _facts(verdict, live) if text)
    yield "  History:"
    if gone := verdict.revision - len(history.verdicts):
        yield f"    Retention has removed {gone} of its {verdict.revision} verdicts."
    for time, past in history.verdicts:
        yield f"    {past.revision}. {moment(time)}: {_decision(past, live)}"
    if live.versions and live.get().policy is None:
        yield f"  This release cannot read the live policy, version {live.version}."
        return
    rules = Rules(live.policy, live.version, blocks)
    due = rules.review(verdict)
    if due is None and verdict.measurements and rules.has_model_of(verdict.measurements):
        yield f"  It lacks signals that the live policy, version {live.version}, needs. `pairsift replay` adds them."
    elif due is None:
        yield "  Its scores are not the live model's. `pairsift replay --rescore` has it scored again."
    elif due.moves(verdict):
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
        if m.margin is not None:
            yield "Margin", f"{m.margin:.4f}"
        if policy:
            yield "Band", _bands(m, policy, live.readable_policy(live.version))
        quality = f"sharpness {image.sharpness:.0f}, blankness {image.blankness:.3f}"
        yield "Image", f"{image.format}, {image.width}x{image.height}, {quality}, SHA-256 {image.sha256}"
        signals = (
            f"{escape_controls(key)} {_value(own.value)}" for key, own in m.signals.values.items() if key != MARGIN
        )
        yield "Signals", ", ".join(signals)
        for number, (name, rule) in enumerate(policy.rules.items() if policy else ()):
            yield "" if number else "Rules", f"{name} {_outcome(rule, m)}"
        whose = "the crawled text failed " if verdict.recaptioned else ""
        if failures := crawled_failures(verdict, policy):
            yield "Failed", whose + ", ".join(failures)
    if caption := verdict.caption:
        use = "" if verdict.recaptioned else ", not in use"
        score, margin = caption.measurements.score, caption.measurements.margin
        with_margin = "" if margin is None else f" with a margin of {margin:.4f}"
        yield "Generated", f"{caption.text!r}, by {caption.model!r}, scoring {score:.4f}{with_margin}{use}"
    yield "Copy of", verdict.duplicate_of
    yield "Now", _decision(verdict, live)


def _bands(m: Measurements, policy: Policy, latest: Policy | None) -> str:
    def worded(of: Policy) -> str:
        band = of.band_for(m.lang, m.domain)
        return f"{band.low:g} to {band.high:g} on the {of.banded_name}"

    then, now = worded(policy), worded(latest if latest and latest.holds_for(m) else policy)
    return then if now == then else f"{then}; {now} in the live policy"


def _value(value: float | str | None) -> str:
    return "none" if value is None else repr(value) if isinstance(value, str) else f"{value:.10g}"


def _outcome(rule: Rule, m: Measurements) -> str:
    if not was_taken(m, rule.key):
        return f"is not checked: {escape_controls(rule.key)} has not been measured"
    return f"{'fails' if rule.is_broken_by(m) else 'passes'}: {_comparison(rule, m)}"


def _comparison(rule: Rule, m: Measurements) -> str:
    def listed(values: Set[float | str]) -> str:
        if len(values) > LISTED_VALUES:
            return f"{len(values):,} listed values"
        return ", ".join(sorted(map(_value, values)))

    needs = [
        f"at {end} {_value(bound)}" for end, bound in (("least", rule.min), ("most", rule.max)) if bound is not None
    ]
    needs += [f"one of {listed(rule.one_of)}"] if rule.one_of is not None else []
    needs += [f"none of {listed(rule.none_of)}"] if rule.none_of else []
    found = "has no value" if (value := rule.value_in(m)) is None else f"is {_value(value)}"
    return f"{escape_controls(rule.key)} {found}, and must be {' and '.join(needs) or 'present'}"


def _decision(verdict: Verdict, live: LivePolicy) -> str:
    policy, m = _policy_of(verdict, live), verdict.judged
    if policy and m and verdict.reason in SIDES and (value := current_banded(m, policy)) is not None:
        band = policy.band_for(m.lang, m.domain)
        whose = "the generated text's " if verdict.recaptioned else "the " if policy.banks else ""
        whose += f"{MARGIN} " if policy.banks else ""
        cause = f"{whose}{value:.4f} is {SIDES[verdict.reason]} the band {band.low:g} to {band.high:g}"
    elif verdict.reason in SIDES:
        cause = f"the {policy.banded_name if policy else 'pair'} was {SIDES[verdict.reason]} the band"
    elif policy and m and (rule := policy.rules.get(verdict.reason)) and rule.is_broken_by(m):
        cause = _comparison(rule, m)
    else:
        cause = CAUSES.get(verdict.reason, "it failed that rule") + (f" ({verdict.detail!r})" if verdict.detail else "")
    return f"{verdict.route} ({verdict.reason}) under policy version {verdict.policy_version}: {cause}"


def _policy_of(verdict: Verdict, live: LivePolicy) -> Policy | None:
    """Returns the policy that made the verdict, unless it is for another model than the one that scored the pair."""
    policy = live.readable_policy(verdict.policy_version)
    return policy if policy and verdict.measurements and policy.holds_for(verdict.measurements) else None
