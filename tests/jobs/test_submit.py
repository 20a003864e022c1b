import io
import json

from pairsift.jobs.submit import has_policy, read_pairs, submit_pairs
from pairsift.schemas.records import Reason
from pairsift.schemas.wire.codec import PAIR
from pairsift.settings import ReadSettings
from pairsift.streams.kafka.cluster import Topic
from tests.support import records


def test_a_stream_reaches_a_new_pipeline_with_its_references_and_faults(cluster, tmp_path, capsys):
    (image := tmp_path / "a.jpg").write_bytes(b"A")
    images = {"file": str(image), "reference": "s3://bucket/a.jpg", "gone": str(tmp_path / "gone.jpg")}
    lines = "".join(json.dumps({"image": image, "text": text}) + "\n" for text, image in images.items())
    pairs, total = read_pairs(io.BytesIO(lines.encode()), ReadSettings())

    sent = submit_pairs(cluster, pairs, partitions=1)

    assert (total, sent.pairs, sent.faults) == (None, 3, {Reason.MISSING_IMAGE: 1})
    assert [PAIR.decode(record.value()).text for record in records(cluster, Topic.RAW)] == list(images)
    assert not has_policy(cluster) and not capsys.readouterr().out
