"""Each numbered folder holds what users could store in one format version. Add a folder; never change a released one.

A folder after the first holds only the kinds of file whose format has changed.
"""

import io
import json
import shutil
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from fastavro import schemaless_reader
from fastavro.schema import load_schema

from pairsift.batch.calibration.observations import from_folder
from pairsift.batch.gold.labels import read_labels
from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.batch.writers.apply_increment import apply_increment
from pairsift.batch.writers.dataset import Changes
from pairsift.batch.writers.increment import EarlierExport
from pairsift.batch.writers.options import ExportOptions, stored_options
from pairsift.batch.writers.out_dir import OutDir
from pairsift.models.captioning.adapter import load_adapter
from pairsift.models.image.decode import decode
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.routing.transitions import Rules
from pairsift.schemas.wire import codec
from tests.support import jsonl

VERSIONS = sorted(Path(__file__).parent.glob("[0-9]*"))
CODECS = {c._name.removeprefix("pairsift."): c for c in vars(codec).values() if isinstance(c, codec.Codec)}


def each_version_with(name):
    folders = [folder for folder in VERSIONS if (folder / name).exists()]
    assert folders
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


def contains(opened, stored):
    """A later release may have more fields."""
    if isinstance(stored, dict):
        return all(contains(opened[name], value) for name, value in stored.items())
    return opened == stored


@each_version_with("records.jsonl")
def test_records_open_whole(folder):
    for row in jsonl(folder / "records.jsonl"):
        record = CODECS[row["record"]].decode(bytes.fromhex(row["bytes"]))
        assert contains(json.loads(json.dumps(asdict(record), default=bytes.hex)), row["holds"])


def test_every_schema_that_is_read_has_a_stored_record():
    stored = {bytes.fromhex(row["bytes"][:20]) for folder in VERSIONS for row in jsonl(folder / "records.jsonl")}
    assert stored == {header for one in CODECS.values() for header in one._writers}


def test_each_earlier_schema_is_filed_under_its_fingerprint_and_reads_the_start_of_todays_records():
    latest = {row["record"]: row for row in jsonl(VERSIONS[-1] / "records.jsonl")}
    for path in (codec.AVRO_DIR / "earlier").iterdir():
        _, name, fingerprint, _ = path.name.split(".")
        schema = load_schema(str(path))
        assert codec._header(schema).hex() == f"c301{fingerprint}"
        if name in ("Verdict", "Routed"):  # Users' own programs read these.
            read = schemaless_reader(io.BytesIO(bytes.fromhex(latest[name]["bytes"])[10:]), schema, None)
            assert contains(latest[name]["holds"], json.loads(json.dumps(read, default=bytes.hex)))


@each_version_with("banked.toml")
def test_a_policy_with_a_bank_and_rules_judges_its_stored_proposal_as_it_did(folder):
    stored = {
        row["record"]: CODECS[row["record"]].decode(bytes.fromhex(row["bytes"]))
        for row in jsonl(folder / "records.jsonl")
    }
    file = load_policy(str(folder / "banked.toml"))
    (proposal,) = SignalSet(file).derive_in([stored["Proposal"]])
    verdict = Rules(file.policy, 1).respond(proposal, None)
    assert verdict.failed == stored["Verdict"].failed == ("risky", "below_band")
    assert verdict.measurements.margin == pytest.approx(stored["Verdict"].measurements.margin, abs=1e-5)


def test_a_pair_only_gains_fields_at_its_end():
    """An older worker relies on that to read a newer crawler's pairs."""
    today = [field["name"] for field in load_schema(str(codec.AVRO_DIR / "pairsift.Pair.avsc"))["fields"]]
    pairs = [row["holds"] for folder in VERSIONS for row in jsonl(folder / "records.jsonl") if row["record"] == "Pair"]
    assert pairs and all(list(pair) == today[: len(pair)] for pair in pairs)


@each_version_with("policy.toml")
def test_a_policy_opens_and_still_fits_its_model(folder):
    policy = load_policy(str(folder / "policy.toml")).policy
    lows = [policy.band_for(*group).low for group in [("en", None), ("en", "art"), ("de", None)]]
    assert (lows, policy.unreadable, policy.placeholders) == ([0.275, 0.21, 0.25], {"zh"}, {"acme"})
    assert (policy.recaption_below, policy.image.min_side, policy.recaption.max_aspect) == (0.2, 16, 3)
    assert policy.fingerprint == load_policy("clip-b32").policy.fingerprint


@each_version_with("gold")
def test_a_gold_set_and_its_labels_open(folder):
    for name, characters in (("gold", [None, None]), ("labels", [("Red",), ()])):
        labels = read_labels(folder / f"gold/{name}.jsonl", ["Red"])
        assert [label.characters for label in labels] == characters
        assert [(label.image.is_file(), label.rest["cluster"]) for label in labels] == [(True, 0), (True, -1)]


@each_version_with("export")
def test_an_export_opens_to_be_continued_calibrated_on_and_read_as_input(folder):
    out = folder / "export"
    assert OutDir(out).owner().command == "export"
    assert OutDir(out).policy().policy == load_policy(str(VERSIONS[0] / "policy.toml")).policy
    seen = list(from_folder(out))
    assert [(s.text, s.measurements.score, s.measurements.decoys.rank) for s in seen] == [
        ("A red square", 0.33, 0.25),
        ("IMG_0001.jpg", 0.1, 0.25),
    ]
    with closing(EarlierExport(out)) as earlier:
        assert (earlier.lasting, earlier.revision(seen[0].id)) == (2, 1) and earlier.position.offsets["accept"][0] >= 2
    pairs = sorted(open_inputs([out / "accepted"], ReadOptions()).pairs(), key=lambda pair: pair.text)
    assert [pair.text for pair in pairs] == ["A blue square", "A red square"]
    red = (VERSIONS[0] / "gold/frames/red.png").read_bytes()
    if folder == VERSIONS[0]:
        assert pairs[1].image == red
    else:
        assert np.abs(np.asarray(decode(pairs[1].image)[0], int) - np.asarray(decode(red)[0])).max() <= 2


@each_version_with("increment")
def test_an_increment_applies_to_its_export_with_the_embeddings(folder, tmp_path):
    copy = shutil.copytree(folder / "export", tmp_path / "copy")
    assert stored_options(OutDir(copy)) == ExportOptions(embeddings=True, shard_size=2)
    assert apply_increment(folder / "increment", copy) == Changes(added=1, withdrawn=1)
    pairs = open_inputs([copy / "accepted"], ReadOptions()).pairs()
    assert sorted(pair.text for pair in pairs) == ["A blue square", "A small blue square"]
    assert sorted(pq.read_table(copy / "embeddings")["text_embedding"].to_pylist()) == [[0, 0, 0, 1], [0, 1, 0, 0]]


@each_version_with("adapter")
def test_an_adapter_opens(folder):
    adapter = load_adapter(folder / "adapter")
    assert (adapter.cast.names, adapter.manifest.thresholds) == (("Red",), {"Red": 0.4})
    assert adapter.probe().probabilities(np.eye(1, 512)).tolist() == [[0.25]]
