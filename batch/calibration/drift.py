"""Checks whether a policy's bands still let in the share of mismatches that they were fitted to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pairsift.batch.calibration.observations import Observation
from pairsift.batch.calibration.pool import Pool
from pairsift.batch.calibration.repeated import RepeatedPictures
from pairsift.batch.calibration.sample import FeedSample
from pairsift.models.signals.margin import Bank
from pairsift.models.signals.vectors import arrays_in
from pairsift.schemas.policy.file import PolicyFile
from pairsift.schemas.policy.model import DEFAULT_BANK, Band


@dataclass(frozen=True, slots=True)
class DecoysPassing:
    """The share of decoys that pass one band now. `target` is None for a band that was not fitted with a bank."""

    band: str  # This is a language, or `default`.
    pictures: int
    share: float
    target: float | None


def decoys_passing(recent: Iterable[Observation], file: PolicyFile) -> list[DecoysPassing]:
    """Measures each language's band, and the default band, if `recent` has 50 different pictures for it.

    The decoys are other pictures of `recent`, so the result follows the feed while the bank stays as it was. Pairs
    that a domain's band judges are left out, and so are pairs with no embeddings.
    """
    policy, sample = file.policy, FeedSample(file.policy)
    for seen in recent:
        m = seen.measurements
        is_plain = policy.band_for(m.lang, m.domain) is policy.band_for(m.lang)
        if m.vectors and policy.holds_for(m) and m.lang not in policy.unreadable and is_plain:
            sample.add(seen)
    repeated, groups = RepeatedPictures([], file), defaultdict[str, list[str]](list)
    for lang in sample.languages:
        groups[lang if lang in policy.languages or lang in policy.banks else DEFAULT_BANK].append(lang)
    found = []
    for name, langs in groups.items():
        if (pool := Pool(repeated.without(sample.pictures.of(langs)))).is_enough:
            digest = policy.bank_for(name)
            values = pool.decoys(Bank.load(arrays_in(file.assets[digest])) if digest else None)
            band: Band = policy.band_for(name)
            share = float(((band.low <= values) & (values <= band.high)).mean())
            found.append(DecoysPassing(name, len(pool), share, band.target))
    return found
