"""A VLM behind vLLM's OpenAI-compatible server, or behind another server with the same interface."""

import base64
import io
import json
import logging
import math
import threading
import time
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from PIL import Image
from tenacity import RetryCallState

from pairsift.models.retry import last_error
from pairsift.models.vlm.base import MAX_TOKENS, Picture, Prompt, Reply, Task, answer_of, check
from pairsift.models.vlm.endpoint import Endpoint, Rejected
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import TextFlag

log = logging.getLogger(__name__)

TOP_LOGPROBS = 20  # vLLM's default limit.
STRIKES = 6  # A 500 is the picture's fault only if it comes this often, while a blank picture gets through in between.
FLAGS = {"stop": None, "length": TextFlag.CUT_OFF, "content_filter": TextFlag.REFUSED}
PROBE = {"probe": "held to the schema"}

Choice = dict[str, Any]
Request = tuple[Prompt, dict[str, Any]]


class ServedVlm:
    is_small = False

    def __init__(
        self,
        url: str,
        name: str | None,
        api_key: str | None = None,
        concurrency: int = 1,
        stop: threading.Event | None = None,
        timeout_s: float = math.inf,
        any_server: bool = False,
    ) -> None:
        """With `any_server`, requests keep to OpenAI's own fields, and the caller must check the answers' form."""
        self._stop, self._concurrency = stop or threading.Event(), concurrency
        self._endpoint = Endpoint(url, api_key, concurrency, self._stop, timeout_s)
        self.batch_size = 2 * concurrency
        self.name, self.base = self._served_model(name)
        self._enforces_schemas = any_server
        self._any_server, self._timeout_s = any_server, timeout_s
        self.extras: dict[str, Any] = {} if any_server else {"chat_template_kwargs": {"enable_thinking": False}}

    def write(self, tasks: Sequence[Task], temperature: float = 0) -> list[Reply]:
        if tasks and not self._enforces_schemas:
            self._probe_schemas()
        choices = self._complete_all([(task.prompt, _generation_settings(task.schema, temperature)) for task in tasks])
        return [
            Reply(choice["message"].get("content") or "", FLAGS.get(choice.get("finish_reason", "")))
            if choice and not choice["message"].get("refusal")
            else Reply("", TextFlag.REFUSED)
            for choice in choices
        ]

    def yes_probability(self, prompts: Sequence[Prompt], questions: Sequence[str]) -> list[list[float] | None]:
        settings = {"max_completion_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": TOP_LOGPROBS}
        choices = iter(
            self._complete_all([([*prompt, question], settings) for prompt in prompts for question in questions])
        )
        rows = [[next(choices) for _ in questions] for _ in prompts]
        return [[self._share_of_yes(choice) for choice in row if choice] if all(row) else None for row in rows]

    def _served_model(self, name: str | None) -> tuple[str, str | None]:
        """Returns the model's name and, for a LoRA adapter, its base's origin. vLLM lists an adapter like a model."""

        def gives_up(state: RetryCallState) -> bool:
            return getattr(last_error(state), "status", None) != 500 or state.attempt_number == STRIKES

        try:
            answer = self._endpoint.retrying(Rejected, stop=gives_up)(self._endpoint.ask, "/models")
            served = {str(model["id"]): model for model in answer["data"]}
        except (Rejected, KeyError, TypeError) as error:
            raise PairsiftError(f"{self._endpoint.url}/models gives no list of models: {error}") from error
        bases = [id_ for id_, model in served.items() if not model.get("parent")]
        if name in served or (name is None and len(bases) == 1):
            parent = served[name := name or bases[0]].get("parent")
            return name, str(served.get(parent, {}).get("root") or parent) if parent else None
        problem = f"has no model {name!r}" if name else "does not have just one model"
        raise PairsiftError(f"{self._endpoint.url} {problem}. Name one of: {', '.join(map(repr, served))}.")

    def _probe_schemas(self) -> None:
        """Refuses a server that ignores `response_format`, since every pair would be dropped as malformed."""
        schema = {
            "type": "object",
            "properties": {key: {"enum": [value]} for key, value in PROBE.items()},
            "required": list(PROBE),
            "additionalProperties": False,
        }
        (choice,) = self._complete_all([([_blank((64, 64)), "Answer in JSON."], _generation_settings(schema, 0))])
        if not choice or "".join((choice["message"].get("content") or "").split()) != "".join(
            json.dumps(PROBE).split()
        ):
            raise PairsiftError(f"{self._endpoint.url} does not hold its answers to a response_format, as vLLM does.")
        self._enforces_schemas = True

    def _complete_all(self, requests: Sequence[Request]) -> list[Choice | None]:
        # This pool's threads are daemons, so a request that hangs does not keep a stopped worker alive.
        with ThreadPool(self._concurrency) as pool:
            jobs = [pool.apply_async(self._complete, request) for request in requests]
            while waiting := [job for job in jobs if not job.ready()]:
                check(self._stop)
                if failed := [job for job in jobs if job.ready() and not job.successful()]:
                    failed[0].get()
                waiting[0].wait(0.2)
            return [job.get() for job in jobs]

    def _complete(self, prompt: Prompt, settings: dict[str, Any]) -> Choice | None:
        """Returns the server's answer, or None if it refuses this picture but takes the same request with a blank
        one."""
        last = max(index for index, part in enumerate(prompt) if isinstance(part, Picture))
        picture, strikes = prompt[last], 0
        assert isinstance(picture, Picture)
        deadline = time.monotonic() + self._timeout_s

        def attempt() -> Choice | None:
            nonlocal strikes
            try:
                return self._post(prompt, settings)
            except Rejected as error:
                rejection = error
            try:
                self._post([*prompt[:last], _blank(picture.image.size), *prompt[last + 1 :]], settings)
                strikes += 1 if rejection.status == 500 else STRIKES // 2
            except Rejected as error:
                if error.status != 500 or time.monotonic() > deadline:
                    raise PairsiftError(f"{self._endpoint.url} refuses every picture: {error}") from error
                log.warning("Waiting for the VLM at %s, which answers %s", self._endpoint.url, error)
                strikes = 0
            if strikes >= STRIKES:
                log.warning("The VLM refuses the image %s: %s", picture.digest, rejection)
                return None
            raise rejection

        return self._endpoint.retrying(Rejected)(attempt)

    def _post(self, prompt: Prompt, settings: dict[str, Any]) -> Choice:
        body = {
            "model": self.name,
            "messages": [{"role": "user", "content": list(map(_part, prompt))}],
            **self.extras,
            **settings,
        }
        answer = self._endpoint.ask("/chat/completions", body)
        try:
            choice: Choice = answer["choices"][0]
            if (self._any_server or choice["finish_reason"] in FLAGS) and isinstance(choice["message"], dict):
                return choice
        except (KeyError, IndexError, TypeError):
            pass
        raise Rejected(500, f"an unfinished answer: {str(answer)[:300]!r}")  # vLLM aborts requests as it shuts down.

    def _share_of_yes(self, choice: Choice) -> float:
        tokens = (choice.get("logprobs") or {}).get("content")
        if not tokens or not (top := tokens[0].get("top_logprobs")):
            raise PairsiftError(f"{self._endpoint.url} gives no logprobs, which the detector needs.")
        yes, no = (
            sum(math.exp(entry["logprob"]) for entry in top if answer_of(entry["token"]) is answer)
            for answer in (True, False)
        )
        # An answer that is not among the likeliest tokens has at most the odds of the last of them.
        return yes / (yes + (no or math.exp(min(entry["logprob"] for entry in top)))) if yes else 0.0


def _generation_settings(schema: dict[str, Any], temperature: float) -> dict[str, Any]:
    return {
        "max_completion_tokens": MAX_TOKENS,
        "temperature": temperature,
        "response_format": {"type": "json_schema", "json_schema": {"name": "caption", "schema": schema}},
    }


def _blank(size: tuple[int, int]) -> Picture:
    return Picture("plain", Image.new("RGB", size, "gray"))


def _part(part: str | Picture) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    out = io.BytesIO()
    part.image.save(out, "JPEG", quality=92)
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(out.getvalue()).decode()}"},
    }
