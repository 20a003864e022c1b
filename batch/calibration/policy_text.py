"""A calibration as a commented policy file."""

import textwrap
from collections.abc import Iterable

from pairsift.batch.calibration.calibrate import Calibration, Finding
from pairsift.models.clip.presets import DEFAULT_MODEL
from pairsift.schemas.policy.model import Policy


def policy_text(calibration: Calibration, rules: Policy, command: str) -> str:
    """`rules` gives the model and everything that is not a band."""
    lines = ["# Made by:", f"#   {_printable(command)}", ""]
    if calibration.changes:
        lines += [*(line for change in calibration.changes for line in _comment(_printable(change))), ""]
    if rules.model:
        lines.append(f"model = {_quote(rules.model)}")
    lines.append(f"fingerprint = {_quote(rules.fingerprint)}")
    if calibration.unreadable:
        lines += ["", f"# The model cannot read these. {pointer(rules)}"]
        by_cause: dict[str, list[str]] = {}
        for lang, finding in sorted(calibration.unreadable.items()):
            by_cause.setdefault(finding.notes[0], []).append(lang)
        lines += [line for cause, langs in by_cause.items() for line in _comment(f"{', '.join(langs)}: {cause}")]
        lines.append(f"unreadable = {_list(calibration.unreadable)}")
    if rules.placeholders:
        lines += ["", f"placeholders = {_list(rules.placeholders)}"]
    if rules.recaption_below is not None:
        lines += ["", f"recaption_below = {rules.recaption_below}"]

    lines += _table("default", calibration.default, "For text of no known language, and any language not named below. ")
    for lang, finding in calibration.languages.items():
        if finding.band:
            lines += _table(f"languages.{lang}", finding)
    for (lang, domain), finding in calibration.domains.items():
        lines += _table(f"languages.{lang}.domains.{_quote(domain)}", finding)
    for domain, finding in calibration.common_domains.items():
        lines += _table(f"domains.{_quote(domain)}", finding)
    if few := {lang: finding for lang, finding in calibration.languages.items() if not finding.band}:
        counts = ", ".join(f"{lang} ({finding.pairs})" for lang, finding in few.items())
        lines += ["", *_comment(f"Too few pairs to calibrate, so they fall back to the default band: {counts}.")]
    for name, section, meaning in (
        ("image", rules.image, "Smaller or blanker images are dropped."),
        ("recaption", rules.recaption, "What makes the image of a rejected pair worth a new caption."),
    ):
        lines += ["", f"# {meaning}", f"[{name}]", *(f"{key} = {value}" for key, value in section)]
    return "\n".join(lines) + "\n"


def pointer(rules: Policy) -> str:
    if rules.model == DEFAULT_MODEL:
        return "Try a model with a multilingual text tower, such as --model nllb-clip-base-siglip/v1."
    return f"Try --model {DEFAULT_MODEL}, which is multilingual."


def _table(name: str, finding: Finding, lead: str = "") -> list[str]:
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
    comments = [line for text in (" ".join(facts), finding.warning or "", *finding.notes) for line in _comment(text)]
    return ["", *comments, f"[{name}]", *(f"{end} = {_score(value)}" for end, value in finding.band)]


def _score(value: float) -> str:
    """A band that is carried over keeps all its decimals."""
    return f"{value:.3f}" if round(value, 3) == value else repr(value)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 120, initial_indent="# ", subsequent_indent="#   ")


def _list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_quote, sorted(texts)))}]"


def _quote(text: str) -> str:
    """A domain's name comes from a crawler."""
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text) + '"'


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)
