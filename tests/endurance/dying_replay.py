"""The pairsift command, killed when a replay has proposed so many moves: python -m ... COUNT ARGUMENTS."""

import itertools
import os
import signal
import sys
import time

from pairsift.cli.main import main
from pairsift.streams.replay.partition import PartitionReplay

if __name__ == "__main__":
    propose, proposed, last = PartitionReplay._propose, itertools.count(), int(sys.argv.pop(1))

    def propose_or_die(replay, proposal):
        if next(proposed) == last:
            time.sleep(0.05)  # Those before it are on their way.
            os.kill(os.getpid(), signal.SIGKILL)
        return propose(replay, proposal)

    PartitionReplay._propose = propose_or_die
    main()
