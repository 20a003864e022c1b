"""Turns a verdict into the flat row that users see, which is the same in JSON and in parquet."""

import json
from typing import Any

import pyarrow as pa

from pairsift.schemas.records import MARGIN, Decoys, ImageFacts, Measurements, TextFlag, Verdict
from pairsift.schemas.words import escape_controls, phrase

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("id", "key", "text", "lang"), pa.string()),
        **dict.fromkeys(("score", "margin"), pa.float64()),
        **dict.fromkeys(("route", "reason", "detail"), pa.string()),
        "failed": pa.list_(pa.string()),
        "duplicate_of": pa.string(),
        "policy_version": pa.int32(),
        **dict.fromkeys(("original_text", "original_lang"), pa.string()),
        **dict.fromkeys(("original_score", "original_margin"), pa.float64()),
        **dict.fromkeys(("uncleaned_text", "generated_text"), pa.string()),
        **dict.fromkeys(("generated_score", "generated_margin"), pa.float64()),
        **dict.fromkeys(("generated_json", "generated_by", "generated_prompt", "detection"), pa.string()),
        "revision": pa.int32(),
        "duplicates": pa.int64(),
        **dict.fromkeys(("source", "domain", "fingerprint", "text_flag", "image_sha256", "image_format"), pa.string()),
        **dict.fromkeys(("width", "height"), pa.int32()),
        **dict.fromkeys(("sharpness", "blankness", "decoy_rank", "decoy_score", "decoy_echo"), pa.float64()),
        **dict.fromkeys(("decoy_scores", "decoy_margins"), pa.list_(pa.float32())),
    }
)
_EMPTY_ROW = dict.fromkeys(SCHEMA.names)


def verdict_row(verdict: Verdict) -> dict[str, Any]:
    judged, caption = verdict.judged, verdict.caption
    row = _EMPTY_ROW | {
        "id": verdict.id,
        "key": verdict.key,
        "text": verdict.text,
        "lang": judged.lang if judged else verdict.lang,
        "score": judged and judged.score,
        "margin": judged and judged.margin,
        "failed": [reason.value for reason in verdict.failed],
        "route": verdict.route.value,
        "reason": verdict.reason.value,
        "detail": verdict.detail and str(verdict.detail),
        "duplicate_of": verdict.duplicate_of,
        "policy_version": verdict.policy_version,
        "original_text": verdict.original_text,
        "uncleaned_text": verdict.uncleaned_text,
        "revision": verdict.revision,
        "duplicates": verdict.duplicates,
        "source": verdict.source,
    }
    if caption:
        row |= {
            "generated_text": caption.text,
            "generated_score": caption.measurements.score,
            "generated_margin": caption.measurements.margin,
            "generated_json": caption.details,
            "generated_by": caption.model,
            "generated_prompt": caption.prompt,
            "detection": caption.detection,
        }
    if m := verdict.measurements:
        row |= {
            "original_lang": m.lang if verdict.recaptioned else None,
            "original_score": m.score if verdict.recaptioned else None,
            "original_margin": m.margin if verdict.recaptioned else None,
            "decoy_margins": [round(margin, 5) for margin in m.signals.decoy_margins] or None,
            "domain": m.domain,
            "fingerprint": m.fingerprint,
            "text_flag": m.text_flag and m.text_flag.value,
            "image_sha256": m.image.sha256,
            "image_format": m.image.format,
            "width": m.image.width,
            "height": m.image.height,
            "sharpness": m.image.sharpness,
            "blankness": m.image.blankness,
        }
    if m and m.decoys:
        scores = [round(score, 5) for score in m.decoys.scores]
        row |= {
            "decoy_rank": m.decoys.rank,
            "decoy_score": scores[0],
            "decoy_echo": m.decoys.echo,
            "decoy_scores": scores,
        }
    return row


def signal_values(verdict: Verdict) -> dict[str, float | str | None]:
    """Returns the signals of the judged text and the fields that rules have read, by name. The margin is left out."""
    both = [m.signals.values for m in (verdict.measurements, verdict.judged) if m]
    return {name: found.value for values in both for name, found in values.items() if name != MARGIN}


def as_crawled(row: dict[str, Any]) -> dict[str, Any]:
    """Returns the row with the crawled text, language and score in place of a generated caption's."""
    if row["original_text"] is None:
        return row
    return row | {name: row[f"original_{name}"] for name in ("text", "lang", "score")}


def row_measurements(row: dict[str, Any]) -> Measurements | None:
    """Rebuilds the measurements from a row that `as_crawled` returned. A dead record has none."""
    if row["score"] is None:
        return None
    image = ImageFacts(
        *(row[name] for name in ("image_sha256", "image_format", "width", "height", "sharpness", "blankness"))
    )
    decoys = Decoys(row["decoy_rank"], tuple(row["decoy_scores"]), row["decoy_echo"]) if row["decoy_scores"] else None
    flag = row["text_flag"] and TextFlag(row["text_flag"])
    return Measurements(
        row["fingerprint"], row["score"], row["lang"], row["domain"], flag, phrase(row["text"]), image, decoys
    )


def verdict_line(verdict: Verdict) -> str:
    return json_line(verdict_row(verdict) | {"signals": signal_values(verdict)})


def json_line(row: dict[str, Any]) -> str:
    return escape_controls(json.dumps(row, ensure_ascii=False))
