"""Compares two sets of captions of the same images."""

import threading
from pathlib import Path
from typing import Any

from pairsift.batch.evaluation.judge import compare_names, judge, read_cases
from pairsift.batch.gold.labels import read_labelled
from pairsift.jobs.captioning import VLM_TIMEOUT_S
from pairsift.jobs.vlms import VlmChoice, Vlms
from pairsift.models.captioning.cast import load_cast
from pairsift.schemas.progress import OnProgress
from pairsift.settings import JudgeSettings


def judge_captions(
    a: Path,
    b: Path,
    labels: Path | None,
    grader: JudgeSettings,
    encoding: str,
    device: str | None,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """Returns the documented output of `judge --json`.

    It has the key `names` if there are labels and a cast, and `model_judged` if `grader` names a model or a server.
    """
    cast = load_cast(grader.characters) if grader.characters else None
    cases = read_cases(a, b, read_labelled(labels, cast.names, encoding) if labels and cast else [], encoding)
    results = {}
    if labels and cast:
        results["names"] = compare_names(cases, cast.names)
    if grader.judge_url or grader.judge_model:
        vlms = Vlms(device, grader.concurrency, threading.Event(), VLM_TIMEOUT_S)
        vlm = vlms.open(VlmChoice(grader.judge_model, grader.judge_url, grader.judge_api_key), any_server=True)
        results["model_judged"] = judge(vlm, cases, cast, on_progress)
    return results
