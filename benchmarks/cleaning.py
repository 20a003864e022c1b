"""How many texts the cleaning changes, and what it costs. It needs no model.

    python -m benchmarks.cleaning [--show]

The patterns were tuned on the even lines of alt-texts, so only the odd ones are counted.
"""

import argparse
import time
from pathlib import Path

from benchmarks.embeddings import print_table
from benchmarks.flickr import DATA
from benchmarks.texts import HUMAN, read
from pairsift.models.text.cleaning import clean_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--show", action="store_true", help="print each text that changes")
    arguments = parser.parse_args()
    sets = {name: read(arguments.data / name / "pairs.jsonl") for name in HUMAN}
    sets["flickr8k"] = [
        row for path in ("captions", "more_languages") for row in read(arguments.data / f"flickr8k/{path}.jsonl")
    ]
    sets["alt-texts"] = read(arguments.data / "alt-texts/texts.jsonl")[1::2]
    table = []
    for name, rows in sets.items():
        started = time.process_time()
        changed = [(row["text"], cleaned) for row in rows if (cleaned := clean_text(row["text"])) != row["text"]]
        microseconds = (time.process_time() - started) / len(rows) * 1e6
        table.append([name, f"{len(rows):,}", f"{len(changed):,}", f"{microseconds:.0f}"])
        for before, after in changed if arguments.show else ():
            print(f"{name}: {before!r}\n{' ' * len(name)}  {after!r}")
    print_table("Cleaning", ["set", "texts", "changed", "µs a text"], table)


if __name__ == "__main__":
    main()
