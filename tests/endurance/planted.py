"""The pairsift command with a bug: each worker commits its offsets before it publishes.

A kill at a random moment may miss that gap. So the worker that has passed one record is killed just there.
"""

import os
import signal
from dataclasses import replace

from benchmarks.cheap import main
from pairsift.streams.kafka.cluster import Role
from pairsift.streams.runtime.loop import BatchResult, TransactionLoop

FATAL_RECORD = (0, 20)  # Its partition and offset in `raw`.

commit = TransactionLoop._commit


def commit_first(loop, batch, outcome):
    commit(loop, batch, BatchResult([]))
    if loop._stage.role is Role.SCORE and FATAL_RECORD in ((r.partition(), r.offset()) for r in batch.records):
        os.kill(os.getpid(), signal.SIGKILL)
    commit(loop, replace(batch, positions={}), outcome)


if __name__ == "__main__":
    TransactionLoop._commit = commit_first
    main()
