"""Made-up embeddings, for statistics that need more pairs than a test has time to score."""

import hashlib

import numpy as np

from benchmarks.simulation import Corpus, noisy_feed
from pairsift.schemas.policy.model import Band, Policy

POLICY = Policy(fingerprint="synthetic", default=Band(low=0.3, high=1.0))


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def corpus(count=1500, lang="en", blur=1.0, captions=1, readable=True, seed=0):
    """Pictures from ten sites in turn. A site's pictures are alike, and later ones suit any text better."""
    random = np.random.default_rng(seed)
    photos = count // captions
    site, common = np.arange(photos) * 10 // photos, random.normal(size=128)
    content = np.repeat(0.5 * random.normal(size=(10, 128))[site] + random.normal(size=(photos, 128)), captions, 0)
    images = content + np.repeat(site, captions)[:, None] * 0.04 * common
    texts = content + blur * random.normal(size=content.shape) + 0.5 * common
    if not readable:
        texts = 3 * common + random.normal(size=content.shape) * 0.3
    names = [hashlib.sha256(f"{seed} {n // captions}".encode()).hexdigest() for n in range(count)]
    words = [" ".join("".join(random.choice(list("abcdefghijkl"), 4)) for _ in range(5)) for _ in range(count)]
    return Corpus(lang, names, words, unit(images), unit(texts))


def feed(source, swapped=0.0, junk=0.0, in_order=False, scouted=True, seed=0):
    random, count = np.random.default_rng(seed), len(source.texts)
    order = np.arange(count) if in_order else random.permutation(count)
    return noisy_feed(source, POLICY, order, swapped, junk, random, scouted)
