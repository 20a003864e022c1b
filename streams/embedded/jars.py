"""Fetches Kafka's jars once into the user's cache. `jars.sha256` pins each by its hash."""

import hashlib
import os
from pathlib import Path
from urllib.parse import urlsplit

import requests
from filelock import FileLock
from platformdirs import user_cache_path
from requests.adapters import HTTPAdapter, Retry
from rich.console import Console
from rich.progress import track

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.embedded.maven import MIRROR_VARIABLE, Repository, central

PINS = Path(__file__).with_name("jars.sha256")


def cache_dir() -> Path:
    return Path(os.environ.get("PAIRSIFT_CACHE_DIR") or user_cache_path("pairsift")).absolute()


def kafka_jars() -> list[Path]:
    """Returns the broker's class path, after fetching any jar that is missing or damaged."""
    pins = {artifact: digest for digest, artifact in map(str.split, PINS.read_text().splitlines())}
    folder = cache_dir() / "jars"
    folder.mkdir(parents=True, exist_ok=True)
    jars = {artifact: folder / Path(artifact).name for artifact in pins}
    with FileLock(folder / "lock"):
        wanted = [name for name, jar in jars.items() if not jar.exists() or _sha256(jar.read_bytes()) != pins[name]]
        if wanted:
            repository = central()
            with requests.Session() as session:
                retries = Retry(total=3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
                session.mount(repository.url, HTTPAdapter(max_retries=retries))
                for artifact in track(wanted, "Fetching Apache Kafka, once", console=Console(stderr=True)):
                    jars[artifact].write_bytes(_fetch(session, repository, artifact, pins[artifact]))
    return list(jars.values())


def _fetch(session: requests.Session, repository: Repository, artifact: str, digest: str) -> bytes:
    host = urlsplit(repository.url).hostname  # The whole address may hold a password.
    try:
        response = session.get(f"{repository.url.rstrip('/')}/{artifact}", auth=repository.login, timeout=30)
        response.raise_for_status()
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        raise PairsiftError(
            f"Could not fetch {artifact} from {host} ({cause}). Name a Maven mirror in ~/.m2/settings.xml or "
            f"{MIRROR_VARIABLE}, or use a cluster of your own with --bootstrap-servers."
        ) from None
    if _sha256(response.content) != digest:
        raise PairsiftError(f"{artifact} from {host} does not have its pinned SHA-256, so it was not kept.")
    return response.content


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
