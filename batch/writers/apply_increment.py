"""Applies an increment to a trainer's copy of the export before it, all together or not at all."""

import json
import shutil
import tarfile
from collections import Counter
from collections.abc import Set
from pathlib import Path

import pyarrow as pa

from pairsift.batch.writers.dataset import Changes
from pairsift.batch.writers.embeddings import embeddings_name, model_of
from pairsift.batch.writers.increment import UNREADABLE, not_an_export, read_position, sha256_of
from pairsift.batch.writers.out_dir import (
    ACCEPTED,
    BLOCKS,
    CARD,
    EMBEDDINGS,
    OPTIONS,
    POLICY,
    REPORT,
    SUMMARY,
    VERDICTS,
    WITHDRAWN,
    WORK_DIR,
    OutDir,
    s3_url,
)
from pairsift.batch.writers.publishing import Draft, list_files, publishing, written_files
from pairsift.batch.writers.row_groups import rows_of
from pairsift.batch.writers.shards import SIZES, copy_without, has_end, ids_in, shards_in
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Route

WORK_FILES = [Path(WORK_DIR, name) for name in (POLICY, BLOCKS, OPTIONS)]


def apply_increment(increment: Path, copy: Path) -> Changes | None:
    """Takes the withdrawn pairs out of the copy, and adds the new shards. Returns None if that was done before."""
    if s3_url(increment) or s3_url(copy):
        raise PairsiftError("An increment is applied on a disk. Download it first.")
    base = _base_of(increment)
    if increment.resolve() == copy.resolve():
        raise PairsiftError("The increment and the trainer's copy must be two folders.")
    if not (copy / ACCEPTED).is_dir():
        raise PairsiftError(f"{copy} is no copy of an export: it needs {ACCEPTED}/ and {VERDICTS}.")
    out = OutDir(copy)
    try:
        with out.lock(), publishing(out) as draft:  # This first undoes an attempt that was killed.
            if not (copy / VERDICTS).exists():
                raise not_an_export(copy)
            if (held := sha256_of(copy / VERDICTS)) == sha256_of(increment / VERDICTS):
                raise _AppliedBefore
            if held != base:
                raise PairsiftError(
                    f"{increment} goes on from another export than {copy} holds. Apply the increments in order, or "
                    f"make one for this copy with `pairsift export --after {copy}`."
                )
            return _apply(increment, out, draft)
    except _AppliedBefore:
        return None
    except (tarfile.TarError, pa.ArrowException, json.JSONDecodeError) as error:
        raise PairsiftError(f"A file in {increment} or {copy} is damaged, so nothing was changed: {error}") from error


class _AppliedBefore(Exception):
    """Leaves `publishing` without publishing anything."""


def _base_of(increment: Path) -> str:
    try:
        base = read_position(increment / VERDICTS).base
    except UNREADABLE as error:
        raise not_an_export(increment) from error
    if base is None:
        raise PairsiftError(
            f"{increment} is a whole export, or an increment from pairsift 0.1.0. Make one with `export --after`."
        )
    for name in (SUMMARY, WITHDRAWN, f"{ACCEPTED}/{SIZES}"):
        if not (increment / name).exists():
            raise PairsiftError(f"{increment} is not whole: it has no {name}. Is it still being copied?")
    return base


def _apply(increment: Path, out: OutDir, draft: Draft) -> Changes:
    withdrawn = set((increment / WITHDRAWN).read_text(encoding="utf-8").split())
    added: dict[str, int] = json.loads((increment / ACCEPTED / SIZES).read_bytes())
    held, leaving = _shards_of(out.path, withdrawn)
    if len({Path(name).suffix for name in [*held, *added]}) > 1:
        raise PairsiftError(f"{increment} has another --format than {out.path}. Export it again in that format.")

    own = {*written_files(out), *(file for name in held for file in _files_of(out.path, name))}
    own |= {Path(name) for name in (VERDICTS, REPORT, SUMMARY, f"{ACCEPTED}/{SIZES}")}
    copied = [Path(VERDICTS), Path(REPORT), Path(CARD), *WORK_FILES]
    list_files(out, sorted(own | {name for name in copied if (increment / name).exists()}))

    def drafted(name: Path) -> Path:
        folder = {ACCEPTED: draft.shards, EMBEDDINGS: draft.embeddings, WORK_DIR: draft.work, "": draft.top}
        folder[name.parent.name].mkdir(parents=True, exist_ok=True)
        return folder[name.parent.name] / name.name

    for name, count in held.items():
        for file in _files_of(out.path, name):
            if not leaving[name]:
                draft.kept.add(file)
            elif leaving[name] < count:  # Loaders fail on an empty shard, so that is left out.
                copy_without(out.path / file, drafted(file), withdrawn)
    for name, count in added.items():
        _require_whole(increment, name, count)
        copied += _files_of(increment, name)
    for file in copied:
        if (increment / file).exists():
            shutil.copyfile(increment / file, drafted(file))
        elif file in WORK_FILES and (out.path / file).exists():
            draft.kept.add(file)

    kept = (out.path / file for file in draft.kept if file.parent.name == EMBEDDINGS)
    if len(set(map(model_of, [*kept, *draft.embeddings.glob("*")]))) > 1:
        raise PairsiftError(
            f"The embeddings in {increment} are from another model than those in {out.path}, so they cannot be "
            "compared. Replace the copy with a whole export."
        )

    sizes = dict(held - leaving) | added
    (draft.shards / SIZES).write_text(json.dumps(sizes, indent=2) + "\n")
    summary = json.loads((increment / SUMMARY).read_bytes())
    changes = Changes(summary.pop("added"), summary.pop("withdrawn"))
    if sum(sizes.values()) != summary["routes"][Route.ACCEPT]:
        raise PairsiftError(f"{increment} is not whole: its {WITHDRAWN} or {SIZES} has been changed. Copy it again.")
    (draft.top / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    return changes


def _shards_of(copy: Path, withdrawn: Set[str]) -> tuple[Counter[str], Counter[str]]:
    """Counts the pairs in each of the copy's shards, and the withdrawn pairs in each."""
    held, leaving = Counter[str](), Counter[str]()
    for id_, route, shard in rows_of(copy / VERDICTS, ["id", "route", "shard"]):
        if route == Route.ACCEPT:
            held[shard or ""] += 1
            leaving[shard or ""] += id_ in withdrawn
    unplaced, found = held.pop("", 0), 0
    if unplaced:  # Format version 1 did not say which shard has a pair.
        for path in (path for path in shards_in(copy / ACCEPTED) if path.name not in held):
            ids = ids_in(path)
            held[path.name], leaving[path.name], found = len(ids), len(ids & withdrawn), found + len(ids)
    if found != unplaced or not all((copy / ACCEPTED / name).exists() for name in held):
        raise PairsiftError(
            f"The shards in {copy / ACCEPTED} are not those that its {VERDICTS} lists. The copy must hold a whole "
            "export, with every increment since, and no other shards."
        )
    return held, leaving


def _files_of(folder: Path, shard: str) -> list[Path]:
    """Returns the shard's file, and that of its embeddings if the export wrote one. A cut one raises an error."""
    if Path(shard).name != shard:
        raise PairsiftError(f"{shard!r} is not the name of a shard. Copy the export again.")
    embeddings = Path(EMBEDDINGS, embeddings_name(shard))
    return [Path(ACCEPTED, shard), *([embeddings] if model_of(folder / embeddings) else [])]


def _require_whole(increment: Path, name: str, count: int) -> None:
    shard = increment / _files_of(increment, name)[0]
    if not (shard.exists() and has_end(shard) and len(ids_in(shard)) == count):
        raise PairsiftError(f"{shard} is missing or cut short. Is it still being copied?")
