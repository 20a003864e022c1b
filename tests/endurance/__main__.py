"""The long runs, whose quick twins are the tests beside this file: python -m tests.endurance [PART...]"""

import logging
import sys
import tempfile
from pathlib import Path

from benchmarks import scale
from benchmarks.flickr import DATA, flickr_rows
from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.kafka.cluster import Cluster
from tests.endurance import appetite
from tests.endurance.faults import WEIGHTS
from tests.endurance.storm import Storm, weather


def weathered(storm, folder):
    result = weather(storm, folder)
    print(f"{result.faults.total()} faults: {dict(result.faults)}")
    print(f"{result.sent:,} pairs and {result.repeats:,} repeats; {result.routed_meanwhile:,} were routed meanwhile")
    print(f"places: {dict(result.routes)}; workers that stopped by themselves: {dict(result.exits)}")
    print(f"{result.copies:,} pairs are dropped as copies, and calibration has published {result.fits} policies")
    print(f"wrong: { {kind: len(keys) for kind, keys in result.wrong.items()} }", *result.tracebacks, sep="\n")
    return not (result.wrong or result.tracebacks)


def faults(folder):
    return weathered(Storm(pairs=100_000, faults=200, copies=True), folder)


def real(folder):
    """With a real model, and one broker."""
    rows = [row for row in flickr_rows(DATA, "test", captions=1) if row["lang"] == "en"]
    photos = tuple((Path(row["image"]).read_bytes(), row["text"]) for row in rows)
    kinds = tuple(kind for kind in WEIGHTS if kind != "kill_leader")
    return weathered(Storm(len(photos), 12, 6, kinds, 1, "clip-b32", photos, "cli", low=0.32), folder)


def memory(folder):
    with embedded_broker(folder / "kafka", settings=NO_FLUSH) as broker:
        small = appetite.memory_along(Cluster(broker.address, "small."), appetite.small_pairs(200_000), folder)
        print("MB in each tenth of 200,000 pairs:", *(used // 10**6 for used in appetite.by_tenth(small)))
        image = appetite.large_photo()
        large = appetite.memory_along(Cluster(broker.address, "large."), appetite.large_pairs(100, image), folder)
        print(f"of 100 photos of {len(image) / 1e6:.0f} MB:", *(used // 10**6 for used in appetite.by_tenth(large)))
    small, large = appetite.by_tenth(small), appetite.by_tenth(large)
    return max(small[5:]) < 1.05 * max(small[:5]) and max(large[5:]) < 1.2 * max(large[:5])


def growth(_):
    return scale.main()


def main():
    logging.getLogger("librdkafka").disabled = True
    parts, failed = {part.__name__: part for part in (faults, real, memory, growth)}, []
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"There is no part {unknown.pop()}. The parts are {', '.join(parts)}.")
    for name in sys.argv[1:] or parts:
        print(f"## {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            failed += [] if parts[name](Path(folder)) else [name]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


main()
