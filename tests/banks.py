"""Pairs with made-up embeddings, and policies with banks of them."""

import hashlib
from dataclasses import replace

import numpy as np

from pairsift.models.signals.margin import Bank
from pairsift.models.signals.signal_set import SignalSet
from pairsift.models.signals.vectors import pack, unpack
from pairsift.schemas.policy.assets import asset_digest, join_assets
from pairsift.schemas.policy.file import parse_policy
from pairsift.schemas.records import Signals
from pairsift.schemas.routing.decide import verdict_on
from tests.support import B32, PHOTO, proposal

WIDTH = 256


def embeddings(count, seed=0, width=WIDTH):
    """Texts that fit their pictures from not at all to well."""
    random = np.random.default_rng(seed)
    images = random.normal(size=(count, width))
    texts = random.uniform(0, 0.5, (count, 1)) * images + random.normal(size=images.shape)
    return [(rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32) for rows in (images, texts)]


def embedded(measured, image, text):
    vectors = pack(measured.fingerprint, image, text)
    return replace(measured, score=float(image @ text), vectors=vectors, signals=Signals(embedded=True))


def embedded_feed(count, seed=0):
    proposals = []
    for n, (image, text) in enumerate(zip(*embeddings(count, seed), strict=True)):
        file = f"image {seed} {n}".encode()
        made = proposal(f"pair {seed} {n}", image=file, lang=["en", "zh"][n % 2])
        facts = replace(PHOTO, sha256=hashlib.sha256(file).hexdigest())
        pair = replace(made.pair, key=f"key{n}", source=f"site{n % 3}", metadata=f'{{"punsafe": {n % 10 / 10}}}')
        measured = embedded(replace(made.measurements, image=facts), image, text)
        proposals.append(replace(made, pair=pair, measurements=measured))
    return proposals


def bank_of(proposals):
    return Bank(*unpack([made.measurements.vectors for made in proposals])).asset()


def banked(low, more="", **banks):
    """A policy for clip-b32 with these banks, by language."""
    names = "".join(f'{lang} = "{asset_digest(asset)}"\n' for lang, asset in banks.items())
    toml = f'fingerprint = "{B32.policy.fingerprint}"\n[default]\nlow = {low}\nhigh = 1.0\n[banks]\n{names}{more}\n'
    return parse_policy(join_assets(toml, {asset_digest(asset): asset for asset in banks.values()}), "banked.toml")


def judged_under(file, proposals, version=1):
    """The verdicts that a router would give, with their margins and fields."""
    signals = SignalSet(file)
    return [
        verdict_on(replace(p, measurements=signals.needs.with_fields(p.measurements, p.pair)), file.policy, version)
        for p in signals.derive_in(proposals)
    ]
