"""Replaces the files of an export all together or not at all, and touches no other file.

Each file is drafted in the folder that it is for, since `accepted/` may be a link or a mount point, and a rename cannot
cross file systems. A journal lists the renames until the last is done, so that they can be undone.
"""

import json
import logging
import os
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path

from pairsift.batch.writers.out_dir import ACCEPTED, EMBEDDINGS, FILE_LIST, REPORT, SUMMARY, VERDICTS, WORK_DIR, OutDir
from pairsift.batch.writers.shards import shard_name, shards_in
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import flush_to_disk

log = logging.getLogger(__name__)

FOLDERS = (Path(ACCEPTED), Path(WORK_DIR), Path(), Path(EMBEDDINGS))
NEW, OLD = Path(".pairsift-draft"), Path(".pairsift-replaced")
JOURNAL = "renames.json"


@dataclass(frozen=True, slots=True)
class Draft:
    """Where to write the files for `accepted/`, the work folder, the output folder itself, and `embeddings/`.

    The last is left for the writer to create. Of the last export's files, only those that it adds to `kept` stay.
    """

    shards: Path
    work: Path
    top: Path
    embeddings: Path
    kept: set[Path] = field(default_factory=set)


@contextmanager
def publishing(out: OutDir) -> Iterator[Draft]:
    """Yields the folders to write to, and publishes their files when the block ends. The caller must claim `out` first.

    summary.json is removed first and put in place last, so its presence shows that the other files are complete.
    """
    root = out.path
    if (accepted := root / ACCEPTED).is_symlink() and not accepted.exists():
        raise PairsiftError(f"{accepted} is a link to {accepted.readlink()}, which is not there. Is it mounted?")
    _undo(out)  # An earlier export may have been killed.
    old = written_files(out)
    if links := [name for name in old if (root / name).is_symlink()]:
        raise PairsiftError(
            f"{root / links[0]} has been replaced by a link, and what it leads to would keep the old pairs. "
            f"Put the file back, or delete the link. To keep the shards elsewhere, link the whole of {ACCEPTED}/."
        )
    try:
        draft = Draft(root / ACCEPTED / NEW, out.work / NEW, root / NEW, root / EMBEDDINGS / NEW)
        for folder in (draft.shards, draft.work, draft.top):
            folder.mkdir(parents=True)
        yield draft
        (draft.work / FILE_LIST).touch()
        new = [folder / path.name for folder in FOLDERS for path in sorted((root / folder / NEW).glob("*"))]
        (draft.work / FILE_LIST).write_text(json.dumps([name.as_posix() for name in [*new, *sorted(draft.kept)]]))
        # The files may have been listed only now, by a writer that knows more about the folder.
        _replace(out, [name for name in written_files(out) if name not in draft.kept], new)
    finally:
        _undo(out)  # The draft may be what has filled the disk.
    if others := sorted({path.name for path in shards_in(accepted)} - {name.name for name in written_files(out)}):
        log.warning("%s also has shards that are no part of this export, such as %s", accepted, others[0])


def written_files(out: OutDir) -> list[Path]:
    """Returns the files of the folder's last export, as paths within the folder.

    They are about to be deleted, and the list may have come from S3 or with a copy. So it must name nothing else.
    """
    names = list(map(Path, json.loads(out.stored(FILE_LIST) or "[]")))
    if foreign := [name for name in names if name.parent not in FOLDERS or name.name in ("", "..")]:
        raise PairsiftError(
            f"{out.work / FILE_LIST} lists {str(foreign[0])!r}, which no export writes. Take it out of that list."
        )
    return names


def list_files(out: OutDir, names: Iterable[Path | str]) -> None:
    out.store(FILE_LIST, json.dumps([Path(name).as_posix() for name in names]))


def _replace(out: OutDir, old: list[Path], new: list[Path]) -> None:
    root, own = out.path, set(old)
    for name in new:
        if name.parent != Path(WORK_DIR) and name not in own and os.path.lexists(root / name):
            raise PairsiftError(f"{root / name} was not written by this export, and would be lost. Move it away.")
        flush_to_disk(root / name.parent / NEW / name.name)
    leaving = sorted({*old, *new}, key=lambda name: (name != Path(SUMMARY), name))
    renames = [(name, name.parent / OLD / name.name) for name in leaving if (root / name).exists()]
    for folder in {target.parent for _, target in renames}:
        (root / folder).mkdir()
    renames += [(name.parent / NEW / name.name, name) for name in sorted(new, key=lambda name: name == Path(SUMMARY))]
    out.store(JOURNAL, json.dumps([[source.as_posix(), target.as_posix()] for source, target in renames]))
    for source, target in renames:
        (root / source).replace(root / target)
    (out.work / JOURNAL).unlink()


def _undo(out: OutDir) -> None:
    """Takes back the renames of an unfinished journal, and removes the drafts and the replaced files."""
    root = out.path
    for source, target in reversed(json.loads(out.stored(JOURNAL) or "[]")):
        if (root / target).exists() and not (root / source).exists():
            (root / target).replace(root / source)
    (out.work / JOURNAL).unlink(missing_ok=True)
    for scratch in (root / folder / name for folder in FOLDERS for name in (NEW, OLD)):
        if scratch.is_dir():
            shutil.rmtree(scratch)
            if scratch.parent == root / EMBEDDINGS:
                with suppress(OSError):  # It goes only if it is empty.
                    scratch.parent.rmdir()


def list_version_1_files(out: OutDir) -> None:
    """Writes the list of an export's files, which format version 1 did not keep.

    That version's shards are numbered with no gap, and their members are named by id.
    """
    shards = takewhile(lambda name: _starts_with_id(out.path / name), (f"{ACCEPTED}/{shard_name(n)}" for n in count()))
    if not written_files(out):  # Applying an increment lists them too.
        list_files(out, [*shards, VERDICTS, REPORT, SUMMARY])
    shutil.rmtree(out.work / "staging", ignore_errors=True)  # An export that was killed left its draft here.


def _starts_with_id(shard: Path) -> bool:
    with suppress(FileNotFoundError, tarfile.TarError), tarfile.open(shard) as tar:
        return bool((member := tar.next()) and re.match(r"[0-9a-f]{32}\.", member.name))
    return False
