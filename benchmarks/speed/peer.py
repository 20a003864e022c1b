"""Runs in clip-retrieval's environment. Each line of stdin asks for a run, and is answered with its seconds."""

import importlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import open_clip
from clip_retrieval.clip_inference.worker import worker
from huggingface_hub import snapshot_download


def run(model, shard, pairs, **settings):
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        worker([0], [shard], out, 1, input_format="webdataset", clip_model=f"open_clip:{model}", **settings)
        seconds = time.perf_counter() - start
        for kind in ("img_emb", "text_emb"):
            assert sum(len(np.load(path)) for path in Path(out, kind).glob("*.npy")) == pairs
    return seconds


def tokenizer(name, get=open_clip.get_tokenizer):
    """SigLIP 2's does not load by its name."""
    if "SigLIP2" not in name:
        return get(name)
    folder = snapshot_download(f"timm/{name}", allow_patterns=["*.json"])
    return open_clip.tokenizer.HFTokenizer(folder, context_length=64, clean="canonicalize")


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    open_clip.get_tokenizer = tokenizer
    importlib.import_module("all_clip.main").warmup = lambda *_: None  # It would be timed. The caller warms up.
    # Its logger is a process that takes seconds to start, in every run.
    importlib.import_module("clip_retrieval.clip_inference.worker").LoggerWriter = Mock()
    for line in sys.stdin:
        print(json.dumps({"seconds": run(**json.loads(line))}), file=answers)
