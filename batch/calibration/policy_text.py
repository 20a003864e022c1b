"""Writes a calibration as a policy file, with comments that say where each band came from."""

import textwrap
from collections.abc import Iterator
from enum import Enum
from typing import Any

import tomlkit
from tomlkit.items import KeyType, SingleKey

from pairsift.batch.calibration.calibrate import Calibration, Finding
from pairsift.models.clip.presets import DEFAULT_MODEL
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.words import escape_controls

WRITTEN_APART = {"model", "fingerprint", "unreadable", "banks", "default", "languages", "domains", "image", "recaption"}


def policy_text(calibration: Calibration, rules: Policy, command: str) -> str:
    """Returns the file's text. The model, and every setting that is not a band, come from `rules`."""
    # A domain's name comes from a crawler, and tomlkit leaves some characters in it that a terminal would obey.
    return escape_controls("\n".join(_paragraphs(calibration, rules, command)))


def model_advice(rules: Policy) -> str:
    """Returns advice on which model to try for the languages that this one cannot read."""
    if rules.model == DEFAULT_MODEL:
        return "Try a model with a multilingual text tower, such as --model nllb-clip-base-siglip/v1."
    return f"Try --model {DEFAULT_MODEL}, which is multilingual."


def _paragraphs(calibration: Calibration, rules: Policy, command: str) -> Iterator[str]:
    yield f"# Made by:\n#   {_printable(command)}\n"
    if calibration.changes:
        yield _comments(*map(_printable, calibration.changes))
    yield tomlkit.dumps(({"model": rules.model} if rules.model else {}) | {"fingerprint": rules.fingerprint})
    if calibration.unreadable:
        by_cause: dict[str, list[str]] = {}
        for lang, finding in sorted(calibration.unreadable.items()):
            by_cause.setdefault(finding.notes[0], []).append(lang)
        causes = _comments(*(f"{', '.join(langs)}: {cause}" for cause, langs in by_cause.items()))
        setting = tomlkit.dumps({"unreadable": sorted(calibration.unreadable)})
        yield f"# The model cannot read these. {model_advice(rules)}\n{causes}{setting}"
    others = _plain(rules.model_dump(exclude=WRITTEN_APART, exclude_defaults=True))
    tables = {name: value for name, value in others.items() if isinstance(value, dict)}
    yield from (tomlkit.dumps({name: value}) for name, value in others.items() if name not in tables)
    if rules.banks:
        meaning = "Samples of the feed. Each band below is on the margin against its language's bank, or the default."
        yield _comments(meaning) + tomlkit.dumps({"banks": rules.banks})

    yield _band(["default"], calibration.default, "For text of no known language, and any language not named below. ")
    for lang, finding in calibration.languages.items():
        if finding.band:
            yield _band(["languages", lang], finding)
    for (lang, domain), finding in calibration.domains.items():
        yield _band(["languages", lang, "domains", SingleKey(domain, KeyType.Basic)], finding)
    for domain, finding in calibration.common_domains.items():
        yield _band(["domains", SingleKey(domain, KeyType.Basic)], finding)
    if few := [f"{lang} ({finding.pairs})" for lang, finding in calibration.languages.items() if not finding.band]:
        yield _comments(f"Too few pairs to calibrate, so they fall back to the default band: {', '.join(few)}.")
    for name, section, meaning in (
        ("image", rules.image, "Smaller or blanker images are dropped."),
        ("recaption", rules.recaption, "What makes the image of a rejected pair worth a new caption."),
    ):
        yield _comments(meaning) + tomlkit.dumps({name: dict(section)})
    yield from (tomlkit.dumps({name: table}) for name, table in tables.items())


def _plain(value: Any) -> Any:
    """Turns settings into what TOML can hold. A set is sorted, so that the same policy always has the same text."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.value if isinstance(value, Enum) else value


def _band(path: list[str | SingleKey], finding: Finding, lead: str = "") -> str:
    assert finding.band
    facts = [
        lead + ("Carried over from the base policy." if finding.carried_over else f"From {finding.pairs:,} pairs.")
    ]
    if finding.decoys_passing is not None:
        facts.append(f"{finding.decoys_passing:.1%} of decoys pass.")
    if finding.good_kept is not None:
        facts.append(f"About {finding.good_kept:.0%} of good pairs are kept.")
    if finding.held_out:
        facts.append("On held-out labelled pairs: precision {:.1%}, recall {:.1%}.".format(*finding.held_out))
    # Fitted scores line up at three decimals, and a band that is carried over keeps all that it had.
    table: dict[Any, Any] = {
        end: tomlkit.value(f"{score:.3f}") if round(score, 3) == score else score
        for end, score in finding.band
        if score is not None
    }
    for key in reversed(path):
        table = {key: table}
    return _comments(" ".join(facts), finding.warning or "", *finding.notes) + tomlkit.dumps(table)


def _comments(*texts: str) -> str:
    wrapper = textwrap.TextWrapper(120, initial_indent="# ", subsequent_indent="#   ")
    return "".join(f"{line}\n" for text in texts for line in wrapper.wrap(text))


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)
