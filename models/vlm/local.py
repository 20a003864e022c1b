"""Runs any of transformers' image-text-to-text models in this process."""

import inspect
import itertools
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import llguidance.hf
import torch
import transformers
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from pairsift.models.cache import ResultCache
from pairsift.models.clip.engines.linear import use_onednn
from pairsift.models.clip.scorer import pick_device
from pairsift.models.oom_backoff import OomBackoff
from pairsift.models.vlm.base import MAX_TOKENS, Picture, Prompt, Reply, Task, answer_of, check
from pairsift.models.vlm.grammar import SchemaMask
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import TextFlag

log = logging.getLogger(__name__)

CPU_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPU_MODEL = "Qwen/Qwen3-VL-4B-Instruct"
REMEMBERED_PICTURES = 128  # This holds the references of the largest cast, and a batch.
SEPARABLE_TOWERS = ("idefics3", "smolvlm", "qwen2_vl", "qwen2_5_vl", "qwen3_vl")
FEATURES = ("pooler_output", "deepstack_features")  # All that those models take from their towers.
ANSWERS = ("Yes", " Yes", "yes", " yes", "YES", " YES", "No", " No", "no", " no", "NO", " NO")


def default_model(device: str | None) -> str:
    return CPU_MODEL if pick_device(device).type == "cpu" else GPU_MODEL


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    """Hides the bars of transformers and of the hub, whose switches are process-wide, until the block ends."""
    own_shown, hub_shown = transformers.logging.is_progress_bar_enabled(), not are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        if own_shown:
            transformers.logging.enable_progress_bar()  # This turns the hub's on too.
        (enable_progress_bars if hub_shown else disable_progress_bars)()


class LocalVlm:
    def __init__(self, name: str | None, device: str | None = None, stop: threading.Event | None = None) -> None:
        self.device, self._stop = pick_device(device), stop or threading.Event()
        on_cpu = self.device.type == "cpu"
        self.name = name or default_model(device)
        self.batch_size = 8 if on_cpu else 16
        log.info("Loading %s", self.name)
        native_bf16 = not on_cpu and torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = torch.float32 if on_cpu else torch.bfloat16 if native_bf16 else torch.float16
        try:
            with _no_progress_bars():
                self._processor: Any = transformers.AutoProcessor.from_pretrained(self.name, trust_remote_code=False)
                self.model: Any = transformers.AutoModelForImageTextToText.from_pretrained(
                    self.name, dtype=dtype, trust_remote_code=False
                )
        except (OSError, ValueError, ImportError) as error:
            raise PairsiftError(f"Could not load {self.name} as an image-text-to-text model: {error}") from error
        self.model.to(self.device).eval()
        self.is_small: bool = self.model.num_parameters() < 1e9
        use_onednn(self.model, self.device)
        images, self._tokenizer = self._processor.image_processor, self._processor.tokenizer
        self.is_tiled = bool(getattr(images, "do_image_splitting", False))
        if self.is_tiled:  # It would cut a picture into seventeen tiles, at seventeen times the cost.
            images.do_image_splitting = False
        self._tokenizer.padding_side = "left"
        ends = self.model.generation_config.eos_token_id or self._tokenizer.eos_token_id
        self._ends: list[int] = ends if isinstance(ends, list) else [ends]
        vocabulary = self.model.get_output_embeddings().out_features
        self._grammar_tokenizer = llguidance.hf.from_tokenizer(self._tokenizer, vocabulary, self._ends)
        self._features = ResultCache[dict[str, Any]](REMEMBERED_PICTURES)
        self._backoff = OomBackoff(f"{self.name} on {self.device}", self.batch_size)
        spelled = {word: self._tokenizer.encode(word, add_special_tokens=False) for word in ANSWERS}
        self.yes, self.no = (
            sorted({tokens[0] for word, tokens in spelled.items() if len(tokens) == 1 and answer_of(word) is answer})
            for answer in (True, False)
        )

    @torch.inference_mode()
    def write(self, tasks: Sequence[Task], temperature: float = 0) -> list[Reply]:
        return [reply for part in self._backoff.map(partial(self._write, temperature), tasks) for reply in part]

    def _write(self, temperature: float, batch: Sequence[Task]) -> list[Reply]:
        inputs = self.inputs([task.prompt for task in batch])
        mask = SchemaMask(self._grammar_tokenizer, [task.schema for task in batch])
        # The model's own top_k and the like come after the mask, so they cannot rule out all that it allows.
        with self.using_features(self._features_in([task.prompt for task in batch])):
            tokens = self.model.generate(
                **inputs,
                max_new_tokens=MAX_TOKENS,
                eos_token_id=self._ends,
                **({"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}),
                logits_processor=[self._check_logits, mask],
            )
        replies = []
        for ids, row in zip(tokens[:, inputs["input_ids"].shape[1] :].tolist(), mask.rows, strict=True):
            written = list(itertools.takewhile(lambda token: token not in self._ends, ids))
            flag = TextFlag.LOOPING if row.looped else TextFlag.CUT_OFF if len(written) == MAX_TOKENS else None
            replies.append(Reply(self._tokenizer.decode(written, clean_up_tokenization_spaces=False), flag))
        return replies

    @torch.inference_mode()
    def yes_probability(self, prompts: Sequence[Prompt], questions: Sequence[str]) -> list[list[float] | None]:
        singly = OomBackoff(f"{self.name} on {self.device}", 1)
        return singly.map(lambda part: self._yes_probabilities(part[0], questions), prompts)

    def _yes_probabilities(self, prompt: Prompt, questions: Sequence[str]) -> list[float]:
        """Reads the tokens that all questions share once, and then the questions' own ends in one batch."""
        tails = self.tails(prompt, questions)
        inputs = self.inputs([[*prompt, questions[0]]])
        shape, cache = inputs["input_ids"].shape, transformers.DynamicCache(config=self.model.config)
        head = {
            name: value[:, : -len(tails[0])] if getattr(value, "shape", None) == shape else value
            for name, value in inputs.items()
        }
        with self.using_features(self._features_in([prompt])):
            self.model(**head, past_key_values=cache, use_cache=True, logits_to_keep=1)
        cache.batch_repeat_interleave(len(tails))
        padded = torch.nn.utils.rnn.pad_sequence(tails, batch_first=True).to(self.device)
        logits = self.model(input_ids=padded, past_key_values=cache, use_cache=True).logits
        return list(self.margins(logits[range(len(tails)), [len(tail) - 1 for tail in tails]]).sigmoid().tolist())

    def tails(self, prompt: Prompt, questions: Sequence[str]) -> list[torch.Tensor]:
        """Returns each question's tokens, from where the questions begin to differ up to the answer."""
        whole = [self._tokenizer.encode(self._text([*prompt, q]), add_special_tokens=False) for q in questions]
        shared = sum(1 for _ in itertools.takewhile(lambda ids: len(set(ids)) == 1, zip(*whole, strict=False)))
        return [torch.tensor(ids[min(shared, min(map(len, whole)) - 1) :]) for ids in whole]

    def margins(self, logits: torch.Tensor) -> torch.Tensor:
        """Returns the log-odds of yes against no, for each row of the next token's logits."""
        rows: torch.Tensor = self._check_logits(None, logits.float())
        return rows[:, self.yes].logsumexp(1) - rows[:, self.no].logsumexp(1)

    def _check_logits(self, _: Any, logits: Any) -> Any:
        check(self._stop)
        if logits.isnan().any():
            raise PairsiftError(f"{self.name} gave NaN on {self.device}. Check the weights and the hardware.")
        return logits

    def _text(self, prompt: Prompt) -> str:
        content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in prompt]
        turn = [{"role": "user", "content": content}]
        at_once = {"enable_thinking": False} if "enable_thinking" in str(self._processor.chat_template) else {}
        return str(self._processor.apply_chat_template(turn, add_generation_prompt=True, **at_once))

    def inputs(self, prompts: Sequence[Prompt]) -> dict[str, Any]:
        pictures = [[part for part in prompt if isinstance(part, Picture)] for prompt in prompts]
        texts, first = list(map(self._text, prompts)), self._tokenizer.bos_token
        inputs = self._processor(
            text=texts,
            images=[[picture.image for picture in row] for row in pictures] if any(pictures) else None,
            padding=True,
            add_special_tokens=not (first and texts[0].startswith(first)),
            return_tensors="pt",
        ).to(self.device, self.model.dtype)
        return dict(inputs)

    @property
    def has_separable_tower(self) -> bool:
        """Whether the vision tower can be run by itself, on one picture at a time."""
        return self.model.config.model_type in SEPARABLE_TOWERS

    @contextmanager
    def using_features(self, features: Sequence[Any]) -> Iterator[None]:
        """Makes the model use these pictures' features instead of running its vision tower. It has no argument for
        that."""
        if features:
            joined = SimpleNamespace(**{name: _join(name, [one[name] for one in features]) for name in features[0]})
            vars(self.model.base_model)["get_image_features"] = lambda *_, **__: joined
        try:
            yield
        finally:
            vars(self.model.base_model).pop("get_image_features", None)

    def _features_in(self, prompts: Sequence[Prompt]) -> list[Any]:
        pictures = [part for prompt in prompts for part in prompt if isinstance(part, Picture)]
        return list(map(self.features, pictures)) if self.has_separable_tower else []

    def features(self, picture: Picture) -> dict[str, Any]:
        """Returns the vision tower's output for a picture. It is cached, so that a reference is encoded only once, and
        the detector and the captioner share the work on a picture."""
        if (features := self._features.get(picture.digest)) is None:
            check(self._stop)
            pixels = self._processor.image_processor(images=[picture.image], return_tensors="pt")
            encode = self.model.base_model.get_image_features
            wanted = inspect.signature(encode).parameters.keys() & pixels.to(self.device, self.model.dtype).keys()
            output = encode(**{name: pixels[name] for name in wanted}, return_dict=True)
            features = {name: getattr(output, name) for name in FEATURES if hasattr(output, name)}
            self._features.put(picture.digest, features)
        return features


def _join(name: str, parts: list[Any]) -> Any:
    """Joins the features of single pictures into a batch's: a tensor, a list by picture, or Qwen3's list by layer."""
    if torch.is_tensor(parts[0]):
        return torch.cat(parts)
    if name == "pooler_output":
        return [tensor for part in parts for tensor in part]
    return [torch.cat(layer) for layer in zip(*parts, strict=True)]
