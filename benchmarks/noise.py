"""How near the noise estimate comes to the truth, on feeds of 2,000 pairs from flickr8k's test split.

python -m benchmarks.noise
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2

from benchmarks.embeddings import Store, print_table
from benchmarks.flickr import DATA, flickr_rows
from benchmarks.simulation import Corpus, noisy_feed
from pairsift.models.noise.estimate import Evidence, estimate
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Route
from pairsift.schemas.routing.decide import decide

Order = Callable[[Corpus, np.random.Generator], NDArray[np.int64]]


def shuffled(corpus: Corpus, random: np.random.Generator) -> NDArray[np.int64]:
    return random.permutation(len(corpus.texts))


def clustered(corpus: Corpus, random: np.random.Generator) -> NDArray[np.int64]:
    return np.argsort(kmeans2(corpus.image_vectors, 20, minit="points", seed=random)[1], kind="stable")


def drifting(corpus: Corpus, random: np.random.Generator) -> NDArray[np.int64]:
    """Along the pictures' first principal component, so that the start and the end are as unlike as can be."""
    centred = corpus.image_vectors - corpus.image_vectors.mean(0)
    return np.argsort(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] * random.choice([-1, 1]), kind="stable")


def trials(
    corpus: Corpus, policy: Policy, feeds: int, order: Order, swapped: float, junk: float, scouted: bool = True
) -> NDArray[np.float64]:
    """For each feed: the error in the feed, the error among accepted pairs, and whether each interval covers."""
    results = []
    for seed in range(feeds):
        random = np.random.default_rng([seed, round(100 * swapped), round(100 * junk)])
        feed = noisy_feed(corpus, policy, order(corpus, random), swapped, junk, random, scouted)
        evidence, accepted = Evidence(), [decide(m, policy).route is Route.ACCEPT for m, _ in feed]
        for (m, _), kept in zip(feed, accepted, strict=True):
            evidence.add(m, policy, kept)
        noise, is_noise = estimate({corpus.lang: evidence}, {}), np.array([bad for _, bad in feed])
        both = ((noise.feed, is_noise.mean()), (noise.accepted, is_noise[accepted].mean()))
        results.append([e.rate - truth for e, truth in both] + [e.low <= truth <= e.high for e, truth in both])
    return np.array(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--languages", nargs="+", default=["en", "zh", "ar"])
    parser.add_argument("--feeds", type=int, default=10, help="for each case")
    parser.add_argument("--coverage-feeds", type=int, default=500)
    arguments = parser.parse_args()
    store, test = Store("siglip2-b16"), flickr_rows(arguments.data, "test")

    shares = (0, 0.1, 0.3, 0.5)
    cases = {
        "swaps": [(shuffled, share, 0) for share in shares],
        "swaps and junk": [(shuffled, share / 2, share / 2) for share in shares[1:]],
        "sorted file": [(order, share, 0) for share in shares for order in (clustered, drifting)],
        "clustered stream": [(clustered, share, 0, False) for share in shares],
        "drifting stream": [(drifting, share, 0, False) for share in shares],
    }
    for lang in arguments.languages:
        photos, texts = ([row[name] for row in test if row["lang"] == lang] for name in ("image", "text"))
        corpus, table = Corpus(lang, photos, texts, store.images(photos), store.texts(texts)), []
        for name, settings in cases.items():
            errors = np.abs(np.concatenate([trials(corpus, store.policy, arguments.feeds, *case) for case in settings]))
            within = f"{(errors[:, 0] <= 0.04).sum()} of {len(errors)}"
            table.append(
                [name, f"{errors[:, 0].mean():.3f}", f"{errors[:, 0].max():.3f}", within, f"{errors[:, 1].max():.3f}"]
            )
        print_table(lang, ["feed", "mean error", "largest", "within 0.04", "largest among accepted"], table)
        bias, _, covered, covered_accepted = trials(
            corpus, store.policy, arguments.coverage_feeds, shuffled, 0.3, 0
        ).mean(0)
        print(
            f"\nAt 30%: bias {bias:+.3f}; the interval covers {covered:.1%}, and {covered_accepted:.1%} among accepted."
        )


if __name__ == "__main__":
    main()
