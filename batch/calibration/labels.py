"""Reads a user's own judgements of which pairs match, from a column of the input."""

import json
import logging
import re
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from pairsift.batch.calibration.observations import Observation
from pairsift.schemas.errors import PairsiftError

log = logging.getLogger(__name__)

MATCHING_GRADE = 3  # Grades run from 1 (unrelated) to 4 (describes the image). A 3 has minor errors.
WORDS = dict.fromkeys(("true", "yes", "y", "1", "1.0"), True) | dict.fromkeys(("false", "no", "n", "0", "0.0"), False)


class Scale(Enum):
    YES_OR_NO = "true or false, yes or no, or 1 or 0"
    GRADES = "whole numbers from 1 to 4"

    def read(self, cell: str) -> bool | None:
        """Returns whether the cell says that the pair matches, or None if the cell is not on this scale."""
        if self is Scale.YES_OR_NO:
            return WORDS.get(cell.casefold())
        grades = [grade.removesuffix(".0") for grade in re.findall(r"[^\s,;\[\]]+", cell)]
        if not grades or not set(grades) <= set("1234"):
            return None
        return statistics.median(map(int, grades)) >= MATCHING_GRADE


USUAL_COLUMNS = {"match": Scale.YES_OR_NO, "grades": Scale.GRADES}


@dataclass(frozen=True, slots=True)
class _Cell:
    column: str
    value: str


def with_labels(observations: Iterable[Observation], column: str | None = None) -> Iterator[Observation]:
    """Sets each pair's `match` from the named column, or else from the usual ones. An empty cell is no label.

    A 1 is a match on one scale and a mismatch on the other. So in a column of another name, pairs with a 1 are held
    back until some other value has shown the scale.
    """
    wanted = [_folded(column)] if column else list(USUAL_COLUMNS)
    scales, waiting, found = dict(USUAL_COLUMNS), list[tuple[Observation, _Cell]](), False
    for observation in observations:
        if observation.metadata is None:
            raise PairsiftError("Labels are read only from pairs to score. Give those as INPUT, in place of verdicts.")
        if not (cell := _first_cell(observation.metadata, wanted)):
            yield observation
            continue
        found = True
        if cell.column not in scales:
            fitting = [scale for scale in Scale if scale.read(cell.value) is not None]
            if not fitting:
                raise _invalid_label(observation, cell, *Scale)
            if len(fitting) > 1:
                waiting.append((replace(observation, image=None), cell))
                continue
            scales[cell.column] = fitting[0]
        for earlier, its_cell in (*waiting, (observation, cell)):
            if (match := scales[cell.column].read(its_cell.value)) is None:
                raise _invalid_label(earlier, its_cell, scales[cell.column])
            yield replace(earlier, match=match)
        waiting.clear()
    if waiting:
        raise PairsiftError(f"Every label in the column {column!r} is 1. It takes both matches and mismatches.")
    if not found:
        names = " or ".join(map(repr, wanted))
        raise PairsiftError(f"No pair has a label in a column {names}. Name the column with --labels.")


def without_labels(observations: Iterable[Observation]) -> Iterator[Observation]:
    """Yields the pairs unchanged, and logs a hint if the first one has a column that may hold labels."""
    for number, observation in enumerate(observations):
        if not number and (cell := _first_cell(observation.metadata or "{}", USUAL_COLUMNS)):
            log.info("The column %s is not used. If it holds labels, pass --labels %s.", cell.column, cell.column)
        yield observation


def _first_cell(metadata: str, columns: Iterable[str]) -> _Cell | None:
    row: dict[str, Any] = {_folded(name): value for name, value in json.loads(metadata).items()}
    cells = (_Cell(column, str(row[column]).strip()) for column in columns if row.get(column) is not None)
    return next((cell for cell in cells if cell.value not in ("", "[]")), None)


def _folded(column: str) -> str:
    return column.strip().casefold()


def _invalid_label(observation: Observation, cell: _Cell, *scales: Scale) -> PairsiftError:
    expected = "; or ".join(scale.value for scale in scales)
    return PairsiftError(
        f"The pair {observation.key or observation.id!r} has {cell.column} = {cell.value[:50]!r}. It takes {expected}."
    )
