"""Notices that a pipeline has lost a topic, even when an empty one of the same name stands in its place.

Each record of `policy` has a header, the seal, with the ids that Kafka gave the irreplaceable topics.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.reader import Reader, header_of

SEAL_HEADER = "pairsift.topic-ids"
# The irreplaceable topics, each with what would happen if it began again empty.
IF_LOST = {
    Topic.STATE: "exports would lack every pair so far",
    Topic.BLOCKS: "blocked pairs would come back",
    Topic.POLICY: "pairs would be routed by another policy, and a loss of blocks could not be noticed",
    Topic.ACCEPTED: "the accepted pairs would stay missing",
    Topic.RECAPTION: "the waiting pairs would never get a caption",
}
IRREPLACEABLE = tuple(IF_LOST)
# An operator may accept these losses. `state` and `accepted` only make sense together.
RECREATABLE = (Topic.BLOCKS, Topic.POLICY, Topic.RECAPTION)

TopicIds = Mapping[Topic, str]

_SEAL = TypeAdapter(dict[str, str])  # A newer release's seal may name topics that this one does not know.


class TopicsLost(PairsiftError):
    """Topics are missing, or have been replaced.

    The remedy suits a pipeline on a cluster. `problem` is the message without it, since a run needs another.
    """

    def __init__(self, problem: str, remedy: str, lost: Sequence[Topic] = ()) -> None:
        super().__init__(f"{problem} {remedy}")
        self.problem, self.lost = problem, lost


def present_ids(reader: Reader) -> TopicIds:
    """Returns the ids that the irreplaceable topics have now.

    A purge keeps a topic's id. So for `policy` and `blocks`, which must stay whole, a first offset above 0 is added.
    """
    ids = reader.topic_ids(IRREPLACEABLE)
    starts = {topic: reader.bounds(topic, 0)[0] for topic in (Topic.POLICY, Topic.BLOCKS)}
    return ids | {topic: f"{ids[topic]} from {start}" for topic, start in starts.items() if start}


def seal(ids: TopicIds) -> dict[str, bytes]:
    """Returns the header that records these ids."""
    return {SEAL_HEADER: _SEAL.dump_json({topic.value: id_ for topic, id_ in ids.items()})}


def recorded_ids(reader: Reader) -> TopicIds:
    """Returns the ids in the latest seal, or none if the pipeline has no seal yet."""
    ids: dict[str, str] = {}
    for record in reader.read(Topic.POLICY, 0):
        if header := header_of(record, SEAL_HEADER):
            with suppress(ValidationError):
                ids = _SEAL.validate_json(header)
    return {topic: ids[topic] for topic in IRREPLACEABLE if topic in ids}


def find_replaced(ids: TopicIds, reader: Reader) -> list[Topic]:
    """Returns the topics that differ from those which the pipeline has used so far. `ids` are the present ones."""
    recorded = recorded_ids(reader)
    # A seal that names another `policy` topic was copied with its record, as when a pipeline moves to a new cluster.
    if recorded.get(Topic.POLICY, "").partition(" ")[0] == ids[Topic.POLICY].partition(" ")[0]:
        return [topic for topic in recorded if recorded[topic] != ids[topic]]
    # No pair gets to these two without a policy, which is why they are looked at first.
    has_routed = not recorded and any(any(reader.ends(topic)) for topic in (Topic.ACCEPTED, Topic.RECAPTION))
    return [Topic.POLICY] if has_routed and reader.first(Topic.POLICY, 0) is None else []


def require_same_topics(cluster: Cluster, ids: TopicIds, reader: Reader) -> None:
    """Stops a process that has outlived the topics that it started on."""
    now = present_ids(reader)
    if changed := [cluster.name(topic) for topic in IRREPLACEABLE if now[topic] != ids[topic]]:
        raise PairsiftError(f"These topics were emptied or made again while this process ran: {', '.join(changed)}.")


def refuse_loss(cluster: Cluster, lost: Sequence[Topic]) -> None:
    if not lost:
        return
    flags = "".join(f" --recreate {topic}" for topic in lost)
    if Topic.BLOCKS in lost or Topic.POLICY in lost:
        source = "An export has a list of the blocks in .pairsift/blocks.txt."
        flags += " --blocks FILE"
    else:
        source = "`pairsift block --list` still prints the blocks."
    alternative = f", or accept the loss with `pairsift init{flags}`" if set(lost) <= set(RECREATABLE) else ""
    raise TopicsLost(
        f"This pipeline has lost {' and '.join(map(cluster.name, lost))} (deleted, emptied or made again).",
        f"If it went on, {', and '.join(IF_LOST[topic] for topic in lost)}. Start a new pipeline under another "
        f"--topic-prefix with `pairsift init --blocks FILE`{alternative}. {source}",
        lost,
    )
