"""An export of every kind of image, in the loaders that trainers use."""

import itertools
import json
import os
import pickle
import subprocess
import sys
import tarfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from pairsift.batch.writers.options import ExportOptions
from pairsift.jobs.export import export_to
from pairsift.jobs.pipeline import Pipeline
from pairsift.models.image.decode import decode
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.routing.decide import TRACKING_PIXEL_SIDE
from tests import trainers
from tests.pipelines import decoded, sifted
from tests.support import BELOW_BAND, caption, encoded, photo, policy

ONE_STEP = 256  # open_clip's four workers give only full batches of 64, and repeat pairs to fill an epoch.
ANY_IMAGE = policy(0.2, more="[image]\nmin_side = 1\n[recaption]\nmin_side = 1\nmin_sharpness = 0\nmax_aspect = 1000")


def pictures(data):
    """Each file that a policy can accept, with the picture that it scores."""
    folders = ["awkward-images", *(f"failing-inputs/{name}" for name in ("formats", "transparent", "png-metadata"))]
    files = [path.read_bytes() for folder in folders for path in sorted((data / folder).rglob("*")) if path.is_file()]
    for file in [*files, *(encoded(photo(), kind) for kind in ("PPM", "ICO")), encoded(photo(), "JPEG")[:-2]]:
        with suppress(Unreadable):
            image, facts = decode(file)
            if facts.side > TRACKING_PIXEL_SIDE:
                yield file, trainers.pixels(image)


def test_each_loader_returns_every_pair_with_the_scored_pixels(broker, data, tmp_path, monkeypatch):
    if not (packages := os.environ.get("PAIRSIFT_TEST_TRAINERS")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the trainers' loaders: see .ci/trainers.txt")
    scored = list(pictures(data))
    scored += [scored[-1]] * (-len(scored) % ONE_STEP)
    proposals = []
    for n, (file, _) in enumerate(scored):
        made = decoded(f"crawled {n}", file)
        if n % 20 == 7:  # These are rare enough to be missing from the samples that `datasets` takes its types from.
            made = replace(decoded("junk", file, BELOW_BAND), id=made.id, caption=caption(f"generated {n}"))
            made = replace(made, pair=replace(made.pair, url="https://example.org", metadata=json.dumps({"n": [n]})))
        proposals.append(made)
    assert len({made.measurements.image.format for made in proposals}) == 9
    pipeline = Pipeline(sifted(broker, ANY_IMAGE, proposals, tmp_path, partitions=1))
    outcomes = export_to(pipeline, tmp_path / "out", None).tally.total.outcomes
    assert outcomes == {("accept", "in_band"): len(scored)}
    export_to(pipeline, tmp_path / "hub", None, given=ExportOptions(format="parquet"))

    offline = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-P", trainers.__file__, "loaded"]
    subprocess.run(command, check=True, env=os.environ | offline | {"PYTHONPATH": packages})
    loaded = pickle.loads((tmp_path / "loaded").read_bytes()) | {"webdataset": trainers.from_webdataset()}
    for loader, samples in loaded.items():
        assert sorted(n for n, _ in samples) == list(range(len(scored))), loader
        worst = max((np.abs(seen.astype(int) - scored[n][1]).mean(), n) for n, seen in samples)
        assert worst[0] < 4, (loader, worst)

    def sidecars(shard):
        with tarfile.open(shard) as tar:
            return [json.load(tar.extractfile(member)) for member in tar if member.name.endswith(".json")]

    fields = list(itertools.chain.from_iterable(map(sidecars, tmp_path.glob("out/accepted/*.tar"))))
    assert len({tuple((name, type(value)) for name, value in one.items()) for one in fields}) == 1
    assert all(one["text"].startswith(one["text_origin"]) for one in fields)
    assert all(f"`{name}`" in trainers.PAGE for name in fields[0])
    card = (tmp_path / "hub/README.md").read_text(encoding="utf-8")
    assert "`a-vlm` wrote" in card and ANY_IMAGE.toml.strip() in card and f"accepted {len(scored)} of" in card
