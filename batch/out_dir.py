"""An output folder, which belongs to one run or to the exports of one pipeline."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from filelock import FileLock, Timeout

from schemas.errors import PairsiftError
from schemas.policy_file import PolicyFile, load_policy

WORK_DIR = ".pairsift"
OUTPUTS = ("accepted", "verdicts.parquet", "withdrawn.txt", "report.html", "summary.json")
ACCEPTED, VERDICTS, WITHDRAWN, REPORT, SUMMARY = OUTPUTS


@dataclass(frozen=True, slots=True)
class Owner:
    """Two commands may share a folder only if all of this is the same. The names appear in the refusal."""

    command: str
    cluster: str
    topic_prefix: str | None
    model: str | None = None
    policy: str | None = None
    input: int | None = None  # The number of pairs. That they are the same ones is checked against Kafka.


class OutDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / WORK_DIR
        self.policy_path = self.work / "policy.toml"
        self.kafka = self.work / "kafka"
        self._manifest = self.work / "owner.json"

    def check(self, owner: Owner) -> None:
        """Refuses a folder that holds somebody else's output. Writes nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise PairsiftError(f"--out {self.path} is a file. Name a folder.")
        if stored := self.owner():
            for field in fields(Owner):
                if getattr(stored, field.name) != getattr(owner, field.name):
                    raise self.refusal(field.name.replace("_", " "))
        elif taken := [name for name in OUTPUTS if (self.path / name).exists()]:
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
        """Keeps other processes out. The folder is the owner's for good only after `bind`."""
        self.check(owner)
        self.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.work / "lock", timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise PairsiftError(f"Another pairsift is writing to {self.path} now.") from error
        try:
            self.check(owner)
            yield
        finally:
            lock.release()

    def bind(self, owner: Owner) -> None:
        self.remember(self._manifest.name, json.dumps(asdict(owner)))

    def owner(self) -> Owner | None:
        return Owner(**json.loads(self._manifest.read_bytes())) if self._manifest.exists() else None

    def policy(self) -> PolicyFile | None:
        """The one that the outputs were written under."""
        return load_policy(str(self.policy_path)) if self.policy_path.exists() else None

    def remember(self, name: str, value: str) -> str:
        """Stores the value unless one is stored already, and returns the one that is."""
        path = self.work / name
        if not path.exists():
            draft = path.with_suffix(".draft")
            draft.write_text(value, encoding="utf-8")
            draft.replace(path)
        return path.read_text(encoding="utf-8")

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """A folder to write the outputs in. They move into place together, and summary.json marks them whole."""
        staging = self.work / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        (staging / "old").mkdir(parents=True)
        try:
            yield staging
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)  # It may be what has filled the disk.
            raise
        for name in reversed(OUTPUTS):
            if (self.path / name).exists():
                (self.path / name).replace(staging / "old" / name)
        for name in OUTPUTS:
            if (staging / name).exists():
                (staging / name).replace(self.path / name)
        shutil.rmtree(staging)
