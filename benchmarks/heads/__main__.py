"""Writes a model's heads and embedded prompts to schemas/rule_sets/. It needs Debian's apt-get and dpkg-deb.

python -m benchmarks.heads siglip2-b16

The weights are fitted to drawn pictures alone. The test data's tuning part sets only each head's offset and scale, so
that one bound in a rule set means the same share of false alarms for every model.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from scipy.special import logit

from benchmarks.flickr import DATA
from benchmarks.heads import material, training_set
from benchmarks.heads.real import PHOTOS, TUNING, WEB, files_of
from pairsift.models.clip.scorer import Scorer
from pairsift.models.signals.head import HeadFile
from pairsift.models.signals.prompts import PromptOptions, Prompts
from pairsift.models.signals.vectors import asset_of
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.policy.rule_sets import RuleSet, numbers_folder, with_rules

ROUNDS = 330  # Each draws three or four pictures.
SHRINKAGE = 2  # The covariance gains this many times its mean variance, since real pictures vary in more ways.
# The shares of ordinary pictures that get a value over 0.5, and over 0.2.
FALSE_ALARMS = {"watermark": (0.007, 0.025), "placeholder": (0.002, 0.01)}


def discriminant(positives, negatives):
    """Returns the weights of Fisher's linear discriminant."""
    spread = (np.cov(positives.T) + np.cov(negatives.T)) / 2
    spread += SHRINKAGE * np.diag(spread).mean() * np.eye(len(spread))
    return np.linalg.solve(spread, positives.mean(0) - negatives.mean(0))


def head(name, weight, ordinary, fingerprint):
    strict, loose = np.quantile(ordinary @ weight, 1 - np.array(FALSE_ALARMS[name]))
    scale = logit(0.2) / (loose - strict)
    return HeadFile(scale * weight[None], np.array([-scale * strict]), fingerprint, [name])


def write_prompts(scorer, folder):
    for name, setup in with_rules(load_policy(scorer.name), RuleSet.T2I).policy.signals.items():
        if setup.kind == Prompts.name:
            arrays = PromptOptions.model_validate(setup.options).embedded(scorer)
            (folder / f"{name}.prompts.safetensors").write_bytes(asset_of(**arrays))


def write_heads(scorer, folder, data, work):
    def embed(files):
        return training_set.embed(scorer, list(files), work / "embeddings.sqlite")

    def real(names):
        return embed(itertools.chain.from_iterable(files_of(data, name, TUNING) for name in names))

    kinds, files = zip(*training_set.pictures(material.unpack(work / "packages"), ROUNDS), strict=True)
    images, kinds = embed(files), np.array(kinds)
    for name, is_positive, ordinary in (
        ("watermark", np.isin(kinds, ["tiled", "cornered"]), PHOTOS),
        ("placeholder", kinds == "placeholder", PHOTOS + WEB),
    ):
        weight = discriminant(images[is_positive], images[~is_positive])
        head(name, weight, real(ordinary), scorer.fingerprint).save(folder / f"{name}.safetensors")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--only-prompts", action="store_true")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=Path("build/heads"), help="For the packages and a cache.")
    arguments = parser.parse_args()
    scorer = Scorer(arguments.model)
    (folder := numbers_folder(scorer.fingerprint)).mkdir(exist_ok=True)
    write_prompts(scorer, folder)
    if not arguments.only_prompts:
        write_heads(scorer, folder, arguments.data, arguments.work)


if __name__ == "__main__":
    main()
