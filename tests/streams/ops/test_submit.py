import threading

import pytest

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Pair
from pairsift.schemas.wire.codec import PAIR
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.ops import submit
from pairsift.streams.ops.submit import ResumableSubmit
from tests.support import records

PAIRS = [Pair(b"image", str(n)) for n in range(25)]


def test_an_interrupted_submit_goes_on_only_with_the_same_pairs(cluster, monkeypatch):
    def failing():
        yield from PAIRS[:15]
        raise OSError("the disk has gone")

    monkeypatch.setattr(submit, "TRANSACTION_PAIRS", 10)
    ensure_topics(cluster, 1)
    with pytest.raises(OSError, match="has gone"):
        ResumableSubmit(cluster, failing()).send_rest(threading.Event())
    assert not ResumableSubmit(cluster, PAIRS[::-1]).skip_sent()
    again = ResumableSubmit(cluster, PAIRS)
    assert again.skip_sent() and again.sent == 10
    again.send_rest(threading.Event())
    assert [PAIR.decode(record.value()) for record in records(cluster, Topic.RAW)] == PAIRS

    admin = cluster.admin()  # As when the group's offsets expire.
    admin.delete_consumer_groups([cluster.name("submit")])[cluster.name("submit")].result()
    with pytest.raises(PairsiftError, match="no longer has this run's position"):
        ResumableSubmit(cluster, PAIRS)
