import io
import itertools
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from obstore.exceptions import GenericError

import pairsift as api
from pairsift.batch.writers import s3_folder
from pairsift.batch.writers.out_dir import OutDir, Owner
from pairsift.batch.writers.s3_folder import S3Folder
from pairsift.jobs.export import export_to
from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.takedown import record_blocks
from pairsift.schemas.errors import PairsiftError
from tests.batch.writers.folders import publish
from tests.pipelines import sifted
from tests.s3 import s3_server
from tests.support import B32, encoded, on, pairsift, photo, proposal

PAIRS = [proposal(f"pair {n}") for n in range(3)]


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as (_, bucket):
        yield bucket


def stored(bucket, folder):
    names = [entry["path"] for entry in bucket.list(folder).collect()]
    return {name.removeprefix(f"{folder}/"): bytes(bucket.get(name).bytes()) for name in names}


def visible(files):
    return {name: data for name, data in files.items() if not name.startswith(".")}


def test_an_export_and_an_increment_go_to_s3_and_touch_nothing_else(seaweed, broker, tmp_path):
    pipeline, other = (Pipeline(sifted(broker, B32, PAIRS, tmp_path, partitions=1)) for _ in range(2))
    seaweed.put("mon/notes.txt", b"mine")
    seaweed.put("taken/accepted/mine.tar", b"mine")
    export_to(pipeline, monday := Path("s3://crawl/mon"), None)
    export_to(pipeline, tmp_path / "local", None)
    assert stored(seaweed, "mon")["accepted/00002.tar"] == (tmp_path / "local/accepted/00002.tar").read_bytes()

    record_blocks(pipeline, {PAIRS[0].id})
    export_to(pipeline, Path("s3://crawl/tue"), monday)
    assert stored(seaweed, "tue")["withdrawn.txt"].decode().split() == [PAIRS[0].id]
    export_to(pipeline, monday, None)
    shards = {f"accepted/{name}" for name in ("00000.tar", "00001.tar", "sizes.json")}
    assert visible(stored(seaweed, "mon")).keys() == {
        *shards,
        "verdicts.parquet",
        "report.html",
        "summary.json",
        "notes.txt",
    }

    for whose, out, after, words in (
        (other, "crawl/mon", None, "s3://crawl/mon holds other output"),
        (pipeline, "crawl/taken", None, "holds other output"),
        (pipeline, "crawl/tue", monday, "s3://crawl/tue already holds an export"),
        (pipeline, "crawl/wed", Path("s3://crawl/none"), "s3://crawl/none is not a finished export"),
        (pipeline, "no-such-bucket/a", None, "Check the bucket's name"),
    ):
        with pytest.raises(PairsiftError, match=words):
            export_to(whose, Path(f"s3://{out}"), after)


def test_an_upload_that_is_cut_off_anywhere_never_looks_whole(seaweed, tmp_path, monkeypatch):
    class Failing:
        """The real store, whose connection is lost after some changes."""

        def __init__(self, store, changes):
            self._store, self._changes = store, iter(range(changes))

        def __getattr__(self, name):
            if name in ("put", "copy", "delete") and next(self._changes, None) is None:
                raise GenericError("the connection is lost")
            return getattr(self._store, name)

    old, new, wholes = OutDir(tmp_path / "old"), OutDir(tmp_path / "new"), []
    for out, pairs in ((new, PAIRS[:1]), (old, PAIRS[1:])):
        publish(out.path, pairs)
        out.bind(Owner("export", "cluster", "prefix."))
        out.store("pipeline", "ours")
        S3Folder("s3://crawl/cut").publish(out)
        wholes.append(visible(stored(seaweed, "cut")))
    connect = s3_folder.s3_store
    for changes in itertools.count():
        with monkeypatch.context() as patch:
            patch.setattr(s3_folder, "s3_store", lambda *names, n=changes: Failing(connect(*names), n))
            try:
                S3Folder("s3://crawl/cut").publish(new)
                break
            except PairsiftError:
                files = visible(stored(seaweed, "cut"))
        assert files in wholes or "summary.json" not in files
        assert changes > 4 or files == wholes[1], "the upload of the shards has spoilt the last export"
        S3Folder("s3://crawl/cut").publish(old)
    files = stored(seaweed, "cut")
    assert changes > 12 and visible(files) == wholes[0] and not any("draft" in name for name in files)


def test_a_run_remembers_its_options_and_its_bucket_through_a_takedown(seaweed, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    cat = api.Pair(encoded(photo()), "A close-up of a tabby cat with green eyes")
    coffee = api.Pair(encoded(photo("coffee.png")), "A cup of espresso on a red saucer with a spoon")
    options = {"format": "parquet", "images": "png", "max_side": 64, "bootstrap_servers": cluster.bootstrap_servers}
    summary = api.run([cat, coffee], "s3://crawl/run", model="clip-b32", recaption=False, **options)
    assert summary.routes["accept"] == 2 and summary.out.is_relative_to(tmp_path)

    pairsift("block", cat.id, "--run", "s3://crawl/run", *on(cluster)[:2])
    files = stored(seaweed, "run")
    assert json.loads(files["accepted/sizes.json"]) == {"00000.parquet": 1} and b"accepted 1 of 2" in files["README.md"]
    (row,) = pq.read_table(io.BytesIO(files["accepted/00000.parquet"])).to_pylist()
    assert (row["image"]["path"], row["width"]) == (f"{coffee.id}.png", 64) and "accepted/00001.parquet" not in files
