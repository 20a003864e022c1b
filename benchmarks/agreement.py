"""pairsift's scores and routes against plain fp32 open_clip, on 2,000 real pairs whose texts fit the context.

    python -m benchmarks.agreement clip-b32 siglip2-b16 clip-l14 clip-b32-int8

The pairs are from coco, web-zh and flickr8k's test split, in six languages. open_clip's embeddings are stored.
"""

import argparse
import io
import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from PIL import Image

from benchmarks.flickr import DATA, flickr_rows, read_rows
from pairsift.models.clip.engines.precision import NAMES
from pairsift.models.clip.presets import PRESETS
from pairsift.models.clip.scorer import Scorer
from pairsift.models.clip.weights import load_weights
from pairsift.models.measure import Measurer
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.records import Pair
from pairsift.schemas.routing.decide import decide
from pairsift.streams.embedded.jars import cache_dir

PAIRS, BATCH = 2000, 32
PHOTOS = {"coco": 60, "web-zh": 100, "flickr8k": 240}
MISMATCHES_PASSING = 0.01


class _FastProducts(torch.overrides.TorchFunctionMode):
    """Still fp32. torch's default library would take three times as long on AMD's CPUs."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.linear and len(args) == 3 and torch.backends.mkldnn.is_available():
            return torch.ops.mkldnn._linear_pointwise(args[0].contiguous(), *args[1:], "none", [], "")
        return function(*args, **(kwargs or {}))


def chosen_pairs(data: Path, tokenizer: Any) -> list[Pair]:
    """Each photo's first caption, then its second, and so on."""
    sources = {name: read_rows(data / name / "pairs.jsonl") for name in ("coco", "web-zh")}
    sources["flickr8k"] = sorted(flickr_rows(data, "test"), key=lambda row: _shuffled(row["text"]))
    groups = []
    for name, rows in sources.items():
        by_photo = defaultdict[str, list[dict[str, Any]]](list)
        for row in rows:
            if len(tokenizer.encode(row["text"], add_special_tokens=True)) <= tokenizer.context_length:
                by_photo[row["image"]].append(row | {"source": name})
        groups += [by_photo[path] for path in sorted(by_photo)[: PHOTOS[name]]]
    rows = [row for turn in itertools.zip_longest(*groups) for row in turn if row][:PAIRS]
    files = {path: Path(path).read_bytes() for path in {row["image"] for row in rows}}
    return [Pair(files[row["image"]], row["text"], source=row["source"], lang=row.get("lang")) for row in rows]


def _shuffled(text: str) -> int:
    """A fixed order that mixes the languages."""
    return sum(text.encode()) % 97


@torch.inference_mode()
def plain_embeddings(name: str, data: Path) -> tuple[list[Pair], Any, Any]:
    weights = load_weights(name)
    model, pairs = weights.model, chosen_pairs(data, weights.tokenizer)
    path = cache_dir() / f"benchmarks/plain-{PRESETS[name].open_clip_name.replace('/', '-')}.npz"
    if not path.exists():
        settings = open_clip.transform.PreprocessCfg(**open_clip.get_model_preprocess_cfg(model))
        transform = open_clip.transform.image_transform_v2(settings, is_train=False)
        files = list({pair.image: None for pair in pairs})
        pixels = torch.stack([transform(Image.open(io.BytesIO(file)).convert("RGB")) for file in files])
        embedded = []
        for encode, inputs in (
            (model.encode_image, pixels),
            (model.encode_text, weights.tokenizer([p.text for p in pairs])),
        ):
            with _FastProducts():
                embedded.append(torch.cat([encode(part, normalize=True) for part in inputs.split(BATCH // 4)]))
            assert (encode(inputs[:2], normalize=True) - embedded[-1][:2]).abs().max() < 1e-5
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, images=embedded[0][[files.index(pair.image) for pair in pairs]], texts=embedded[1])
    with np.load(path) as stored:
        return pairs, stored["images"], stored["texts"]


def kept(images: Any, texts: Any, pairs: list[Pair]) -> float:
    """The share of true English pairs above the score that 1% of mismatches pass."""
    rows = [row for row, pair in enumerate(pairs) if pair.lang == "en" or pair.source == "coco"]
    photos = np.array([hash(pairs[row].image) for row in rows])
    scores = images[rows] @ texts[rows].T
    return float(np.mean(scores.diagonal() > np.quantile(scores[photos[:, None] != photos], 1 - MISMATCHES_PASSING)))


def compare(name: str, data: Path) -> None:
    pairs, images, texts = plain_embeddings(name, data)
    plain, policy = (images * texts).sum(axis=1), load_policy(name).policy
    measurer = Measurer(scorer := Scorer(name))
    measured = [proposal.measurements for proposal in measurer.stream(pairs)]
    differences = np.abs([m.score for m in measured] - plain)
    routes = [
        decide(m, policy).route is decide(replace(m, score=s), policy).route
        for m, s in zip(measured, plain, strict=True)
    ]
    ours = (
        np.stack([seen.vector for seen in measurer._encoder.start(pairs)()]),
        np.stack(measurer._embed_texts([p.text for p in pairs])),
    )
    print(
        f"{name} in {NAMES[scorer.dtype]}, {len(pairs):,} pairs: mean {differences.mean():.5f}, "
        f"largest {differences.max():.5f}, {np.mean(routes):.2%} of routes agree; "
        f"kept at {MISMATCHES_PASSING:.0%} of mismatches {kept(*ours, pairs):.1%}, "
        f"in fp32 {kept(images, texts, pairs):.1%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", choices=PRESETS)
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    for name in arguments.models:
        compare(name, arguments.data)


if __name__ == "__main__":
    main()
