import threading
from dataclasses import replace

import pytest

from pairsift import Client, Pair, PairsiftError, Policy
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.state.block_list import BlockList
from tests.support import BELOW_BAND, caption, proposal, propose, route


@pytest.fixture
def client(cluster):
    with Client(cluster.bootstrap_servers, topic_prefix=cluster.prefix, kafka={"client.id": "a test"}) as client:
        yield client


def test_a_client_says_when_there_is_no_pipeline_and_when_no_worker_answers(client):
    for read in (client.verdicts, client.accepted):
        with pytest.raises(PairsiftError, match=r"has no topic .* Check `bootstrap_servers` and `topic_prefix`"):
            list(read())
    assert client.submit(Pair(b"picture", f"text {n}") for n in range(3)) == 3
    with pytest.raises(PairsiftError, match="3 pairs still have no verdict after 0 s"):
        client.wait(timeout=0)


def test_accepted_pairs_have_their_last_text_and_leave_out_blocked_ones(topic_set, client, tmp_path):
    plain = [proposal(f"pair {n}") for n in range(40)]
    rescued = replace(proposal("junk", BELOW_BAND), caption=caption("a new caption"))
    rescued = replace(rescued, pair=replace(rescued.pair, metadata='{"n": 1}'))
    propose(topic_set, [*plain, rescued, proposal("a mismatch", BELOW_BAND)])
    route(topic_set, tmp_path)
    with Reader(topic_set.cluster) as reader:
        BlockList(topic_set.cluster, reader).add([plain[0].id])

    accepted = {verdict.id: pair for pair, verdict in client.accepted()}
    assert accepted.keys() == {one.id for one in [*plain[1:], rescued]}
    assert accepted[rescued.id] == Pair(b"picture", "a new caption", metadata={"n": 1})
    assert {verdict.id for verdict in client.verdicts() if verdict.route == "accept"} == accepted.keys()
    assert client.policy() == Policy.load("clip-b32")

    before = set(threading.enumerate())
    next(unfinished := client.accepted())
    client.close()
    assert set(threading.enumerate()) <= before
    with pytest.raises(PairsiftError, match="Client is closed"):
        next(unfinished)
