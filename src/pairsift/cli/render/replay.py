"""Prints the result of a replay."""

import sys
from collections import Counter
from pathlib import Path

from pairsift.cli.options import run_flag
from pairsift.cli.render.terminal import moment, percent, print_table
from pairsift.jobs.replay import SENT_TO_SCORE
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Route
from pairsift.schemas.words import quote_if_reserved
from pairsift.streams.replay.plan import Case, Findings
from pairsift.streams.replay.run import Result

ALL = "all"
NOTES = {
    Case.OTHER_MODEL: "Left alone, as their scores are another model's: {count:,}. Pass --rescore.",
    Case.RESCORED: "{sent} to the score workers, for the new model: {count:,}.",
    Case.UPDATED: "With new signals or other failed rules, whether they move or not: {count:,}.",
    Case.FOR_SIGNALS: "{sent} to the score workers, for signals, embeddings or a change in text cleaning: {count:,}.",
    Case.RETRIED: "{sent} to the score workers, from dead: {count:,}.",
    Case.UNDER_WAY: "Sent earlier, and still waiting for a score worker: {count:,}.",
    Case.HOPELESS: "Dead with no image to try again, or over a limit: {count:,}. Submit those anew.",
    Case.EXPIRED: "Out of reach, as retention has removed them from dropped or dead: {count:,}. "
    "They are judged anew if they are submitted again.",
    Case.AT_RISK: "Retention has removed part of dropped or dead, so up to {count:,} of these pairs are out of reach.",
}


def print_replay(result: Result, policy_name: str, run: Path | None, *, is_waiting: bool) -> None:
    findings, dry = result.findings, result.plan.dry_run
    if findings.moved:
        rows = [[lang, old, new, f"{count:,}"] for (lang, old, new), count in sorted(findings.moved.items())]
        print_table(["lang", "from", "to", "pairs"], rows)
        print()
    if findings.pairs:
        print_table(["lang", "pairs", "moving", "retention\nbefore", "retention\nafter"], _retention_rows(findings))
        print()
    verb = "Would move" if dry else "Moved"
    print(f"{verb} {findings.moved.total():,} of {findings.pairs:,} pairs under {policy_name}.")
    if within := sum(count for (_, old, new), count in findings.moved.items() if old is new):
        print(f"With the same route, but another reason or text: {within:,}.")
    if findings.oldest:
        print(f"The oldest stored pair came at {moment(findings.oldest)}.")
    for case, note in NOTES.items():
        if count := findings.cases[case]:
            print(note.format(count=count, sent="Would be sent" if dry else "Sent"))
    if run and not (dry or is_waiting) and any(findings.cases[case] for case in SENT_TO_SCORE):
        print("This command has scored and routed those pairs itself.")
    if is_waiting:
        if run:
            print(f"Next: `pairsift worker score route --until-idle{run_flag(run)}` with the --model, then export.")
        else:
            print("`pairsift audit` shows how many are left.")
    elif run and not dry:
        if any(new is Route.RECAPTION for _, _, new in findings.moved):
            print("The `pairsift run` that made the folder, given again, captions the pairs that now wait for it.")
        print(f"To write the folder's files anew, run `pairsift export{run_flag(run)}`.")
    if missing := findings.cases[Case.MISSING]:
        raise PairsiftError(f"{missing:,} pairs could not move, as they are not in their places. Run `pairsift audit`.")


def print_moves(findings: Findings) -> None:
    from pairsift.batch.writers.verdict_rows import json_line

    sys.stdout.buffer.writelines(f"{json_line(move._asdict())}\n".encode() for move in sorted(findings.moves))


def _retention_rows(findings: Findings) -> list[list[str]]:
    pairs, moving, before, after = (Counter[str]() for _ in range(4))
    for (lang, old, new), count in findings.steps().items():
        for name in (quote_if_reserved(lang, ALL), ALL):
            pairs[name] += count
            moving[name] += findings.moved[lang, old, new]
            before[name] += count * (old is Route.ACCEPT)
            after[name] += count * (new is Route.ACCEPT)
    return [
        [name, f"{pairs[name]:,}", f"{moving[name]:,}", *(percent(c[name] / pairs[name]) for c in (before, after))]
        for name in sorted(pairs, key=lambda name: (name == ALL, -pairs[name], name))
    ]
