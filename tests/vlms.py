"""A stand-in server, for the faults that a real one cannot be made to have."""

import base64
import io
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from pairsift.models.vlm.base import Picture

SCENE = "A close-up of a tabby cat with green eyes"
MODELS = [{"id": "base", "root": "org/base"}, {"id": "adapter", "parent": "base"}]  # As vLLM lists them.


def picture(colour):
    return Picture.fitted(colour, Image.new("RGB", (100, 100), colour))


def colour_in(body):
    """Of the last picture."""
    parts = body["messages"][0]["content"]
    url = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"][-1]
    red, green, blue = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).getpixel((9, 9))
    return "gray" if abs(red - green) + abs(red - blue) < 5 else "red" if red > 2 * green + 100 else "other"


def completion(content, finish_reason="stop", **more):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason, **more}]}


def is_probe(body):
    return "probe" in json.dumps(body.get("response_format"))


def obedient(body, scene=SCENE):
    if body.get("logprobs"):
        top = [{"token": token, "logprob": logprob} for token, logprob in ((" Yes", -1), ("No", -2), ("Maybe", -3))]
        return completion("Yes", "length", logprobs={"content": [{"top_logprobs": top}]})
    wanted = body["response_format"]["json_schema"]["schema"]["properties"]
    free = {"scene": scene, "actions": "sitting"}
    return completion(
        json.dumps({key: free.get(key) or rule.get("enum", [rule.get("const")])[0] for key, rule in wanted.items()})
    )


@contextmanager
def serving(answer=obedient, key=None):
    """`answer` takes a request's body, and gives JSON, an HTTP status, or None to hang up."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply({"data": MODELS} if self.path == "/v1/models" else 404)

        def do_POST(self):
            bodies.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if (result := answer(body)) is not None:
                self.reply(result)

        def reply(self, result):
            if self.headers["Authorization"] != (key and f"Bearer {key}"):
                result = 401
            with suppress(ConnectionError):
                self.send_response(result if isinstance(result, int) else 200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(result).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", bodies
        finally:
            server.shutdown()
