"""Marks the copies among verdicts that no pipeline stores, as `pairsift score` gives them."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from pairsift.models.dedup.finder import CopyFinder
from pairsift.schemas.chunks import chunked
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Mark, Verdict
from pairsift.schemas.routing.decide import Decision

CHUNK = 500


def mark_copies(verdicts: Iterable[Verdict], policy: Policy) -> Iterator[Verdict]:
    """Yields the verdicts in order. If the policy has `[dedup]`, they wait in a file until the last one has come,
    since that one may be the best copy of the first."""
    if not policy.dedup:
        yield from verdicts
        return
    from pairsift.models.dedup.embedded import EmbeddedDatabase

    with tempfile.TemporaryFile() as spool:
        with closing(EmbeddedDatabase()) as db:  # It is closed before any yield, since it belongs to this thread.
            finder, chunks = CopyFinder(db, policy), 0
            for chunk in chunked(verdicts, CHUNK):
                finder.see_verdicts((verdict, 0) for verdict in chunk)
                finder.see_vectors([(verdict.id, verdict.vectors) for verdict in chunk])
                pickle.dump(chunk, spool)
                chunks += 1
            while finder.regroup():
                pass
            marks = dict[str, Mark]()
            while (moves := finder.moves()) is not None:
                marks.update((move.id, move.mark) for move in moves)
        spool.seek(0)
        for verdict in (verdict for _ in range(chunks) for verdict in pickle.load(spool)):
            if mark := marks.get(verdict.id):
                new = Decision.of(verdict).marked(mark)
                verdict = replace(verdict, **{name: getattr(new, name) for name in _CHANGED})
            yield verdict


_CHANGED = ("route", "reason", "detail", "failed", "duplicate_of")
