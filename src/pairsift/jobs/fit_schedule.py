"""Decides when a stream is calibrated again, and which pairs are replayed then. It reads and writes nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pairsift.batch.calibration.drift import DecoysPassing
from pairsift.batch.calibration.observations import Observation
from pairsift.batch.calibration.pool import BANK_ROWS, MIN_PICTURES
from pairsift.streams.state.calibration_mark import Mark

WINDOW = 16_384  # A fit looks at this many of the latest offsets of `embeddings`, which take about 100 MB.
ALL_LANGUAGES, MAX_LANGUAGES = "*", 100  # A mark must fit into 4 kB.
# These shares of the pipeline must be new since the last fit. A replay reads all of it, so fits get rarer as it grows.
YOUNG_SHARE, MATURE_SHARE = 0.1, 0.02
DEFAULT_TARGET = 0.05  # A band that records no target, such as a shipped one, was made to let in at most this share.
DRIFT_FACTOR, DRIFT_POINTS, MIN_DRIFT_PICTURES = 2, 0.02, 100
LEAD_MS = 600_000  # What a check finds may have begun before its window, so a replay starts this much earlier.


def target_of(passing: DecoysPassing) -> float:
    return DEFAULT_TARGET if passing.target is None else passing.target


def has_drifted(passing: DecoysPassing) -> bool:
    """Too few decoys count too, since such a band loses good pairs. Only a fitted band is held to that."""
    low, high = sorted((passing.share, target_of(passing)))
    is_off = high > DRIFT_FACTOR * low and high - low > DRIFT_POINTS and passing.pictures >= MIN_DRIFT_PICTURES
    return is_off and (passing.target is not None or passing.share > DEFAULT_TARGET)


def count_pictures(observations: Sequence[Observation]) -> dict[str, int]:
    """Counts the different pictures of each language that has enough for a bank, up to the size of a full one."""
    found = defaultdict[str, set[str]](set)
    for m in (seen.measurements for seen in observations if not seen.measurements.text_flag):
        found[m.lang].add(m.image.sha256)
        found[ALL_LANGUAGES].add(m.image.sha256)
    return {lang: min(len(hashes), BANK_ROWS) for lang, hashes in found.items() if len(hashes) >= MIN_PICTURES}


@dataclass(frozen=True, slots=True)
class FeedState:
    """What a check has found in the window of the latest pairs."""

    position: int
    pairs: int
    pictures: dict[str, int]
    is_whole: bool  # Whether the window has all of the pipeline's pairs.
    oldest_arrival: int
    is_idle: bool
    has_drifted: bool

    def why_fit(self, mark: Mark, version: int, *, has_banks: bool) -> str | None:
        """Returns the reason to fit now, if there is one. No reason outlasts `after_fit`, so fits never loop."""
        if mark.version != version:
            # A busy feed of junk texts or of one picture never has enough, and re-captioning waits for the first fit.
            is_ready = self.pictures or self.is_idle or self.pairs >= BANK_ROWS
            return "the policy has not been fitted yet" if is_ready else None
        for lang, count in self.pictures.items():
            if lang not in mark.pictures and len(mark.pictures) < MAX_LANGUAGES:
                return f"there are enough pictures{'' if lang == ALL_LANGUAGES else f' for {lang}'}"
            if min(2 * (before := mark.pictures.get(lang, count)), BANK_ROWS) <= count > before:
                return "the feed has grown"
        if mark.is_mature:
            is_due = self.position - mark.fitted_at >= max(WINDOW / 4, MATURE_SHARE * self.position)
            return "the feed has drifted" if is_due and self.has_drifted else None
        new = self.pairs - mark.pairs
        if not self.is_whole or new >= max(mark.pairs, MIN_PICTURES):
            return "the feed has grown"
        if self.has_drifted and new >= max(YOUNG_SHARE * mark.pairs / 2, MIN_PICTURES):
            return "the feed has drifted"
        is_due = new >= (max(YOUNG_SHARE * mark.pairs, MIN_PICTURES) if has_banks else 1)
        return "the feed is idle" if is_due and self.is_idle else None

    def after_fit(self, mark: Mark, version: int, *, is_new: bool) -> Mark:
        """Returns the mark after a fit of this live version. `is_new` says that the fit is to be the next version.

        A mature pipeline's earlier pairs were judged by bands that fitted them, so only the window is replayed.
        """
        is_known = mark.version == version  # Any other may lack the banks that the mark has counted, or their replay.
        pictures = dict(mark.pictures) if is_known else {}
        for lang, count in self.pictures.items():
            if lang in pictures or len(pictures) < MAX_LANGUAGES:
                pictures[lang] = max(count, pictures.get(lang, 0))
        since = mark.replay_since
        if is_new or (not is_known and version > 1):
            start = max(self.oldest_arrival - LEAD_MS, 0) if is_known and mark.is_mature and mark.pictures else 0
            since = start if since is None else min(start, since)
        return Mark(version + is_new, self.position, self.pairs, not self.is_whole, pictures, since)
