"""Fits a band to each language and domain of a feed's profile."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from pairsift.batch.calibration.profile import STEPS, TAGS, THRESHOLDS, Curves, FeedProfile, Profile, at_least
from pairsift.models.noise.estimate import MIN_PAIRS, Legibility, known_readable
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import shipped_for
from pairsift.schemas.policy.model import Band
from pairsift.schemas.words import UNDETERMINED

STRICT, LOOSE = 0.01, 0.05  # By default, `low` lets a share of the decoys between these two pass.
MIN_GOOD_KEPT = 0.9
# On the margin, `low` is loosened up to this share while each point of decoys gains this many points of good pairs.
LOOSE_ON_MARGIN, MIN_GAIN = 0.045, 1.5
HIGH_COST = 0.01
HIGH_DEVIATIONS = 4.5
DEFAULT_PRECISION = 0.9
OPEN = Band(low=-1.0, high=1.0)  # This stands in for the default band of a model that has no policy yet.
MIN_LABELS = 10  # The half that is tuned on needs this many matches, and as many mismatches.


@dataclass(frozen=True, slots=True)
class Aim:
    """What `low` should achieve. At most one field is set.

    With none set, labelled pairs are fitted to DEFAULT_PRECISION, and others by the rule of STRICT and LOOSE.
    """

    mismatch_rate: float | None = None
    max_noise: float | None = None
    keep: float | None = None
    precision: float | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    """What calibration found for one language or domain."""

    pairs: int
    notes: list[str]
    band: Band | None = None  # It is None if the default band holds, or the language is unreadable.
    decoys_passing: float | None = None
    good_kept: float | None = None
    held_out: tuple[float, float] | None = None  # These are the precision and recall on held-out labels.
    warning: str | None = None
    carried_over: bool = False  # The band is the base policy's.


@dataclass(slots=True)
class Calibration:
    default: Finding
    languages: dict[str, Finding] = field(default_factory=dict)
    domains: dict[tuple[str, str], Finding] = field(default_factory=dict)
    unreadable: dict[str, Finding] = field(default_factory=dict)
    common_domains: dict[str, Finding] = field(default_factory=dict)  # These bands hold in any language.
    changes: list[str] = field(default_factory=list)  # These sentences say what else of the base policy has changed.


def calibrate(feed: FeedProfile, aim: Aim, unreadable: Collection[str] = ()) -> Calibration:
    """Fits the bands. The languages in `unreadable` are marked as unreadable whatever the data says."""
    marked, languages, domains = unreadable_languages(feed, unreadable), {}, {}
    readable = {lang: profile for lang, profile in feed.languages.items() if lang not in marked}
    for lang, profile in readable.items():
        if lang != UNDETERMINED and profile.is_enough:
            languages[lang] = _fit(profile, aim, _legibility(feed, lang, profile))
        elif lang != UNDETERMINED:
            languages[lang] = Finding(profile.evidence.pairs, [])
    pooled = feed.pooled(readable)
    for (lang, domain), profile in feed.domains.items():
        if profile.is_enough and lang in languages and languages[lang].band:
            domains[lang, domain] = _fit(profile, aim)
    if aim.precision and not _has_labels(pooled):
        raise PairsiftError(f"There are too few labels. It takes some {2 * MIN_LABELS} matches and as many mismatches.")
    default = _fit_default(feed, pooled, aim, found_unreadable=bool(marked.keys() & feed.languages.keys()))
    return _with_base(Calibration(default, languages, domains, marked), feed)


def unreadable_languages(feed: FeedProfile, named: Collection[str]) -> dict[str, Finding]:
    """Returns the languages to mark as unreadable: those that are named, those that the feed shows, and the base's."""
    profiles, base = feed.languages, feed.rules.unreadable
    marked = {lang: Finding(0, ["not in this feed; carried over"]) for lang in base - profiles.keys()}
    for lang, profile in profiles.items():
        pairs, legibility = profile.evidence.pairs, _legibility(feed, lang, profile)
        if legibility is Legibility.UNREADABLE:
            note = "own images fit little better than decoys, and all texts pick the same decoys"
            marked[lang] = Finding(pairs, [note])
        elif lang in base and (not profile.is_enough or legibility is Legibility.UNCLEAR):
            marked[lang] = Finding(pairs, ["this feed cannot tell; carried over"])
    return marked | {lang: Finding(0, ["named with --unreadable"]) for lang in named}


def _legibility(feed: FeedProfile, lang: str, profile: Profile) -> Legibility:
    return Legibility.READABLE if lang in known_readable(feed.rules) else profile.legibility()


def _with_base(fitted: Calibration, feed: FeedProfile) -> Calibration:
    """Carries over each band of the base policy that the feed gave no reason to change.

    The exception is a language's shipped band, which suits descriptive captions: a default from this feed fits better.
    """
    base, shipped, given_up = feed.rules, shipped_for(feed.rules.fingerprint), []
    stock = shipped.policy.languages if shipped and not fitted.default.carried_over else {}
    for lang, band in base.languages.items():
        if not (lang in fitted.languages and fitted.languages[lang].band):
            if band == stock.get(lang):
                given_up.append(lang)
            else:
                fitted.languages[lang] = _carried_over(band, feed.languages.get(lang))
        for name, own in band.domains.items():
            fitted.domains.setdefault((lang, name), _carried_over(own, feed.domains.get((lang, name))))
    for name, common in base.domains.items():
        pairs = sum(profile.evidence.pairs for (_, domain), profile in feed.domains.items() if domain == name)
        fitted.common_domains[name] = replace(_carried_over(common), pairs=pairs)
        if overridden := [
            lang for (lang, domain), f in fitted.domains.items() if domain == name and not f.carried_over
        ]:
            fitted.changes.append(
                f"In {', '.join(overridden)}, a new band beats the base policy's for the domain {name!r}."
            )
    if given_up := [lang for lang in given_up if lang not in fitted.unreadable]:
        fitted.changes.append(
            f"For want of pairs, the default band replaces the shipped bands of {', '.join(given_up)}."
        )
    if readable := sorted(base.unreadable - fitted.unreadable.keys()):
        fitted.changes.append(f"No longer unreadable, as the model reads them in this feed: {', '.join(readable)}.")
    return fitted


def _carried_over(band: Band, profile: Profile | None = None) -> Finding:
    own = Band(low=band.low, high=band.high, target=band.target)
    return Finding(profile.evidence.pairs if profile else 0, [], own, carried_over=True)


def _fit_default(feed: FeedProfile, pooled: Profile, aim: Aim, *, found_unreadable: bool) -> Finding:
    if pooled.is_enough:
        return _fit(pooled, aim)
    if feed.rules.default != OPEN:
        note = f"too few to calibrate (it takes {feed.needed}), so the base policy's stays"
        return replace(_carried_over(feed.rules.default, pooled), warning=note)
    if found_unreadable:
        raise PairsiftError("This model cannot read the feed's languages. siglip2-b16 reads many.")
    raise PairsiftError(f"This feed is too small to calibrate on. It takes {feed.needed}.")


def _fit(profile: Profile, aim: Aim, legibility: Legibility = Legibility.READABLE) -> Finding:
    curves, evidence = profile.curves(), profile.evidence
    low, why = _fit_low(profile, curves, aim, trusted=legibility is Legibility.READABLE and evidence.mismatched <= 0.85)
    high, why_high = (2 * STEPS, "high: open") if aim.keep or profile.on_margin else _fit_high(profile, low)
    warning = None
    if legibility is Legibility.UNCLEAR:
        warning = "nearly all noise, or a language that the model cannot read: this data cannot tell which"
    elif evidence.mismatched > 0.5:
        warning = f"mostly noise: about {evidence.mismatched:.0%} of the pairs fit no better than decoys"
    held_out = None
    if _has_labels(profile) and profile.labels(held_out=True, match=True):
        true, false = profile.labelled_at_least(held_out=True)
        kept, wrong = (counts[low] - (counts[high] if high < 2 * STEPS else 0) for counts in (true, false))
        held_out = (kept / max(kept + wrong, 1), kept / true[0])
    good_kept = None if evidence.mismatched > 0.85 else curves.good_kept[low] - curves.good_kept[high]
    if held_out:  # Labels may be stricter than decoys about what is good.
        good_kept = held_out[1]
    target = round(float(curves.decoys_passing[low]), 4) if profile.on_margin else None
    band = Band(low=float(THRESHOLDS[low]), high=float(THRESHOLDS[high]), target=target)
    return Finding(evidence.pairs, [why, why_high], band, curves.decoys_passing[low], good_kept, held_out, warning)


def _fit_low(profile: Profile, curves: Curves, aim: Aim, trusted: bool) -> tuple[int, str]:
    """Returns the index of the band's lower edge in THRESHOLDS, and a note on how it was chosen."""
    if aim.mismatch_rate is not None:
        return _first(curves.decoys_passing <= aim.mismatch_rate), f"low: {_percent(aim.mismatch_rate)} of decoys pass"
    if aim.keep is not None:
        reach = curves.retention >= min(aim.keep, curves.retention[0])
        return int(np.flatnonzero(reach)[-1]), f"low: the top {_percent(aim.keep)} are kept"
    loosest = _first(curves.decoys_passing <= 0.5)  # A clean sample is no reason to let every later mismatch in.
    if aim.max_noise is not None:
        low = max(loosest, _first(curves.accepted_noise <= aim.max_noise))
        return low, f"low: at most {_percent(aim.max_noise)} of accepted pairs are noise"
    if _has_labels(profile):
        target = aim.precision or DEFAULT_PRECISION
        precision, recall = profile.precision_and_recall(held_out=False)
        supported = recall * profile.labels(held_out=False, match=True) >= MIN_LABELS / 2
        if (reached := (precision >= target) & supported).any():
            return max(
                loosest, _first(reached)
            ), f"low: a precision of {_percent(target)} on half of the labelled pairs"
        return int((precision * supported).argmax()), f"low: the best precision, as {_percent(target)} is out of reach"

    if profile.on_margin:
        return _default_low_margin(profile, curves, trusted)
    strict, loose = (_first(curves.decoys_passing <= share) for share in (STRICT, LOOSE))
    if not trusted or curves.good_kept[strict] >= MIN_GOOD_KEPT:
        return strict, f"low: {_percent(STRICT)} of decoys pass"
    low = max(loose, _first(curves.good_kept < MIN_GOOD_KEPT) - 1)
    lost = 1 - curves.good_kept[strict]
    return low, f"low: loosened, since at {_percent(STRICT)} of decoys it would lose {lost:.0%} of good pairs"


def _default_low_margin(profile: Profile, curves: Curves, trusted: bool) -> tuple[int, str]:
    """Weighs the good pairs that a looser edge gains against the decoys that it lets in.

    The gain is counted between two edges, since the share of all good pairs that an edge keeps is far less certain.
    """
    strict, loose = (_first(curves.decoys_passing <= share) for share in (STRICT, LOOSE_ON_MARGIN))
    low, kept, noise = strict, at_least(profile.scores), profile.evidence.mismatched
    if trusted:
        good = (kept / max(kept[0], 1) - noise * curves.decoys_passing) / (1 - noise)
        low = loose + int((good - MIN_GAIN * curves.decoys_passing)[loose : strict + 1].argmax())
    if profile.lowest > low:
        return profile.lowest, "low: held up, since more decoys pass among some pictures that look alike"
    if low == strict:
        return low, f"low: {_percent(STRICT)} of decoys pass"
    return (
        low,
        f"low: loosened, which keeps {good[low] - good[strict]:.0%} more good pairs than {_percent(STRICT)} of decoys",
    )


def _fit_high(profile: Profile, low: int) -> tuple[int, str]:
    """Returns the index of the band's upper edge in THRESHOLDS, and a note on how it was chosen.

    A cut that loses few captions is worth making only if what lies over it is mostly bare tags of one or two words.
    """
    kept, tags = at_least(profile.scores), at_least(profile.by_length[TAGS])
    over_low = np.arange(len(THRESHOLDS)) > low
    affordable = over_low & (kept - tags <= HIGH_COST * (kept - tags)[low])
    worthwhile = affordable & (tags >= 5) & (tags > kept / 2) & (kept <= 0.2 * kept[low])
    if worthwhile.any() and tags[low] < kept[low] / 2:
        high = _first(worthwhile)
        return high, f"high: cuts off {kept[high]:.0f} pairs, {tags[high]:.0f} of them bare tags"
    if kept[low] < MIN_PAIRS / 2:
        return 2 * STEPS, "high: open, as too few pairs pass to show where good captions end"
    # The spread of good pairs is measured on their upper half, which noise does not reach.
    good = max(kept[0] * (1 - profile.evidence.mismatched), MIN_PAIRS / 2)
    median, upper = (_first(kept <= good * share) for share in (0.5, 0.16))
    high = max(
        median + round(HIGH_DEVIATIONS * (upper - median)), _first(affordable), _first(kept <= 0.001 * kept[low])
    )
    return min(high, 2 * STEPS), "high: clear of good captions, as bare tags do not score over them here"


def _has_labels(profile: Profile) -> bool:
    return all(profile.labels(held_out=False, match=match) >= MIN_LABELS for match in (True, False))


def _first(condition: NDArray[np.bool_]) -> int:
    return int(condition.argmax()) if condition.any() else len(condition) - 1


def _percent(share: float) -> str:
    return f"{share * 100:g}%"
