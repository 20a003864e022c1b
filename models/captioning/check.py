"""Scores drafts of captions. The router accepts a caption by the same rules and bands as a crawled text."""

import json
from collections.abc import Sequence
from dataclasses import replace

from pairsift.models.captioning.captioner import Draft
from pairsift.models.captioning.description import Description
from pairsift.models.measure import Measurer
from pairsift.models.signals.base import Sample
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.limits import LABEL_CHARS
from pairsift.schemas.records import Caption, Measurements, Pair, Route, TextFlag
from pairsift.schemas.routing.decide import decide

CaptionVariant = tuple[str, str | None]  # A text, and the same without its names.


def check(
    measurer: Measurer, pairs: Sequence[Pair], drafts: Sequence[Draft], signals: SignalSet
) -> list[Caption | None]:
    """Returns the best wording of each draft with its measurements, or None where the image cannot be read.

    The sentence about actions stays in the text only where it does not lower the margin or score.
    """
    options = list(map(_variants, drafts))
    captions: list[Caption | None] = []
    for draft, wordings, measured in zip(drafts, options, _measure(measurer, pairs, options, signals), strict=True):
        if not measured:
            captions.append(None)
            continue
        policy = signals.file.policy
        ranks = [(decide(m, policy).route is Route.ACCEPT, policy.banded(m)) for m in signals.derive(measured)]
        chosen = ranks.index(max(ranks))
        (text, nameless), best = wordings[chosen], measured[chosen]
        found, details = draft.detection, None
        if isinstance(draft.result, TextFlag):
            best = replace(best, text_flag=draft.result)
        else:
            details = draft.result.model_dump_json()
        detection = json.dumps({"model": found.model, "probabilities": found.probabilities}) if found else None
        captions.append(Caption(text, best, draft.model, draft.prompt, details, nameless, detection))
    return captions


def remeasure(
    measurer: Measurer, pairs: Sequence[Pair], captions: Sequence[Caption], signals: SignalSet | None = None
) -> list[Caption | None]:
    """Measures captions again, with another model. A caption that was flagged as unusable keeps its flag."""
    measured = _measure(measurer, pairs, [[(caption.text, caption.nameless)] for caption in captions], signals)
    return [
        replace(old, measurements=replace(new[0], text_flag=old.measurements.text_flag)) if new else None
        for old, new in zip(captions, measured, strict=True)
    ]


def _variants(draft: Draft) -> list[CaptionVariant]:
    if isinstance(described := draft.result, Description):
        return [(text, described.nameless(text)) for text in described.wordings()]
    return [(draft.output[:LABEL_CHARS], None)]


def _measure(
    measurer: Measurer, pairs: Sequence[Pair], options: list[list[CaptionVariant]], signals: SignalSet | None
) -> list[list[Measurements]]:
    """Scores each text with and without its names, and keeps the better score. An unknown name is noise to the
    scorer."""
    texts = [[text for named, nameless in wordings for text in (named, nameless or named)] for wordings in options]
    rows = []
    for pair, wordings, row in zip(pairs, options, measurer.with_texts(pairs, texts), strict=True):
        measured = [
            replace(bare, score=named.score, vectors=named.vectors) if named.score > bare.score else bare
            for named, bare in zip(row[::2], row[1::2], strict=True)
        ]
        samples = [Sample(pair.image or b"", text, m.lang, m) for (text, _), m in zip(wordings, measured, strict=False)]
        rows.append(signals.measure(measured, samples) if signals else measured)
    return rows
