"""The scorer against clip-retrieval's method on one device, with random weights, no Kafka and no network.

    python -m benchmarks.scorer --device cuda

That method is open_clip as it comes, fed by a DataLoader: under bfloat16 autocast on a GPU, and in fp32 on a CPU.
"""

import argparse
import copy
import io
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any

import open_clip
import skimage.data
import torch
from PIL import Image

from benchmarks.cheap import caption
from pairsift.models.clip.presets import PRESETS
from pairsift.models.clip.scorer import Scorer, pick_device
from pairsift.models.clip.weights import Weights
from pairsift.models.image.preprocess import Preprocess
from pairsift.models.measure import Measurer
from pairsift.schemas.records import Pair


class Decoded(torch.utils.data.Dataset[Any]):
    def __init__(self, pairs: Sequence[Pair], weights: Weights) -> None:
        self._pairs, self._tokenizer = pairs, weights.tokenizer
        self._transform = open_clip.image_transform(weights.preprocess.side, is_train=False)

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> Any:
        pair = self._pairs[index]
        return self._transform(Image.open(io.BytesIO(pair.image))), self._tokenizer([pair.text])[0]


def random_weights(name: str) -> Weights:
    """With CLIP's tokenizer for every model, since it needs no download."""
    model = open_clip.create_model(PRESETS[name].open_clip_name.partition("/")[0]).eval()
    tokenizer = open_clip.get_tokenizer("ViT-B-32", context_length=model.context_length)
    return Weights(model, tokenizer, Preprocess.from_open_clip(open_clip.get_model_preprocess_cfg(model)), "random")


def made_up_pairs(count: int) -> list[Pair]:
    Image.fromarray(skimage.data.astronaut()).resize((256, 256)).save(out := io.BytesIO(), "JPEG", quality=95)
    return [Pair(out.getvalue() + b"%d" % number, caption(number)) for number in range(count)]


def timed(work: Callable[[], object], device: torch.device) -> tuple[float, str]:
    """The seconds, and how busy a GPU was."""
    query = ["nvidia-smi", f"--id={device.index or 0}", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    watcher = subprocess.Popen([*query, "-lms", "100"], stdout=subprocess.PIPE) if device.type == "cuda" else None
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    if watcher is None:
        return seconds, ""
    watcher.terminate()
    return seconds, f", {statistics.mean(map(float, watcher.communicate()[0].split())):.0f}% busy"


def main(given: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=PRESETS, default="siglip2-b16")
    parser.add_argument("--device")
    parser.add_argument("--pairs", type=int, help="20,000 on a GPU, and 64 on a CPU")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args(given)
    device, weights = pick_device(arguments.device), random_weights(arguments.model)
    on_gpu, plain = device.type == "cuda", copy.deepcopy(weights.model).to(device)
    measurer = Measurer(scorer := Scorer(arguments.model, arguments.device, weights), remembered=0)
    pairs = made_up_pairs(arguments.pairs or (20_000 if on_gpu else 64))
    loader = torch.utils.data.DataLoader(
        Decoded(pairs, weights), scorer.batch_size, num_workers=scorer.cores, pin_memory=on_gpu, persistent_workers=True
    )

    def theirs() -> None:
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
            for images, tokens in loader:
                plain.encode_image(images.to(device), normalize=True).cpu()
                plain.encode_text(tokens.to(device), normalize=True).cpu()

    def ours() -> None:
        assert all(proposal.measurements for proposal in measurer.stream(pairs))

    theirs(), ours()
    for _ in range(arguments.rounds):
        (slow, their_load), (fast, our_load) = timed(theirs, device), timed(ours, device)
        print(
            f"{arguments.model} on {device}: {len(pairs) / fast:,.1f} pairs/s{our_load}, "
            f"against {len(pairs) / slow:,.1f}{their_load}: {slow / fast:.2f} times"
        )


if __name__ == "__main__":
    main()
