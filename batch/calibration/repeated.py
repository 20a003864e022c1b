"""Finds the pictures that a feed repeats with many unrelated texts, such as a site's "no image" picture."""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pairsift.batch.calibration.observations import Observation, embeddings_of
from pairsift.models.clip.embedder import Embeddings
from pairsift.models.noise.decoys import SAME_PICTURE
from pairsift.models.signals.repeated_image import MANY, MIN_FITTING, RepeatedImage
from pairsift.models.signals.vectors import STORED, arrays_in, asset_of
from pairsift.schemas.policy.assets import asset_digest
from pairsift.schemas.policy.file import PolicyFile, shipped_for
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import Rule, SignalSetup

NAME = RepeatedImage.name
SEARCHED_PAIRS, SEARCHED_PICTURES = 8192, 1024
# A picture has many texts if it has MANY, or if it has FEW and that is OUTLIER times what the others have.
FEW, OUTLIER = 10, 4
MAX_PICTURES = 256


class RepeatedPictures:
    """The repeated pictures that a base policy knows, together with those found in a sample of the feed."""

    def __init__(self, sample: Sequence[Observation], base: PolicyFile) -> None:
        setup = base.policy.signals.get(NAME)
        known = setup.assets.get("pictures") if setup else None
        self._images: list[Embeddings] = list(arrays_in(base.assets[known])["images"]) if known else []
        found = _repeated(self.without(sample[:SEARCHED_PAIRS]), base)
        self._images = [*found, *self._images][:MAX_PICTURES]
        self.found = len(found)

    def without(self, sample: Sequence[Observation]) -> list[Observation]:
        """Returns the pairs that have other pictures."""
        if not (self._images and sample):
            return list(sample)
        nearest = RepeatedImage({"images": np.stack(self._images)}).derive(*embeddings_of(sample))
        return [seen for seen, cosine in zip(sample, nearest, strict=True) if cosine <= SAME_PICTURE]

    def added_to(self, policy: Policy) -> tuple[Policy, dict[str, bytes]]:
        """Returns the policy with a rule against these pictures, and the asset that it then needs."""
        if not self.found:
            return policy, {}
        digest = asset_digest(asset := asset_of(images=np.stack(self._images).astype(STORED)))
        signals = policy.signals | {NAME: SignalSetup(assets={"pictures": digest})}
        rules = policy.rules if NAME in policy.rules else {NAME: Rule(signal=NAME, max=SAME_PICTURE), **policy.rules}
        return policy.model_copy(update={"signals": signals, "rules": rules}), {digest: asset}


def _repeated(sample: Sequence[Observation], base: PolicyFile) -> list[Embeddings]:
    if len(sample) < FEW:
        return []
    images, texts = embeddings_of(sample)
    groups = _copies(images)
    counts = [len({sample[row].text for row in rows}) for rows in groups]
    found = []
    for n, rows in enumerate(groups):
        usual = statistics.median(counts[:n] + counts[n + 1 :] or [1]) if counts[n] >= FEW else MANY
        if counts[n] < min(max(FEW, OUTLIER * usual), MANY) or _fitting(sample, rows, base) >= MIN_FITTING:
            continue
        if not _told_apart(images[rows], texts[rows]):
            # The picture nearest to the group's middle has the most of its copies in reach.
            found.append(images[rows[(images[rows] @ images[rows].mean(0)).argmax()]])
    return found


def _copies(images: Embeddings) -> list[NDArray[np.intp]]:
    """Groups the rows by picture. A picture with many rows is all but sure to have one among the first."""
    groups, free = [], np.ones(len(images), np.bool_)
    for row, same in enumerate(images[:SEARCHED_PICTURES] @ images.T > SAME_PICTURE):
        if free[row]:
            groups.append(np.flatnonzero(same & free))
            free &= ~same
    return groups


def _fitting(sample: Sequence[Observation], rows: NDArray[np.intp], base: PolicyFile) -> float:
    """Returns the share of these pairs that score as high as a true caption does.

    Decoys cannot tell, since a blank picture suits an unrelated text better than a photo of something else does.
    """
    measured = [sample[row].measurements for row in rows]
    # A true caption in a language that the model cannot read scores low too.
    measured = [m for m in measured if m.lang not in base.policy.unreadable] or measured
    if shipped := shipped_for(base.policy.fingerprint):
        return statistics.fmean(m.score >= shipped.policy.band_for(m.lang).low for m in measured)
    others = np.delete([seen.measurements.score for seen in sample], rows)
    usual = np.quantile(others, 0.4) if len(others) else -1
    return statistics.fmean(m.score >= usual for m in measured)


def _told_apart(images: Embeddings, texts: Embeddings) -> bool:
    """Says whether the texts prefer their own pictures to the group's others, as with one shop's similar products."""
    scores = texts[:SEARCHED_PICTURES] @ images[:SEARCHED_PICTURES].T
    scores -= scores.mean(0)
    lead = np.diag(scores) - scores.mean(1)
    return bool(lead.mean() > 1e-4 + 3 * lead.std() / np.sqrt(len(lead)))
