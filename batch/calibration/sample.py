"""Samples a feed's pairs by hash, so that a sample depends neither on their order nor on how often they come."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

from pairsift.batch.calibration.observations import Observation
from pairsift.batch.calibration.profile import is_candidate
from pairsift.schemas.policy.model import Policy

PER_LANGUAGE = 4096
IN_ALL = 32_768  # One sample of this size takes about 150 MB.
KEPT_CHARS = 500


class LowestHashes:
    """Keeps each language's pairs with the lowest keys. Of the pairs that share a key, it keeps the lowest id.

    If the languages together would hold more than IN_ALL, each gets half as much room.
    """

    def __init__(self, key: Callable[[Observation], str]) -> None:
        self._key, self._room, self._held = key, PER_LANGUAGE, 0
        self._rows = defaultdict[str, dict[str, Observation]](dict)
        self._highest: dict[str, str] = {}  # A language that has been full takes no key over this one.

    def add(self, seen: Observation) -> None:
        lang, key = seen.measurements.lang, self._key(seen)
        rows = self._rows[lang]
        if key > self._highest.get(lang, key) or (key in rows and rows[key].id <= seen.id):
            return
        self._held += key not in rows and len(rows) < self._room
        rows[key] = seen
        if len(rows) > 1.25 * self._room:
            self._trim(lang)
        while self._held > IN_ALL:
            self._room //= 2
            for other in self._rows:
                self._trim(other)
            self._held = sum(map(len, self._rows.values()))

    def of(self, langs: Collection[str]) -> list[Observation]:
        """Returns the sample of these languages, with the lowest key first."""
        rows: list[Observation] = []
        for lang in self._rows.keys() & set(langs):
            self._trim(lang)
            rows += self._rows[lang].values()
        return sorted(rows, key=lambda seen: (self._key(seen), seen.id))

    def _trim(self, lang: str) -> None:
        if len(rows := self._rows[lang]) > self._room:
            keys = sorted(rows)[: self._room]
            self._rows[lang], self._highest[lang] = {key: rows[key] for key in keys}, keys[-1]


class FeedSample:
    """Three samples of the pairs that have embeddings: of all of them, of the labelled ones, and one for each picture.

    Junk is left out of the last. The rules of `base` have no say in it, because some depend on the order of the feed.
    """

    def __init__(self, base: Policy) -> None:
        self.junk_rules = base.model_copy(update={"rules": {}})
        self.counts = Counter[str]()
        self.pairs = LowestHashes(lambda seen: seen.id)
        self.labelled = LowestHashes(lambda seen: seen.id)
        self.pictures = LowestHashes(lambda seen: seen.measurements.image.sha256)

    def add(self, observation: Observation) -> None:
        m = replace(observation.measurements, decoys=None)  # A worker's decoys depend on what it saw before.
        seen = Observation(observation.id, observation.text[:KEPT_CHARS], m, observation.match)
        self.counts[m.lang] += 1
        self.pairs.add(seen)
        if is_candidate(seen, self.junk_rules):
            self.pictures.add(seen)
            if seen.match is not None:
                self.labelled.add(seen)

    @property
    def languages(self) -> list[str]:
        """The feed's languages, with the commonest first."""
        return sorted(self.counts, key=lambda lang: (-self.counts[lang], lang))
