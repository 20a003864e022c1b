"""How well languages are detected and junk is flagged, and what both cost. It needs no model.

    python -m benchmarks.texts

text_labels.csv names random lines of the data that the rules were not tuned on. It is model-labelled, with `und` for a
name or a code that is in no language.
"""

import argparse
import csv
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.embeddings import print_table
from benchmarks.flickr import DATA
from pairsift.models.text.junk import junk_flag
from pairsift.models.text.language import language_of
from pairsift.schemas.records import TextFlag
from pairsift.schemas.words import UNDETERMINED

Rows = Sequence[dict[str, Any]]
HUMAN = ("coco", "news-en", "wiki-en", "blog-en", "web-zh")


def read(path: Path) -> Rows:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def labelled_texts(data: Path) -> Rows:
    with Path(__file__).with_name("text_labels.csv").open(encoding="utf-8") as file:
        labels = list(csv.DictReader(file))
    sets = {name: read(data / name) for name in {label["file"] for label in labels}}
    return [
        {
            "text": sets[label["file"]][int(label["line"]) - 1]["text"],
            "lang": label["lang"],
            "junk": label["junk"] == "1",
        }
        for label in labels
    ]


def share(cases: Sequence[bool]) -> str:
    return f"{sum(cases):,} of {len(cases):,} ({sum(cases) / len(cases):.2%})"


def labelled(rows: Rows) -> None:
    flags = [junk_flag(row["text"]) for row in rows]
    # As in a score worker, a file name or a URL has no language.
    found = [
        (language_of("" if flag in (TextFlag.FILE_NAME, TextFlag.URL) else row["text"]), row["lang"])
        for row, flag in zip(rows, flags, strict=True)
    ]
    of_sound = [lang for (lang, true), row in zip(found, rows, strict=True) if true != UNDETERMINED and not row["junk"]]
    table = [
        ["a wrong language", share([lang not in (true, UNDETERMINED) for lang, true in found])],
        ["und", share([lang == UNDETERMINED for lang, _ in found])],
        ["und, of sound texts that have a language", share([lang == UNDETERMINED for lang in of_sound])],
        ["junk missed", share([not flag for row, flag in zip(rows, flags, strict=True) if row["junk"]])],
        ["sound text flagged", share([bool(flag) for row, flag in zip(rows, flags, strict=True) if not row["junk"]])],
    ]
    print_table("The labelled alt texts", ["", "texts"], table)


def captions(rows: Rows) -> None:
    table = []
    for lang in dict.fromkeys(row["lang"] for row in rows):
        texts, wrong = [row["text"] for row in rows if row["lang"] == lang], "de" if lang == "en" else "en"
        table.append(
            [
                lang,
                share([language_of(text) == lang for text in texts]),
                share([language_of(text, lang) != lang for text in texts]),
                share([language_of(text, wrong) == lang for text in texts]),
            ]
        )
    print_table("flickr8k's test split", ["", "detected", "right tag overruled", "wrong tag corrected"], table)


def flagged(sets: dict[str, Rows]) -> None:
    table = [[name, share([bool(junk_flag(row["text"])) for row in rows])] for name, rows in sets.items()]
    print_table("Flagged as junk", ["", "texts"], table)


def cost(sets: dict[str, Rows]) -> None:
    def microseconds(rows: Rows, tagged: bool) -> str:
        start = time.process_time()
        for row in rows:
            junk_flag(row["text"])
            language_of(row["text"], row.get("lang", "en") if tagged else None)
        return f"{(time.process_time() - start) / len(rows) * 1e6:.0f}"

    table = [[name, microseconds(rows, tagged=False), microseconds(rows, tagged=True)] for name, rows in sets.items()]
    print_table("Microseconds of CPU for a text's language and flag", ["", "no tag", "tagged"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    data = parser.parse_args().data
    both = (*read(data / "flickr8k/captions.jsonl"), *read(data / "flickr8k/more_languages.jsonl"))
    flickr = [row for row in both if row["split"] == "test"]
    labelled(labelled_texts(data))
    captions(flickr)
    flagged({"flickr8k": flickr} | {name: read(data / name / "pairs.jsonl") for name in HUMAN})
    cost({"alt-texts": read(data / "alt-texts/texts.jsonl"), "flickr8k": flickr})


if __name__ == "__main__":
    main()
