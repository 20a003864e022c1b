"""Reads the images of pairs that carry a URI. A URI is a stranger's, so only the operator's prefixes are read."""

import errno
import logging
import math
import os
import re
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import obstore
import requests
from obstore.exceptions import BaseError
from requests.adapters import HTTPAdapter
from tenacity import RetryCallState, stop_after_delay

from pairsift.models.retry import ThrottledLog, last_error, retrying
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import IMAGE_BYTES, MIB, image_too_large
from pairsift.schemas.records import Fault, Pair, Reason

log = logging.getLogger(__name__)

READERS = 32  # This many reads run at once. Each may hold an image of the largest size.
TIMEOUT_S = 15
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 15
KEY_BYTES = 1024
# Given none of these, the S3 client would turn to the machine's own role, which may reach far more than was meant.
CREDENTIALS = (
    *("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_METADATA_ENDPOINT"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
# S3's errors that are about one object. Any other, such as AccessDenied or NoSuchBucket, may be the operator's.
OBJECT_ERRORS = ("NoSuchKey", "InvalidObjectState", "InvalidURI", "KeyTooLongError", "XMinioInvalidObjectName")
NO_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO)


class _Down(Exception):
    """The store cannot be read, which is no fault of the pair."""


class _Denied(_Down):
    """The store denies access, to one object or to all. Without s3:ListBucket, S3 says this of a missing key too."""


class ImageStore:
    def __init__(
        self, prefixes: Sequence[str] = (), stop: threading.Event | None = None, timeout_s: float = math.inf
    ) -> None:
        self._stop, self._timeout_s, self._log = stop or threading.Event(), timeout_s, ThrottledLog(log)
        self._last_readable: dict[str, str] = {}  # For each prefix, the last name that could be read.
        self._readers = {prefix.removesuffix("/") + "/": _reader(prefix.removesuffix("/")) for prefix in prefixes}

    def __bool__(self) -> bool:
        return bool(self._readers)

    def read(self, uri: str) -> bytes | Fault:
        """Returns the image's bytes, or the fault that prevents it. While the store is down, it waits until the
        timeout."""
        if not (prefix := min(filter(uri.startswith, self._readers), key=len, default=None)):
            return _refusal(uri, "is under no prefix of --allow-images")
        name = uri.removeprefix(prefix)
        parts = re.split(r"[/\\]", unquote(name))
        if {"", ".", ".."} & set(parts) or re.search(r"[\x00-\x1f\x7f]", unquote(name)):
            return _refusal(uri, "has a control character, or a part that is empty, . or ..")

        def warn(state: RetryCallState) -> None:
            message = "Waiting for the store %s (%s) to give %r. No pair is lost."
            self._log.warning(message, prefix, last_error(state), name[:200])

        timeout = stop_after_delay(self._timeout_s)
        retry = retrying(_Down, self._stop, FIRST_PAUSE_S, LONGEST_PAUSE_S, stop=timeout, before_sleep=warn)
        try:
            return retry(self._read_once, prefix, name)
        except _Down as error:
            raise PairsiftError(f"The store {prefix} is not available: {error}.") from None

    def _read_once(self, prefix: str, name: str) -> bytes | Fault:
        read = self._readers[prefix]
        try:
            found = read(name)
        except _Denied:
            if prefix not in self._last_readable or isinstance(read(self._last_readable[prefix]), Fault):
                raise
            try:
                found = read(name)  # The store's access may have been put right a moment ago.
            except _Denied:
                return Fault(Reason.MISSING_IMAGE, f"access to {name[:300]!r} is denied, though not to others")
        if isinstance(found, bytes):
            self._last_readable[prefix] = name
        return found

    def filled(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Yields the pairs in order, each with the bytes of its `image_uri` or with the fault that prevented the
        read."""
        with ThreadPoolExecutor(READERS, "store") as pool:
            ahead: deque[Future[Pair]] = deque()
            for pair in pairs:
                ahead.append(pool.submit(self.fill, pair))
                if len(ahead) == READERS:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def fill(self, pair: Pair) -> Pair:
        if pair.image or pair.fault or not pair.image_uri:
            return pair
        found = self.read(pair.image_uri)
        return replace(pair, fault=found) if isinstance(found, Fault) else replace(pair, image=found)


def _reader(prefix: str) -> Callable[[str], bytes | Fault]:
    if match := re.fullmatch(r"s3://([\w.-]+)((?:/[^/]+)*)", prefix):
        return _Bucket(match[1], match[2]).read
    if prefix.startswith("file:///"):
        return _Folder(Path(unquote(prefix.removeprefix("file://")))).read
    raise PairsiftError(
        "--allow-images takes s3://BUCKET[/FOLDER] or file:///FOLDER. Credentials go in AWS_ variables."
    )


def _refusal(uri: str, problem: str) -> Fault:
    return Fault(Reason.URI_NOT_ALLOWED, f"{uri[:300]!r} {problem}")


def s3_store(bucket: str, folder: str | None = None) -> Any:
    """Returns obstore's client for a bucket, which the AWS_ variables configure."""
    if not any(map(os.environ.get, CREDENTIALS)):
        raise PairsiftError(f"There are no credentials for s3://{bucket}. Set one of {', '.join(CREDENTIALS)}.")
    try:
        return obstore.store.S3Store(bucket, prefix=folder)
    except (BaseError, ValueError) as error:
        raise PairsiftError(f"The AWS_ variables are not right: {str(error).splitlines()[0]}") from None


class _Bucket:
    """Reads from S3. obstore finds the credentials and signs, but would follow any redirect, so it sends no request."""

    def __init__(self, name: str, folder: str) -> None:
        self._store, self._folder, self._session = s3_store(name), folder, requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=READERS))

    def read(self, name: str) -> bytes | Fault:
        if len((key := f"{self._folder}/{name}"[1:]).encode()) > KEY_BYTES:
            return Fault(Reason.MISSING_IMAGE, f"the key is over S3's limit of {KEY_BYTES:,} bytes")
        try:
            url = obstore.sign(self._store, "GET", key, timedelta(minutes=15))
            with self._session.get(url, stream=True, allow_redirects=False, timeout=TIMEOUT_S) as response:
                body = bytearray()
                for chunk in response.iter_content(MIB):
                    body += chunk
                    if (size := max(len(body), int(response.headers.get("Content-Length", 0)))) > IMAGE_BYTES:
                        return image_too_large(size)
        except (requests.RequestException, BaseError) as error:
            raise _Down(type(error).__name__) from None  # Its text has the signed URL.
        if response.status_code == 200:
            return bytes(body)
        code = match[1].decode() if (match := re.search(rb"<Code>(\w{1,60})</Code>", body)) else ""
        if code in OBJECT_ERRORS:
            return Fault(Reason.MISSING_IMAGE, f"the store answers {code} for {key[:300]!r}")
        raise (_Denied if code == "AccessDenied" else _Down)(f"it answers {response.status_code} {code}".strip())


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, name: str) -> bytes | Fault:
        root = Path(os.path.realpath(self._root))
        if not (path := Path(os.path.realpath(root / unquote(name)))).is_relative_to(root):
            return _refusal(name, "is a link that leads out of its prefix")
        try:
            descriptor = _open_without_links(root, path.relative_to(root).parts)
            try:
                if not stat.S_ISREG((facts := os.fstat(descriptor)).st_mode):
                    return Fault(Reason.MISSING_IMAGE, f"{name[:300]!r} is not a file")
                with os.fdopen(descriptor, "rb", closefd=False) as file:
                    return image_too_large(facts.st_size) if facts.st_size > IMAGE_BYTES else file.read(IMAGE_BYTES)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in NO_FILE:
                raise (_Denied if error.errno == errno.EACCES else _Down)(error.strerror) from None
        try:
            with os.scandir(root) as entries:
                if next(entries, None):
                    return Fault(Reason.MISSING_IMAGE, f"there is no file {name[:300]!r}")
        except OSError as error:
            raise _Down(error.strerror) from None
        raise _Down("it is empty, as if not mounted")


def _open_without_links(root: Path, parts: Sequence[str]) -> int:
    """Opens a path one part at a time, so that a link made after the check is not followed. A pipe does not block
    it."""
    descriptor = os.open(root, os.O_RDONLY)
    for part in parts:
        parent = descriptor
        try:
            descriptor = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor
