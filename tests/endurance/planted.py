"""The pairsift command with a bug: each worker commits its offsets before it publishes."""

import time
from dataclasses import replace

from benchmarks.cheap import main
from streams.loop import Outcome, TransactionLoop

commit = TransactionLoop._commit


def commit_first(loop, batch, outcome):
    commit(loop, batch, Outcome([]))
    time.sleep(0.5 * bool(outcome.outputs))  # So that a few kills are enough to hit the gap.
    commit(loop, replace(batch, positions={}), outcome)


if __name__ == "__main__":
    TransactionLoop._commit = commit_first
    main()
