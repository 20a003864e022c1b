"""The labelling page's server.

Every user of the machine, and any site that the user has open, can send it requests. So each address starts with a
secret token, and only the page itself may write.
"""

import io
import json
import re
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from pairsift.batch.gold.answers import Answers
from pairsift.batch.readers.tables.rows import printable
from pairsift.batch.reports.report import TEMPLATES
from pairsift.models.captioning.cast import Cast
from pairsift.models.vlm.base import Picture
from pairsift.schemas.errors import PairsiftError

# There is a keyboard key for each character of the largest cast. The keys 0 and n mean nobody.
KEYS = "123456789abcdefghijklmopqrstuvwxyzABCDEFGHIJKLMOPQRSTUVWXYZ,.;-="
BODY_BYTES = 64 * 1024
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # Any port will do, so that a tunnel works.
NO_TOKEN = "Open the whole address that `pairsift gold label` printed. Its token is new at each start."


class _Answer(BaseModel):
    frame: NonNegativeInt
    characters: list[str]


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def __init__(self, answers: Answers, cast: Cast, token: str, *arguments: Any) -> None:
        self._answers, self._cast, self._token, self._nonce = answers, cast, token, secrets.token_hex(16)
        self._references = [picture for character in cast.characters for picture in character.references]
        with suppress(ConnectionError):
            super().__init__(*arguments)

    def do_GET(self) -> None:
        path = self._path_after_token()
        wanted = re.fullmatch(r"(frames|references)/([0-9]{1,9})", path or "")
        if path is None:
            self._send(HTTPStatus.FORBIDDEN, NO_TOKEN)
        elif not self._is_own(self.headers["Origin"] or f"http://{self.headers['Host']}"):
            self._send(HTTPStatus.FORBIDDEN, "Open this page at 127.0.0.1 or localhost.")
        elif path == "":
            self._send(HTTPStatus.OK, self._page(), "text/html; charset=utf-8")
        elif wanted and wanted[1] == "references" and int(wanted[2]) < len(self._references):
            self._send_picture(self._references[int(wanted[2])])
        elif wanted and wanted[1] == "frames" and int(wanted[2]) < len(self._answers.frames):
            try:
                self._send_picture(self._answers.frames[int(wanted[2])].frame().picture())
            except PairsiftError as error:
                self._send(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        else:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        # This also stops a page from an earlier start, which may show another gold set.
        if (path := self._path_after_token()) is None:
            return self._send(HTTPStatus.FORBIDDEN, NO_TOKEN)
        if path != "answers" or not self._is_own(self.headers["Origin"]):
            return self._send(HTTPStatus.FORBIDDEN, "Only the labelling page may write.")
        try:
            if not 0 < (length := int(self.headers.get("Content-Length", 0))) <= BODY_BYTES:
                return self._send(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"An answer has 1 to {BODY_BYTES:,} bytes.")
            answer = _Answer.model_validate_json(self.rfile.read(length))
        except ValueError:
            return self._send(HTTPStatus.BAD_REQUEST, "This is no answer.")
        if answer.frame >= len(self._answers.frames) or set(answer.characters) - set(self._cast.names):
            return self._send(HTTPStatus.BAD_REQUEST, "There is no such frame, or no such character.")
        try:
            self._answers.give(answer.frame, tuple(name for name in self._cast.names if name in answer.characters))
        except PairsiftError as error:
            return self._send(HTTPStatus.CONFLICT, str(error))
        except OSError as error:
            return self._send(HTTPStatus.INSUFFICIENT_STORAGE, f"The labels cannot be written: {error.strerror}.")
        return self._send(HTTPStatus.OK, "Saved.")

    def log_message(self, *_: Any) -> None:
        pass

    def _path_after_token(self) -> str | None:
        """Returns the rest of the path, or None unless it starts with /TOKEN/."""
        start = f"/{self._token}/"
        is_right = secrets.compare_digest(self.path[: len(start)].encode(), start.encode())
        return self.path.removeprefix(start) if is_right else None

    def _is_own(self, origin: str | None) -> bool:
        """Says whether our page sent the request. Host is checked too, as a site can point its name at 127.0.0.1."""
        host = self.headers.get("Host", "")
        return bool(OWN_HOST.fullmatch(host)) and origin == f"http://{host}"

    def _page(self) -> str:
        numbers = iter(range(len(self._references)))
        cast = [
            (c, key, [next(numbers) for _ in c.references]) for c, key in zip(self._cast.characters, KEYS, strict=False)
        ]
        files = [printable(frame.image.name) for frame in self._answers.frames]
        state = {"files": files, "answers": self._answers.given()}
        return TEMPLATES.get_template("label.html").render(cast=cast, state=json.dumps(state), nonce=self._nonce)

    def _send_picture(self, picture: Picture) -> None:
        """Sends the picture as a new JPEG, so that the browser gets a picture whatever the file is."""
        out = io.BytesIO()
        picture.image.save(out, "JPEG", quality=92)
        self._send(HTTPStatus.OK, out.getvalue(), "image/jpeg")

    def _send(self, status: HTTPStatus, body: str | bytes, kind: str = "text/plain; charset=utf-8") -> None:
        data = body.encode(errors="replace") if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": str(len(data)),
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Content-Security-Policy": "default-src 'none'; img-src 'self'; connect-src 'self'; "
            f"style-src 'unsafe-inline'; script-src 'nonce-{self._nonce}'; frame-ancestors 'none'",
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def serving(answers: Answers, cast: Cast, port: int) -> Iterator[str]:
    """Serves the page while the block runs, and yields its address, which is a secret."""
    token = secrets.token_hex(16)
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), partial(_Handler, answers, cast, token))
    except OSError as error:
        raise PairsiftError(f"Cannot listen on port {port}: {error.strerror}. Try another --port.") from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{token}/"
        finally:
            server.shutdown()


@contextmanager
def redirect_file(url: str, folder: Path) -> Iterator[str]:
    """Yields the address of a file that leads to `url`, and that only this user can read.

    Start a browser on that, since every user can read its command line. The file is in `folder` because a sandboxed
    browser, such as Ubuntu's, has a /tmp of its own.
    """
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=folder, prefix="open-", suffix=".html") as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={url}"><a href="{url}">Label</a>')
        file.flush()
        yield Path(file.name).as_uri()
