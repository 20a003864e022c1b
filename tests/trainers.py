"""Runs the snippets of docs/training.md in the working directory, and saves what each loader returns.

It is a program of its own, because it needs the packages of .ci/trainers.txt ahead of pairsift's.
"""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

PAGE = (Path(__file__).parents[1] / "docs/training.md").read_text(encoding="utf-8")
WEBDATASET, DATASETS_TARS, DATASETS_PARQUET, EMBEDDINGS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def pixels(image):
    """Most of the awkward images are no larger than this."""
    assert image.mode == "RGB"
    return np.array(image.resize((32, 32), Image.Resampling.BOX))


def number(text):
    return int(text.split()[-1])


def dataset_of(snippet):
    exec(snippet, names := {})
    return names["dataset"]


def from_webdataset():
    return [(number(text), pixels(image)) for image, text in dataset_of(WEBDATASET)]


def from_datasets(snippet):
    return [(number(row["text"]), pixels(row["image"])) for row in dataset_of(snippet)]


def from_open_clip():
    """One epoch of the training loader, under the page's command line."""
    from types import SimpleNamespace

    import torch
    from open_clip_train.data import get_wds_dataset
    from open_clip_train.params import parse_args

    script = 'python() { printf "%s\\n" "${@:3}"; }\n' + re.search(r"```sh\n(shards=.*?)```", PAGE, re.DOTALL)[1]
    args = parse_args(subprocess.check_output(["bash", "-c", script], text=True).splitlines())
    args.world_size = 1
    traits = SimpleNamespace(naflex_text_in_token_budget=False, variable_text=False)
    data = get_wds_dataset(
        args, pixels, is_train=True, tokenizer=lambda text: torch.tensor([[number(text)]]), model_traits=traits
    )
    return [
        (int(text), np.array(image))
        for batch in data.dataloader
        for image, text in zip(batch["image"], batch["text"], strict=True)
    ]


if __name__ == "__main__":
    loaded = {
        "open_clip": from_open_clip(),
        "webdataset 0.2": from_webdataset(),
        "datasets, tars": from_datasets(DATASETS_TARS),
        "datasets, parquet": from_datasets(DATASETS_PARQUET),
    }
    Path(sys.argv[1]).write_bytes(pickle.dumps(loaded))
