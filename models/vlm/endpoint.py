"""HTTP to an OpenAI-compatible server, which may be down, overloaded or slow for any length of time."""

import logging
import math
import random
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from pairsift.models.vlm.base import check
from pairsift.schemas.errors import PairsiftError

log = logging.getLogger(__name__)

CONNECT_S = 10
FIRST_READ_S = 120.0  # Doubled after each timeout, so that any answer that takes a finite time arrives.
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 30
WARN_EVERY_S = 30
PASSING = (408, 425, 429)  # And anything over 500.


class Rejected(Exception):
    """The server will not take this request. The fault may be the picture's, or the server's."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status} {message}")
        self.status = status


class Endpoint:
    def __init__(
        self, url: str, api_key: str | None, connections: int, stop: threading.Event, timeout_s: float = math.inf
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise PairsiftError("A VLM's URL looks like http://HOST:8000/v1. A key goes in its own setting.")
        self.url = url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")
        self._stop, self._timeout_s = stop, timeout_s
        self._session = requests.Session()
        self._session.mount(f"{parts.scheme}://", HTTPAdapter(pool_maxsize=connections))
        if key := (api_key or "").strip():
            if not (key.isascii() and key.isprintable()):  # requests would quote it in its error.
                raise PairsiftError(f"The API key for {self.url} has a character that a header cannot carry.")
            self._session.headers["Authorization"] = f"Bearer {key}"
        self._has_answered = False
        self._warned_at = -math.inf

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """Waits out whatever may pass."""
        started, pause_s, read_s = time.monotonic(), FIRST_PAUSE_S, FIRST_READ_S
        while True:
            check(self._stop)
            try:
                response = self._session.request(
                    "POST" if body else "GET",
                    self.url + path,
                    json=body,
                    timeout=(CONNECT_S, read_s),
                    allow_redirects=False,
                )
                if response.status_code == 200 and (self._has_answered or _is_json(response)):
                    answer = response.json()
                    self._has_answered = True
                    return answer
                self._judge(response)
                trouble = f"it answers {response.status_code}"
            except requests.RequestException as error:
                if isinstance(error, requests.exceptions.SSLError) and not self._has_answered:
                    raise PairsiftError(f"No TLS connection to {self.url}: {error}") from error
                read_s *= 2 if isinstance(error, requests.ReadTimeout) else 1
                trouble = type(error).__name__
            if (now := time.monotonic()) - started > self._timeout_s and not self._has_answered:
                raise PairsiftError(f"The VLM at {self.url} is not available ({trouble}).")
            if now - self._warned_at > WARN_EVERY_S:
                self._warned_at = now
                log.warning("Waiting for the VLM at %s (%s). No pair is lost meanwhile.", self.url, trouble)
            self.pause(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def pause(self, seconds: float) -> None:
        self._stop.wait(seconds * random.uniform(0.5, 1))

    def _judge(self, response: requests.Response) -> None:
        """Returns if the trouble may pass."""
        status, message = response.status_code, repr(response.text[:300])
        if status in (401, 403):
            raise PairsiftError(f"The VLM at {self.url} refuses the API key, or wants one ({status}).")
        if status in (413, 501):  # Every picture has been fitted to one size, so the limit is too low for all.
            raise PairsiftError(
                f"The server at {self.url}, or a proxy before it, cannot take pictures: {status} {message}"
            )
        if status in PASSING or status > 500:
            return
        if status == 404 and self._has_answered and "model" not in message:  # A proxy whose server is away.
            return
        if status < 400 or status in (404, 405):
            raise PairsiftError(f"Check the VLM's URL and its model's name: {response.url} answers {status} {message}")
        raise Rejected(status, message)


def _is_json(response: requests.Response) -> bool:
    return "json" in response.headers.get("Content-Type", "")
