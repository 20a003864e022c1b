"""An output folder, which belongs to one run or to the exports of one pipeline."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from platformdirs import user_data_path

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import atomic_write, exclusive_lock
from pairsift.schemas.policy.file import PolicyFile, load_policy

WORK_DIR = ".pairsift"
OUTPUTS = ("accepted", "verdicts.parquet", "withdrawn.txt", "report.html", "summary.json")
ACCEPTED, VERDICTS, WITHDRAWN, REPORT, SUMMARY = OUTPUTS
EMBEDDINGS, CARD = "embeddings", "README.md"  # Only some exports have these.
# These are in the work folder. IDENTITY says which pipeline the output came from, and FILE_LIST what was written.
POLICY, BLOCKS, HOME, OPTIONS = "policy.toml", "blocks.txt", "home.json", "export.json"
OWNER, IDENTITY, FILE_LIST = "owner.json", "pipeline", "files.json"
RUN = "run"  # The command that owns a run's folder, and the name of its workers.
STATE = "state"  # This folder in the work folder holds caches, all of which can be built again from the topics.
EMBEDDED = "embedded"  # The cluster of a run that keeps its topics in its folder.


@dataclass(frozen=True, slots=True)
class Owner:
    """Who writes to a folder. Two commands may share one only if all fields are equal; the refusal names the field."""

    command: str
    cluster: str
    topic_prefix: str | None
    model: str | None = None
    policy: str | None = None
    input: int | None = None  # This is the number of pairs. Whether they are the same pairs is checked against Kafka.

    @property
    def shares_topics(self) -> bool:
        """Whether the owner is a run whose topics a copy of its folder would change too."""
        return self.command == RUN and self.cluster != EMBEDDED


@dataclass(frozen=True, slots=True)
class Home:
    """The location at which a folder was last used, which tells the original from a copy."""

    host: str
    path: str
    inode: int


def s3_url(path: Path) -> str | None:
    """Returns the URL that the user typed, if the path was one. Path has turned its two slashes into one."""
    if path.parts[:1] != ("s3:",):
        return None
    if len(path.parts) == 1 or ".." in path.parts:
        raise PairsiftError("A folder in S3 is named as s3://BUCKET/FOLDER, with no `..` in it.")
    return f"s3://{'/'.join(path.parts[1:])}"


class OutDir:
    def __init__(self, path: Path) -> None:
        """A run needs a disk for its topics. So an s3:// path stands for a local folder, whose exports go to `url`."""
        mirrors = user_data_path("pairsift") / "s3"
        self.path = path = mirrors.joinpath(*path.parts[1:]) if s3_url(path) else path
        self.url = s3_url("s3:" / path.relative_to(mirrors)) if mirrors in path.parents else None
        self.work = path / WORK_DIR
        self.policy_path = self.work / POLICY
        self.kafka = self.work / "kafka"
        self._manifest = self.work / OWNER

    def check(self, owner: Owner) -> None:
        """Refuses a folder that holds somebody else's output. Writes nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise PairsiftError(f"--out {self.path} is a file. Name a folder.")
        if stored := self.owner():
            for field in fields(Owner):
                if getattr(stored, field.name) != getattr(owner, field.name):
                    raise self.refusal(field.name.replace("_", " "))
        elif taken := [name for name in OUTPUTS if self._is_taken(name)]:
            raise PairsiftError(
                f"{self.path} already has {', '.join(taken)}, which would be lost. Choose another --out."
            )

    def refusal(self, difference: str) -> PairsiftError:
        return PairsiftError(
            f"{self.path} holds the output of a different run: its {difference} is not the same. "
            "Choose another --out, or delete that folder."
            + (" To change its policy, see `pairsift policy apply --run`." if difference == "policy" else "")
        )

    @contextmanager
    def claim(self, owner: Owner) -> Iterator[None]:
        """Locks the folder against other processes. It belongs to `owner` permanently only after `bind`."""
        self.check(owner)
        with self.lock():
            self.check(owner)
            self._refuse_copy(owner)
            yield

    def lock(self) -> AbstractContextManager[None]:
        self.work.mkdir(parents=True, exist_ok=True)
        return exclusive_lock(self.work / "lock", f"Another pairsift is writing to {self.path} now.")

    def bind(self, owner: Owner) -> None:
        self.remember(self._manifest.name, json.dumps(asdict(owner)))

    def owner(self) -> Owner | None:
        return Owner(**json.loads(self._manifest.read_bytes())) if self._manifest.exists() else None

    @property
    def bound_at(self) -> float:
        """The time at which the file that names the owner was created. No way of copying it keeps that time."""
        return self._manifest.stat().st_ctime

    def treat_as_copy(self, owner: Owner) -> None:
        self.store(HOME, json.dumps(asdict(Home("this or another machine", "a run's folder", inode=0))))
        self._refuse_copy(owner)

    def policy(self) -> PolicyFile | None:
        """Returns the policy that the outputs were written under."""
        return load_policy(str(self.policy_path)) if self.policy_path.exists() else None

    def stored(self, name: str) -> str | None:
        """Returns the text of a small file in the work folder, or None if it does not exist."""
        path = self.work / name
        return path.read_text(encoding="utf-8") if path.exists() else None

    def store(self, name: str, value: str) -> None:
        """Replaces a small file of the work folder atomically."""
        with atomic_write(self.work / name) as draft:
            draft.write_text(value, encoding="utf-8")

    def remember(self, name: str, value: str) -> str:
        """Stores the value unless one is stored already, and returns the one that is."""
        if (stored := self.stored(name)) is None:
            self.store(name, value)
        return value if stored is None else stored

    def _is_taken(self, name: str) -> bool:
        """Says whether an output exists. An empty folder for the shards does not count: users link or mount one."""
        path = self.path / name
        return any(path.glob("*.tar")) if name == ACCEPTED and path.is_dir() else os.path.lexists(path)

    def _refuse_copy(self, owner: Owner) -> None:
        """Refuses a copied folder if it shares with the original something that pairsift changes."""
        here = Home(socket.gethostname(), str(self.path.resolve()), self.path.stat().st_ino)
        home = Home(**json.loads(self.remember(HOME, json.dumps(asdict(here)))))
        if home == here:
            return
        written = self.work, self.kafka, self.path / ACCEPTED, self.path / EMBEDDINGS
        shared = [f"the link {path}" for path in written if _leads_out(path, here)]
        if owner.shares_topics:
            shared.append("its topics on the cluster")
        # A rename keeps the inode. Some file systems give out new ones whenever they are mounted.
        is_in_place = (home.host, home.path) == (here.host, here.path)
        is_renamed = home.inode == here.inode and (home.path == here.path or not _is_other_output(home.path, self.path))
        if shared and not (is_in_place or is_renamed):
            raise PairsiftError(
                f"{self.path} is a copy of {home.path} on {home.host}, and shares with it {' and '.join(shared)}. A "
                "change to one would change the other, so nothing was done. Work on the original; `pairsift replay "
                f"--dry-run` tries a policy there. If the original is gone, delete {self.work / HOME} and try again."
            )
        self.store(HOME, json.dumps(asdict(here)))


def _leads_out(path: Path, home: Home) -> bool:
    return path.is_symlink() and not path.resolve().is_relative_to(home.path)


def _is_other_output(path: str, own: Path) -> bool:
    return Path(path, WORK_DIR).is_dir() and not own.samefile(path)
