"""Chooses a feed's banks, and profiles its sample on the margin against them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pairsift.batch.calibration.calibrate import OPEN, unreadable_languages
from pairsift.batch.calibration.observations import Observation, embeddings_of
from pairsift.batch.calibration.pool import MIN_PICTURES, MIN_TEXTS, Pool
from pairsift.batch.calibration.profile import FeedProfile, Profile, histogram, is_candidate, step
from pairsift.batch.calibration.repeated import RepeatedPictures
from pairsift.batch.calibration.sample import PER_LANGUAGE, FeedSample
from pairsift.models.noise.estimate import MIN_PAIRS, Evidence, Legibility
from pairsift.models.signals.margin import Bank
from pairsift.schemas.policy.assets import asset_digest
from pairsift.schemas.policy.model import DEFAULT_BANK, Policy, subject_key
from pairsift.schemas.words import UNDETERMINED

MAX_BANKS = 16  # This many languages can have a bank of their own. Each adds about 2 MB to a policy's file.
DOMINANT = 0.8  # A language with this share of the pictures lends its bank to the default.
LOOK_ALIKES_PASSING = 0.06
# Texts with this echo whose scores differ by less than this deviation say next to nothing to the model.
FAINT_ECHO, FAINT_SPREAD = 0.4, 0.015


@dataclass(slots=True, eq=False)
class Group:
    """The sample of some languages, or of one subject. `repeats` counts the pairs left out for their picture."""

    pairs: list[Observation]
    repeats: int
    labelled: list[Observation]
    pictures: list[Observation]


class SampledProfile(Profile):
    """The profile of a group. Its evidence needs no bank, and its histograms are empty until `judge` is given one."""

    def __init__(self, group: Group, rules: Policy) -> None:
        super().__init__(Evidence(pairs=group.repeats, junk=group.repeats), on_margin=True)
        self.group, self.pool, self._rules, self._spread = group, Pool(group.pictures), rules, np.inf
        ranks = self.pool.ranks(*embeddings_of(group.pairs)) if self.is_enough else [None] * len(group.pairs)
        for seen, decoys in zip(group.pairs, ranks, strict=True):
            self.evidence.add(replace(seen.measurements, decoys=decoys), rules)
        if self.is_enough:
            echoes, self._spread = self.pool.echoes()
            self.evidence.echoes, self.evidence.echo = len(echoes), sum(echoes)

    @property
    def is_enough(self) -> bool:
        return self.pool.is_enough and bool(self.group.pairs)

    def legibility(self) -> Legibility:
        evidence = self.evidence
        is_faint = self._spread < FAINT_SPREAD and evidence.echo > FAINT_ECHO * evidence.echoes
        return Legibility.UNREADABLE if is_faint and evidence.mismatched >= 0.5 else evidence.legibility(MIN_PICTURES)

    def judge(self, bank: Bank) -> None:
        for rows, count in ((self.group.pairs, self.count), (self.group.labelled, self.count_label)):
            if rows := [seen for seen in rows if is_candidate(seen, self._rules)]:
                for seen, margin in zip(rows, bank.margins(*embeddings_of(rows), 0).own.tolist(), strict=True):
                    count(seen, margin)
        self.decoys = histogram(self.pool.decoys(bank))
        edges = (float(np.quantile(near, 1 - LOOK_ALIKES_PASSING)) for near in self.pool.look_alike_decoys(bank))
        self.lowest = step(max(edges, default=-1))


class SampledFeed(FeedProfile):
    """A feed's profiles on the margin. `banks` names each bank's asset, and is empty if the sample is too small.

    Only the rules of `rules` turn pairs away before the band does. The other settings come from `base`.
    """

    needed = f"{MIN_PICTURES} different pictures and {MIN_TEXTS} different texts"

    def __init__(
        self, sample: FeedSample, repeated: RepeatedPictures, base: Policy, rules: Policy, unreadable: Collection[str]
    ) -> None:
        super().__init__(base)
        self._sample, self._repeated, self._applied = sample, repeated, rules
        self.banks: dict[str, str] = {}
        self.assets: dict[str, bytes] = {}
        profiles = {lang: self._profile([lang]) for lang in sample.languages}
        self._languages.update(profiles)
        marked = unreadable_languages(self, unreadable)
        readable = {lang: profile for lang, profile in profiles.items() if lang not in marked}
        self._default = self._profile(list(readable))
        if not self._default.is_enough:
            self._languages.update((lang, Profile(Evidence(pairs=sample.counts[lang]))) for lang in readable)
            return

        fitted = {lang: each for lang, each in readable.items() if each.is_enough and lang != UNDETERMINED}
        pictures = sum(len(profile.pool) for profile in readable.values())
        dominant = (profile for profile in fitted.values() if len(profile.pool) >= DOMINANT * pictures)
        default_bank = next(dominant, self._default).pool.bank
        self.banks = {DEFAULT_BANK: self._stored(default_bank)}
        self.banks |= {lang: bank for lang, bank in base.banks.items() if lang not in (DEFAULT_BANK, *fitted)}
        for lang, profile in fitted.items():
            bank = default_bank
            if len(self.banks) <= MAX_BANKS:
                self.banks[lang] = self._stored(bank := profile.pool.bank)
            profile.judge(bank)
            self._add_subjects(lang, profile.group, bank)
        # The default band is fitted to the pairs that it will judge, if there are enough of them and no labels.
        rest = self._profile([lang for lang in readable if lang not in fitted and lang not in base.banks])
        if rest.is_enough and not self._default.group.labelled:
            self._default = rest
        self._default.judge(default_bank)
        if not base.banks:  # Nothing that was set on the score holds on the margin.
            cleared = {"default": OPEN, "languages": {}, "domains": {}, "recaption_below": None}
            self.rules = base.model_copy(update=cleared)

    def pooled(self, langs: Collection[str]) -> Profile:
        return self._default

    def _profile(self, langs: Sequence[str]) -> SampledProfile:
        sample, without = self._sample, self._repeated.without
        pairs = sample.pairs.of(langs)[:PER_LANGUAGE]
        kept, labelled = without(pairs), without(sample.labelled.of(langs)[:PER_LANGUAGE])
        group = Group(kept, len(pairs) - len(kept), labelled, without(sample.pictures.of(langs)))
        return SampledProfile(group, self._applied)

    def _add_subjects(self, lang: str, group: Group, bank: Bank) -> None:
        subjects: dict[str, Group] = {}
        for part in ("pairs", "labelled", "pictures"):
            for seen in getattr(group, part):
                if name := subject_key(seen.measurements.domain):
                    getattr(subjects.setdefault(name, Group([], 0, [], [])), part).append(seen)
        for name, own in sorted(subjects.items()):
            if len(own.pairs) >= MIN_PAIRS and (profile := SampledProfile(own, self._applied)).is_enough:
                profile.judge(bank)
                self.domains[lang, name] = profile

    def _stored(self, bank: Bank) -> str:
        digest = asset_digest(asset := bank.asset())
        self.assets[digest] = asset
        return digest
