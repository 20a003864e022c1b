"""What calibration without labels keeps and lets in, with 40% of each set's texts swapped within the set.

    python -m benchmarks.margin

Pairs are judged by the band alone. An outside mismatch is a text whose true picture is not in the feed.
"""

import argparse
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.embeddings import Store, print_table
from benchmarks.flickr import DATA, read_rows
from benchmarks.simulation import Corpus, observed
from pairsift.batch.calibration.calibrate import Aim
from pairsift.batch.calibration.observations import Observation
from pairsift.jobs.calibrate import Calibrator
from pairsift.models.signals.signal_set import SignalSet
from pairsift.models.text.junk import junk_flag
from pairsift.models.text.language import language_of
from pairsift.schemas.policy.file import PolicyFile, load_policy
from pairsift.schemas.routing.decide import count_in_band

MODEL, SWAPPED = "siglip2-b16", 0.4
# Each set should keep at least the first share of its true pairs, and accept at most the second share of its swaps.
GOALS = {
    "web-zh": (0.72, 0.06),
    "blog-en": (0.82, 0.06),
    "news-en": (0.85, 0.05),
    "wiki-en": (0.9, 0.03),
    "en": (0.98, 0.02),
}
MIXED_GOAL = 0.1
LANGUAGES = ("zh", "ja", "hi", "uk", "ar", "cs")


class Sets:
    """The web sets by name, and one caption for each of flickr8k's test photos by language."""

    def __init__(self, data: Path) -> None:
        self.data, self.store, self.base = data, Store(MODEL), load_policy(MODEL)
        self.corpus, self._rows = cache(self._corpus), cache(read_rows)

    def _corpus(self, name: str) -> Corpus:
        if (self.data / name).is_dir():
            rows = read_rows(self.data / name / "pairs.jsonl")
        else:
            rows = [
                row
                for file in ("captions", "more_languages")
                for row in self._rows(self.data / f"flickr8k/{file}.jsonl")
            ]
            rows = [row for row in rows if row["lang"] == name and row["split"] == "test"]
            rows = list({row["image"]: row for row in reversed(rows)}.values())
        paths, texts = [row["image"] for row in rows], [row["text"] for row in rows]
        photos = [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in paths]
        return Corpus(rows[0].get("lang"), photos, texts, self.store.images(paths), self.store.texts(texts))

    def pairs(self, name: str, pictures: Sequence[int], texts: Sequence[int]) -> list[Observation]:
        """Joins each of these pictures with the text at the same place, and detects its language and its junk."""
        corpus, found = self.corpus(name), []
        for seen in observed(corpus, self.base.policy, pictures, texts):
            lang, flag = language_of(seen.text, corpus.lang), junk_flag(seen.text)
            found.append(replace(seen, measurements=replace(seen.measurements, lang=lang, text_flag=flag)))
        return found

    def swapped(
        self, name: str, seed: int, rows: NDArray[np.int64] | None = None
    ) -> tuple[list[Observation], NDArray[np.bool_]]:
        """Returns a feed, and which of its pairs are true."""
        rows = np.arange(len(self.corpus(name).texts)) if rows is None else rows
        texts, swaps = rows.copy(), np.random.default_rng(seed).permutation(len(rows))[: round(SWAPPED * len(rows))]
        texts[swaps] = rows[np.roll(swaps, 1)]
        return self.pairs(name, rows, texts), texts == rows

    def fit(self, feed: Sequence[Observation], **aim: float) -> PolicyFile:
        return Calibrator(Aim(**aim)).fit(feed, self.base, "benchmark").file


def in_band(feed: Sequence[Observation], file: PolicyFile) -> NDArray[np.bool_]:
    policy, measured = file.policy, SignalSet(file).derive([seen.measurements for seen in feed])
    return np.array([count_in_band([policy.banded(m)], policy.band_for(m.lang)) for m in measured]) > 0


def shares(feed: Sequence[Observation], true: NDArray[np.bool_], file: PolicyFile) -> tuple[float, float]:
    passes = in_band(feed, file)
    return passes[true].mean(), passes[~true].mean()


def outside(sets: Sets, name: str, seed: int) -> float:
    """Calibrates on four fifths of a set, and returns how often the other fifth's texts pass with its pictures."""
    random = np.random.default_rng(seed)
    count = len(sets.corpus(name).texts)
    left_out, rows = np.split(random.permutation(count), [count // 5])
    mismatches = sets.pairs(name, random.choice(rows, 1000), random.choice(left_out, 1000))
    return in_band(mismatches, sets.fit(sets.swapped(name, seed, rows)[0])).mean()


def alone(sets: Sets, seeds: range) -> None:
    table = []
    for name, (keep, let_in) in GOALS.items():
        feeds = [sets.swapped(name, seed) for seed in seeds]
        before = np.mean([shares(*feed, sets.base) for feed in feeds], 0)
        kept, accepted = np.array([shares(feed, true, sets.fit(feed)) for feed, true in feeds]).T
        figures = (*before, kept.mean(), accepted.mean(), np.mean([outside(sets, name, seed) for seed in seeds[:5]]))
        met = f"{((kept >= keep) & (accepted <= let_in)).sum()} of {len(seeds)}"
        table.append([name, f"{len(feeds[0][0]):,}", *(f"{share:.1%}" for share in figures), met])
    headings = ["pairs", "shipped: kept", "swaps accepted", "calibrated: kept", "swaps accepted", "outside", "goal met"]
    print_table("Each set alone", ["", *headings], table)


def mixed(sets: Sets, seeds: range) -> None:
    results = []
    for seed in seeds:
        feeds = [sets.swapped(name, seed) for name in GOALS]
        file = sets.fit([seen for feed, _ in feeds for seen in feed])
        results.append([shares(*feed, file) for feed in feeds])
    table = [
        [
            name,
            f"{kept.mean():.1%}",
            f"{swaps.mean():.1%}",
            f"{swaps.max():.1%}",
            f"{(swaps <= MIXED_GOAL).sum()} of {len(seeds)}",
        ]
        for name, (kept, swaps) in zip(GOALS, np.transpose(results, (1, 2, 0)), strict=True)
    ]
    print_table("All sets in one feed", ["", "kept", "own swaps accepted", "at worst", "goal met"], table)


def languages(sets: Sets, seeds: range) -> None:
    results = {}
    for lang in (*LANGUAGES, "de"):
        corpus, figures = sets.corpus(lang), []
        scores = corpus.text_vectors @ corpus.image_vectors.T
        on_score = (np.diag(scores) >= np.quantile(scores[~np.eye(len(scores), dtype=np.bool_)], 0.99)).mean()
        for feed, true in (sets.swapped(lang, seed) for seed in seeds[:2]):
            files = (sets.fit(feed, mismatch_rate=0.01), sets.fit(feed))
            figures.append([on_score, *(share for file in files for share in shares(feed, true, file))])
        results[lang] = np.mean(figures, 0)
    results["the first six"] = np.mean([results[lang] for lang in LANGUAGES], 0)
    headings = ["score at 1%: kept", "margin at 1%: kept", "swaps accepted", "default: kept", "swaps accepted"]
    table = [[name, *(f"{share:.1%}" for share in figures)] for name, figures in results.items()]
    print_table("flickr8k's languages", ["", *headings], table)


def main() -> None:
    parts = {part.__name__: part for part in (alone, mixed, languages)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    sets = Sets(arguments.data)
    for name in arguments.only:
        parts[name](sets, range(100, 100 + arguments.seeds))  # The settings were chosen on lower seeds.


if __name__ == "__main__":
    main()
