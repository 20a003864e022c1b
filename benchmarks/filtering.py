"""What the shipped policies keep and let in, on flickr8k's test split and other held-out data.

    python -m benchmarks.filtering

A text's mismatches are all the other photos of its set. The language is detected, and the junk rules apply.
"""

import argparse
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from benchmarks.embeddings import Store, print_table
from benchmarks.flickr import DATA, LANGUAGES, flickr_rows, read_rows
from pairsift.models.clip.embedder import Embeddings
from pairsift.models.text.junk import junk_flag
from pairsift.models.text.language import language_of
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.policy.model import Policy

Rows = Sequence[dict[str, Any]]
TAGS = {"dog", "boy", "girl", "man", "woman", "child", "snow", "beach", "bike", "football", "horse", "bird", "pool"}


@dataclass
class Scores:
    texts: list[str]
    matrix: NDArray[np.float32]  # Texts by photos.
    own: NDArray[np.bool_]

    def shares(self, passes: NDArray[np.bool_]) -> tuple[float, float]:
        return passes[self.own].mean(), passes[~self.own].mean()

    def cell(self, passes: NDArray[np.bool_]) -> str:
        return "{:.1%} / {:.1%}".format(*self.shares(passes))

    def accepted(self, policy: Policy) -> NDArray[np.bool_]:
        langs = [language_of(text) for text in self.texts]
        low, high = np.array([(policy.band_for(lang).low, policy.band_for(lang).high) for lang in langs]).T[:, :, None]
        sound = [
            not junk_flag(text) and lang not in policy.unreadable for text, lang in zip(self.texts, langs, strict=True)
        ]
        return (low <= self.matrix) & (self.matrix <= high) & np.array(sound)[:, None]

    def passing(self, share: float) -> float:
        return float(np.quantile(self.matrix[~self.own], 1 - share))


def score(store: Store, rows: Rows, embed: Callable[[Sequence[str]], Embeddings] | None = None) -> Scores:
    photos, texts = sorted({row["image"] for row in rows}), [row["text"] for row in rows]
    own = np.array([row["image"] for row in rows])[:, None] == np.array(photos)
    return Scores(texts, (embed or store.texts)(texts) @ store.images(photos).T, own)


def of(rows: Rows, lang: str) -> Rows:
    return [row for row in rows if row["lang"] == lang]


def shipped(store: Store, data: Path) -> None:
    test = flickr_rows(data, "test", captions=6)
    sets = {lang: of(test, lang) for lang in LANGUAGES} | {
        name: read_rows(data / name / "pairs.jsonl") for name in ("coco", "web-zh")
    }
    table = []
    for name, rows in sets.items():
        scores = score(store, rows)
        over = np.mean(
            [
                s > store.policy.band_for(language_of(t)).high
                for t, s in zip(scores.texts, scores.matrix[scores.own], strict=True)
            ]
        )
        shares = (*scores.shares(scores.accepted(store.policy)), over)
        table.append([name, f"{len(rows):,}", *(f"{share:.1%}" for share in shares)])
    print_table("The shipped policy", ["", "pairs", "kept", "mismatches accepted", "over high"], table)


def recipes(store: Store, data: Path) -> None:
    rows = flickr_rows(data, "test", photos=300, captions=1)
    stores = (store, Store("clip-b32"), Store("clip-l14"))
    scored = {lang: [score(each, of(rows, lang)) for each in stores] for lang in LANGUAGES}
    # DataComp cuts a whole pool at once. Here the pool is the six languages, with 40% of the captions swapped.
    top = next(
        t
        for t in np.arange(0, 1, 0.0005)
        if np.mean([np.dot(s[2].shares(s[2].matrix >= t), (0.6, 0.4)) for s in scored.values()]) <= 0.3
    )
    classic = load_policy("classic").policy
    table = [
        [
            lang,
            ours.cell(ours.accepted(store.policy)),
            l14.cell(l14.accepted(classic)),
            b32.cell(b32.matrix >= 0.28),
            l14.cell(l14.matrix >= top),
        ]
        for lang, (ours, b32, l14) in scored.items()
    ]
    print_table("Recipes: kept / mismatches accepted", ["", "pairsift", "classic", "LAION", "DataComp"], table)


def long_captions(store: Store, data: Path) -> None:
    rows = flickr_rows(data, "test", photos=300, captions=5)
    table = []
    for lang in ("en", "de"):
        by_photo = {
            image: " ".join(row["text"] for row in group)
            for image, group in itertools.groupby(of(rows, lang), lambda row: row["image"])
        }
        photos, joined = list(by_photo), list(by_photo.values())
        cases = {
            "five captions joined": joined,
            "the same, then three other photos' captions": [
                " ".join((joined * 2)[n : n + 4]) for n in range(len(joined))
            ],
        }
        for name, texts in cases.items():
            pairs = [{"image": photo, "text": text} for photo, text in zip(photos, texts, strict=True)]
            both = (score(store, pairs, embed) for embed in (store.openings, store.texts))
            beyond = np.mean([not store.scorer._fits(text) for text in texts])
            table.append(
                [f"{lang}: {name}", f"{beyond:.0%}", *(each.cell(each.accepted(store.policy)) for each in both)]
            )
    print_table("Long captions: kept / mismatches accepted", ["", "beyond the context", "cut", "in windows"], table)


def limits(store: Store, data: Path) -> None:
    hard = read_rows(data / "coco/hard_negatives.jsonl")
    english = of(flickr_rows(data, "test"), "en")
    sets = {
        "coco captions": hard,
        "the same with one wrong detail": [row | {"text": row["negative"]} for row in hard],
        "flickr8k captions": english,
        "one true word from them": [
            row | {"text": word} for row in english for word in TAGS & set(row["text"].split())
        ],
    }
    table = []
    for name, rows in sets.items():
        scores = score(store, rows)
        own = scores.matrix[scores.own]
        kept = scores.shares(scores.accepted(store.policy))[0]
        flagged = 2 * ((scores.matrix > own[:, None]).mean(1) > 0.5).mean()
        table.append([name, str(len(rows)), f"{own.mean():.3f}", f"{own.max():.3f}", f"{kept:.1%}", f"{flagged:.1%}"])
    print_table(
        "Wrong details and bare tags", ["", "pairs", "mean score", "highest", "accepted", "seen as noise"], table
    )


def chinese(store: Store, data: Path) -> None:
    def bare(text: str) -> str:
        return regex.sub(r"\p{P}+", " ", text).strip()

    cleanings = {
        "as it is": lambda text: text,
        "without punctuation": bare,
        "after 这是一张照片，": lambda text: f"这是一张照片，{text}",
        "after `a photo of`": lambda text: f"a photo of {bare(text)}",
        "a space between characters": lambda text: " ".join(bare(text)),
    }
    sets = (of(flickr_rows(data, "val", photos=600, captions=1), "zh"), read_rows(data / "web-zh/pairs.jsonl"))
    table = []
    for name, clean in cleanings.items():
        scored = (score(store, [row | {"text": clean(row["text"])} for row in rows]) for rows in sets)
        table.append([name, *(f"{s.shares(s.matrix >= s.passing(0.05))[0]:.1%}" for s in scored)])
    print_table("Chinese: kept while 5% of mismatches pass", ["text", "flickr8k val", "web-zh"], table)


def main() -> None:
    parts = {part.__name__: part for part in (shipped, recipes, long_captions, limits, chinese)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    store = Store("siglip2-b16")
    for name in arguments.only:
        parts[name](store, arguments.data)


if __name__ == "__main__":
    main()
