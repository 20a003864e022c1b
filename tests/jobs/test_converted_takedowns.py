"""A complaint may come with the file that an export made, whose bytes no stored pair has."""

import hashlib

import pytest

from pairsift.batch.writers.conversion import ORIGIN
from pairsift.batch.writers.options import ExportOptions
from pairsift.jobs.complaint import Complaint
from pairsift.jobs.converted_files import converted_from
from pairsift.jobs.export import export_to
from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.takedown import block_pairs, record_blocks
from pairsift.settings import ClusterSettings, ModelSettings, StateSettings
from tests.pipelines import decoded, shards, sifted
from tests.support import B32, encoded, photo, proposal, quiet

TWINS = [decoded(text, encoded(photo())) for text in ("a cat", "the same cat")]
OTHER = proposal("other")


@pytest.fixture
def exported(broker, tmp_path):
    """The pipeline, and the file that its export has for the twins."""
    pipeline = Pipeline(sifted(broker, B32, [*TWINS, OTHER], tmp_path, partitions=1))
    export_to(pipeline, tmp_path / "out", None)
    return pipeline, shards(tmp_path / "out")[TWINS[0].id][1]


def test_the_exported_file_takes_its_pairs_down_at_once(exported, tmp_path):
    (complaint := tmp_path / "complaint.jpg").write_bytes(exported[1])
    cluster = exported[0].topic_set.cluster
    kafka = ClusterSettings(bootstrap_servers=cluster.bootstrap_servers, topic_prefix=cluster.prefix)
    work = StateSettings(state_dir=tmp_path)
    takedown = block_pairs(Complaint(images=[str(complaint)], exact=True), ModelSettings(), work, None, kafka, quiet)
    assert (len(takedown.taken), takedown.unmatched) == (2, [])


def test_a_file_that_only_says_it_was_converted_leads_to_no_other_image(exported, tmp_path, caplog):
    (pipeline, file), victim = exported, TWINS[0].measurements.image.sha256
    (genuine := tmp_path / "genuine.jpg").write_bytes(file)
    assert converted_from(pipeline.topic_set, genuine) == victim
    for named, words in ((victim, "gives another file"), ("1" * 64, "do not hold that image")):
        (forged := tmp_path / "forged.jpg").write_bytes(encoded(photo().rotate(90), "JPEG", comment=ORIGIN + named))
        assert converted_from(pipeline.topic_set, forged) is None and words in caplog.text


@pytest.mark.parametrize(
    ("out", "after", "options"), [("new", None, {}), ("out", None, {"images": "original"}), ("new", "out", {})]
)
def test_its_hash_alone_keeps_them_out_of_the_next_export(exported, tmp_path, out, after, options):
    pipeline, file = exported
    record_blocks(pipeline, {hashlib.sha256(file).hexdigest()})
    written = export_to(pipeline, tmp_path / out, after and tmp_path / after, given=ExportOptions(**options))
    assert shards(tmp_path / out).keys() <= {OTHER.id} and written.tally.total.routes["accept"] == 1
    assert written.changes.withdrawn == (2 if after else 0)
