"""Uploads an export that is finished on a disk to a folder in S3.

S3 cannot rename. So the shards first go to a hidden folder, while the last export stays whole. Then summary.json is
deleted, S3 copies the shards into place, and summary.json is written last.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import BaseError

from pairsift.batch.writers.out_dir import (
    ACCEPTED,
    CARD,
    EMBEDDINGS,
    FILE_LIST,
    IDENTITY,
    OUTPUTS,
    OWNER,
    SUMMARY,
    WORK_DIR,
    OutDir,
)
from pairsift.batch.writers.publishing import NEW, written_files
from pairsift.batch.writers.shards import SIZES
from pairsift.models.storage.store import s3_store
from pairsift.schemas.errors import PairsiftError

# Each of these tells some reader that the shards are complete. They are deleted in this order, and written in reverse.
MARKERS = (SUMMARY, CARD, f"{ACCEPTED}/{SIZES}")
LISTING = f"{WORK_DIR}/{FILE_LIST}"


class S3Folder:
    def __init__(self, url: str) -> None:
        bucket, _, folder = url.removeprefix("s3://").partition("/")
        self._url, self._store = url, s3_store(bucket, folder or None)

    def download(self, names: Iterable[str], folder: Path) -> None:
        """Copies those of the named files that exist."""
        with self._reporting():
            for name in filter(self._has, names):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    file.writelines(self._store.get(name).stream())

    def check(self, identity: str) -> None:
        """Refuses a folder that holds anything but this pipeline's output."""
        with self._reporting():
            has_shards = bool(self._names_under(ACCEPTED))  # Unlike a read, a listing fails if there is no such bucket.
            owner = self._read(f"{WORK_DIR}/{IDENTITY}")
            if owner != identity and (owner or has_shards or any(map(self._has, OUTPUTS[1:]))):
                raise PairsiftError(f"{self._url} holds other output, which would be lost. Choose another --out.")

    def publish(self, out: OutDir) -> None:
        """Replaces the files that the last export wrote with those of `out`, and touches no other."""
        self.check(out.stored(IDENTITY) or "")
        new = [name for path in written_files(out) if (name := path.as_posix()) != LISTING]
        shards = [name for name in new if name.startswith((f"{ACCEPTED}/", f"{EMBEDDINGS}/")) and name not in MARKERS]
        with self._reporting():
            old = set(json.loads(self._read(LISTING) or "[]"))
            if foreign := next((name for name in new if name not in old and self._has(name)), None):
                raise PairsiftError(f"{self._url}/{foreign} was not written by this export. Move it away.")
            # From here on, a later export can tell that the files are its own, wherever this one is cut off.
            self._upload(out, (f"{WORK_DIR}/{name}" for name in (IDENTITY, OWNER)))
            self._store.put(LISTING, json.dumps(sorted({*old, *new})).encode())
            for name in shards:
                self._store.put(f"{NEW}/{name}", out.path / name)

            # The old shards all go first, since a mixture of old and new ones would hold some pairs twice.
            leaving = sorted(name for name in old - set(MARKERS) if not name.startswith(WORK_DIR))
            self._delete([*(name for name in MARKERS if name in old), *leaving])
            for name in shards:
                self._store.copy(f"{NEW}/{name}", name)
            self._upload(out, sorted(set(new) - {*shards, *MARKERS}))
            self._upload(out, (name for name in reversed(MARKERS) if name in new))
            self._store.put(LISTING, json.dumps(new).encode())
            self._delete(self._names_under(str(NEW)))

    def _upload(self, out: OutDir, names: Iterable[str]) -> None:
        for name in names:
            self._store.put(name, out.path / name)

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._store.delete(name)

    def _names_under(self, folder: str) -> list[str]:
        return [entry["path"] for entry in self._store.list(folder).collect()]

    def _has(self, name: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._store.head(name))
        return False

    def _read(self, name: str) -> str | None:
        return bytes(self._store.get(name).bytes()).decode() if self._has(name) else None

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, FileNotFoundError) as error:
            raise PairsiftError(
                f"{self._url} cannot be reached, read or written: {str(error).splitlines()[0][:500]}\n"
                "Check the bucket's name and the AWS_ variables, and give the command again."
            ) from None
