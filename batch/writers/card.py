"""Writes the dataset card, which tells people how the pairs were chosen, and tells `datasets` where they are."""

import json
import re
from collections import Counter
from importlib.metadata import version

from pairsift.batch.reports.report import TEMPLATES
from pairsift.batch.reports.tally import Tally
from pairsift.batch.writers.options import ExportOptions
from pairsift.schemas.policy.file import PolicyFile
from pairsift.schemas.records import Route, Verdict


class Card:
    def __init__(self, policy: PolicyFile | None, options: ExportOptions, *, is_increment: bool) -> None:
        self._policy, self._options, self._is_increment = policy, options, is_increment
        self._captioners = Counter[str]()

    def add(self, verdict: Verdict) -> None:
        if verdict.route is Route.ACCEPT and verdict.recaptioned and verdict.caption:
            self._captioners[verdict.caption.model] += 1

    def render(self, tally: Tally) -> str:
        toml = self._policy.toml.strip() if self._policy else ""
        return (
            TEMPLATES.overlay(autoescape=False, keep_trailing_newline=True)
            .get_template("card.md")
            .render(
                tally=tally,
                policy=self._policy and self._policy.policy,
                toml=toml,
                fence="`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", toml))]),
                code=_code,
                options=self._options,
                captioners=self._captioners,
                is_increment=self._is_increment,
                version=version("pairsift"),
            )
        )


def _code(name: str) -> str:
    """Sets a name as code, so that nothing in it counts as Markdown or HTML."""
    return f"`{re.sub('[`|]', ' ', json.dumps(name, ensure_ascii=False)[1:-1])}`"
