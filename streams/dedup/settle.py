"""Marks the copies of a pipeline that no dedup worker is following, such as a run's."""

from contextlib import closing
from functools import partial

from pairsift.schemas.progress import OnProgress
from pairsift.streams.dedup.follower import Follower
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.replay.routers import Routers
from pairsift.streams.state.live_policy import LivePolicy


def settle_copies(topic_set: TopicSet, reader: Reader, routers: Routers, on_progress: OnProgress) -> None:
    """Returns when every move has been routed.

    It starts from an empty, temporary database, and reads all before it places any file. So the result depends neither
    on the order of the pairs nor on earlier marks, and no thumbnail of a blocked picture stays behind.
    """
    policy = LivePolicy(topic_set.cluster, reader).policy
    if not (policy and policy.dedup):
        return
    from pairsift.models.dedup.embedded import EmbeddedDatabase

    with closing(EmbeddedDatabase()) as db:
        follower = Follower(topic_set, reader, db, policy)
        while follower.catch_up():
            routers.wait(partial(on_progress, "Moving copies"))
