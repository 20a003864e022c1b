"""An HTTP client for an OpenAI-compatible server, which may be down, overloaded or slow for any length of time."""

import logging
import math
import threading
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from tenacity import RetryCallState, Retrying

from pairsift.models.retry import ThrottledLog, last_error, retrying
from pairsift.schemas.errors import PairsiftError

log = logging.getLogger(__name__)

CONNECT_S = 10
FIRST_READ_S = 120.0  # Doubled after each timeout, so that any answer that takes a finite time arrives.
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 30
TRANSIENT = (408, 425, 429)  # Every status over 500 is transient too.


class Rejected(Exception):
    """The server will not take this request. The fault may be the picture's, or the server's."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status} {message}")
        self.status = status


class _Unavailable(Exception):
    """The server is down, overloaded or slow, which may pass."""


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
        self._log = ThrottledLog(log)

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """Returns the server's JSON answer. Once the server has answered at all, any later outage is waited out."""
        read_s = FIRST_READ_S

        def attempt() -> Any:
            nonlocal read_s
            try:
                return self._request(path, body, read_s)
            except requests.RequestException as error:
                if isinstance(error, requests.exceptions.SSLError) and not self._has_answered:
                    raise PairsiftError(f"No TLS connection to {self.url}: {error}") from error
                read_s *= 2 if isinstance(error, requests.ReadTimeout) else 1
                raise _Unavailable(type(error).__name__) from None

        def never_answered(state: RetryCallState) -> bool:
            return not self._has_answered and (state.seconds_since_start or 0) > self._timeout_s

        def warn(state: RetryCallState) -> None:
            self._log.warning("Waiting for the VLM at %s (%s). No pair is lost meanwhile.", self.url, last_error(state))

        try:
            return self.retrying(_Unavailable, stop=never_answered, before_sleep=warn)(attempt)
        except _Unavailable as error:
            raise PairsiftError(f"The VLM at {self.url} is not available ({error}).") from None

    def retrying(self, error: type[Exception], **options: Any) -> Retrying:
        """Retries on `error` with this server's back-off. The `options` are tenacity's."""
        return retrying(error, self._stop, FIRST_PAUSE_S, LONGEST_PAUSE_S, jitter=True, **options)

    def _request(self, path: str, body: dict[str, Any] | None, read_s: float) -> Any:
        response = self._session.request(
            "POST" if body else "GET", self.url + path, json=body, timeout=(CONNECT_S, read_s), allow_redirects=False
        )
        if response.status_code == 200 and (self._has_answered or _is_json(response)):
            answer = response.json()
            self._has_answered = True
            return answer
        self._raise_unless_transient(response)
        raise _Unavailable(f"it answers {response.status_code}")

    def _raise_unless_transient(self, response: requests.Response) -> None:
        status, message = response.status_code, repr(response.text[:300])
        if status in (401, 403):
            raise PairsiftError(f"The VLM at {self.url} refuses the API key, or wants one ({status}).")
        if status in (413, 501):  # Every picture has been fitted to one size, so the limit is too low for all.
            raise PairsiftError(
                f"The server at {self.url}, or a proxy before it, cannot take pictures: {status} {message}"
            )
        if status in TRANSIENT or status > 500:
            return
        if status == 404 and self._has_answered and "model" not in message:  # A proxy has lost its server.
            return
        if status < 400 or status in (404, 405):
            raise PairsiftError(f"Check the VLM's URL and its model's name: {response.url} answers {status} {message}")
        raise Rejected(status, message)


def _is_json(response: requests.Response) -> bool:
    return "json" in response.headers.get("Content-Type", "")
