"""The API's keyword options. Each has the name and the meaning of a flag, and is checked by the same settings."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar

from pairsift.api.records import Pair, StrPath
from pairsift.batch.readers.discover import Inputs
from pairsift.batch.readers.source import Source
from pairsift.jobs.control import Control
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.progress import OnProgress
from pairsift.setting_sources import ConfigFile, Settings

STOP_POLL_S = 0.1

Paths = StrPath | Iterable[StrPath]
Input = Paths | Iterable[Pair]
Group = TypeVar("Group", bound=Settings)


class FileOptions(TypedDict, total=False):
    image_column: str
    text_column: str
    encoding: str
    allow_images: Sequence[str]
    on_progress: OnProgress
    stop: threading.Event


class ScoreOptions(FileOptions, total=False):
    exclude: Paths


class RunOptions(ScoreOptions, total=False):
    recaption: bool
    calibrate: bool
    blocks: StrPath
    format: Literal["webdataset", "parquet"]
    images: Literal["jpg", "png", "original"]
    max_side: int
    shard_size: int
    embeddings: bool
    bootstrap_servers: str
    topic_prefix: str
    kafka: Mapping[str, str] | StrPath
    vlm: str
    vlm_url: str
    vlm_api_key: str
    detector: str
    detector_url: str
    detector_api_key: str
    characters: StrPath
    adapter: StrPath
    prompts: StrPath
    caption_lang: str
    concurrency: int


class AimOptions(TypedDict, total=False):
    mismatch_rate: float
    max_noise: float
    keep: float
    precision: float
    unreadable: Sequence[str]


class CalibrateOptions(FileOptions, AimOptions, total=False):
    labels: str


def check_names(options: Mapping[str, Any], known: type) -> None:
    """Refuses a misspelt option, as Python does for a function that lists its arguments."""
    if unknown := [name for name in options if name not in known.__annotations__]:
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}; known: {', '.join(known.__annotations__)}")


def settings_from(group: type[Group], options: Mapping[str, Any]) -> Group:
    """Builds a group of settings from the options alone: neither variables nor pairsift.toml count."""
    given = {name: options[name] for name in group.model_fields if options.get(name) is not None}
    for name, value in given.items():
        if name == "kafka" and isinstance(value, Mapping):
            given[name] = [f"{key}={item}" for key, item in value.items()]
        elif name == "unreadable" and not isinstance(value, str):
            given[name] = ",".join(value)
        elif isinstance(value, str | os.PathLike):
            given[name] = [os.fspath(value)] if group.repeats(name) else os.fspath(value)
    return group.load(given.keys(), given, ConfigFile())


def paths_or_pairs(inputs: Input) -> list[Path] | Inputs:
    """Pairs are kept in a list, because a job reads its input more than once."""
    items = [inputs] if isinstance(inputs, str | os.PathLike | Pair) else list[object](inputs)
    if not items:
        raise PairsiftError("The list of inputs is empty.")
    if len(pairs := [item for item in items if isinstance(item, Pair)]) == len(items):
        return Inputs([Source("the pairs", len(pairs), lambda: (pair._record for pair in pairs), None)])
    if len(paths := [Path(item) for item in items if isinstance(item, str | os.PathLike)]) == len(items):
        return paths
    raise PairsiftError("The inputs must either all be paths or all be pairsift.Pair objects.")


@contextmanager
def control_from(options: FileOptions) -> Iterator[Control]:
    """A job that fails sets its stop event. So it gets one of its own, which follows the caller's."""
    control = Control(options.get("on_progress") or (lambda *_: None))
    if (callers := options.get("stop")) is None:
        yield control
        return
    if callers.is_set():
        control.stop.set()
    done = threading.Event()

    def follow() -> None:
        while not done.wait(STOP_POLL_S):
            if callers.is_set():
                control.stop.set()

    (follower := threading.Thread(target=follow, name="pairsift-stop", daemon=True)).start()
    try:
        yield control
    finally:
        done.set()
        follower.join()
