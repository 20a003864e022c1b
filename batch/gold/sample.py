"""Chooses a gold set from frames, and writes its file and its map, for `gold sample`."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pairsift.batch.gold.choose import OUTLIER, Coverage, choose, coverage
from pairsift.batch.gold.features import WIDTH, FeatureExtractor
from pairsift.batch.gold.frames import Frames
from pairsift.batch.gold.labels import CHARACTERS, JSON_LINES, read_entries, relative, write_rows
from pairsift.batch.readers.tables.rows import printable
from pairsift.batch.reports.gallery import thumbnail
from pairsift.batch.reports.report import TEMPLATES
from pairsift.models.captioning.probe import Matrix
from pairsift.models.image.decode import decode
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.progress import OnProgress

log = logging.getLogger(__name__)

MAX_FRAMES = 250_000  # HDBSCAN's time grows with the square of their number.
DRAWN_FRAMES, SHOWN_FRAMES = 20_000, 1000


@dataclass(frozen=True, slots=True)
class Summary:
    frames: int
    copies: int
    unreadable: int
    clusters: int
    outliers: int
    chosen: int
    chosen_outliers: int
    represented: float  # This is the share of frames whose cluster has a chosen frame.
    coverage: Coverage
    random_coverage: Coverage
    map: Path


def sample(
    frames: Frames, out: Path, size: int | None, seed: int, extractor: FeatureExtractor, progress: OnProgress
) -> Summary:
    _check(frames, out)
    files, features, unreadable = _embed(frames, extractor, progress)
    digests = list(files)
    log.info("Clustering %s frames", f"{len(digests):,}")
    choice = choose(features, size, seed)
    if size and len(choice.chosen) < size:
        log.warning("There are only %d different frames, so all are chosen.", len(choice.chosen))
    out.parent.mkdir(parents=True, exist_ok=True)
    chosen = {digests[index]: files[digests[index]] for index in choice.chosen}
    stored = dict(_store(frames, {digest for digest, path in chosen.items() if path is None}, out))
    if missing := [digest for digest, path in chosen.items() if not path and digest not in stored]:
        raise PairsiftError(f"{len(missing):,} of the chosen frames left the input meanwhile. Run it again.")
    paths = [path or stored[digest] for digest, path in chosen.items()]
    clusters = choice.clusters[choice.chosen]
    write_rows(out, ({"image": relative(p, out), "cluster": int(c)} for p, c in zip(paths, clusters, strict=True)))

    shuffled = np.random.default_rng(seed).permutation(len(digests))
    summary = Summary(
        frames=len(digests),
        copies=frames.count - len(digests) - unreadable,
        unreadable=unreadable,
        clusters=int(choice.clusters.max()) + 1,
        outliers=int((choice.clusters == OUTLIER).sum()),
        chosen=len(paths),
        chosen_outliers=int((clusters == OUTLIER).sum()),
        represented=float(np.isin(choice.clusters, clusters[clusters != OUTLIER]).mean()),
        coverage=coverage(features, choice.chosen),
        random_coverage=coverage(features, shuffled[: len(paths)]),
        map=out.with_suffix(".html"),
    )
    positions = (choice.points - choice.points.min(0)) / np.maximum(np.ptp(choice.points, axis=0), 1e-6)
    sizes = np.bincount(choice.clusters + 1)
    page = TEMPLATES.get_template("gold.html").render(
        summary=summary,
        dots=[(*positions[index], choice.clusters[index]) for index in shuffled[:DRAWN_FRAMES]],
        marks=[(*positions[index], printable(path.name)) for index, path in zip(choice.chosen, paths, strict=True)],
        cards=[
            (printable(path.name), cluster, sizes[cluster + 1], thumbnail(path.read_bytes()))
            for path, cluster in zip(paths[:SHOWN_FRAMES], clusters, strict=False)
        ],
    )
    summary.map.write_text(page, encoding="utf-8")
    return summary


def _check(frames: Frames, out: Path) -> None:
    if out.suffix.lower() not in JSON_LINES:
        raise PairsiftError(f"A gold set is JSON Lines. Name it {out.stem}.jsonl.")
    if frames.count > MAX_FRAMES:
        raise PairsiftError(f"The input has {frames.count:,} frames. The limit is {MAX_FRAMES:,}: pass a part of it.")
    try:
        earlier = read_entries(out, CHARACTERS, "utf-8-sig") if out.exists() else ()
        is_replaceable = all(entry.value is None and entry.rest.keys() == {"cluster"} for entry in earlier)
    except PairsiftError:
        is_replaceable = False
    if not is_replaceable:
        raise PairsiftError(f"{out} holds more than an unlabelled gold set, and would be lost. Choose another --out.")


def _embed(
    frames: Frames, extractor: FeatureExtractor, progress: OnProgress
) -> tuple[dict[str, Path | None], Matrix, int]:
    """Returns each distinct frame's file, their features, and how many frames were unreadable.

    The frames are sorted by digest, so that the order of the input does not matter.
    """
    files: dict[str, Path | None] = {}
    features, unreadable = np.empty((frames.count, WIDTH), np.float32), 0
    for done, (path, result) in enumerate(extractor.of_each(frames.read()), start=1):
        progress("Embedding", done, frames.count)
        if isinstance(result, PairsiftError):
            if (unreadable := unreadable + 1) <= 5:
                log.warning("Left out %r", str(result))
        elif result[0] not in files:
            features[len(files)] = result[1]
            # A name that is not UTF-8 cannot stand in JSON, so that file is copied.
            files[result[0]] = path if path and printable(str(path)) == str(path) else None
    if not files:
        raise PairsiftError("None of the images can be read.")
    return dict(sorted(files.items())), features[np.argsort(list(files))], unreadable


def _store(frames: Frames, wanted: set[str], out: Path) -> Iterator[tuple[str, Path]]:
    """Writes the wanted frames, which have no files of their own, into a folder beside the gold set."""
    for frame in frames.read() if wanted else ():
        if isinstance(frame.data, bytes) and (digest := hashlib.sha256(frame.data).hexdigest()) in wanted:
            path = out.with_name(f"{out.stem}-images") / f"{digest[:16]}.{decode(frame.data)[1].format}"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(frame.data)
            yield digest, path
