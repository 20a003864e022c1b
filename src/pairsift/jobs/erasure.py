"""Erases the blocked pairs from the topics in a run's folder, once its broker has stopped.

A note in the folder says that a takedown has begun. It is removed last, so the next command finishes a killed one.
"""

import shutil
from collections.abc import Set
from functools import partial

from pydantic import BaseModel

from pairsift.batch.writers.block_file import stored_blocks
from pairsift.batch.writers.out_dir import STATE, OutDir
from pairsift.schemas.routing.transitions import Rules
from pairsift.schemas.wire.codec import ROUTED, id_of, raw_pair
from pairsift.streams.embedded.segments import Record, erase_records
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.topics import CONTROL_TOPICS

NOTE = "erasure.json"
# Verdicts hold no image and no embedding, and are the record of what was taken down.
KEPT = (Topic.STATE, Topic.VERDICTS, *CONTROL_TOPICS)


class Erasure(BaseModel, frozen=True):
    prefix: str
    ids: Set[str] = frozenset()
    assets: Set[str] = frozenset()  # They hold a blocked picture's embedding. The live policy no longer names them.
    raw_end: int = 0  # Every blocked pair before this offset of `raw` has its verdict.


def note_takedown(folder: OutDir, erasure: Erasure | None = None) -> None:
    """Notes that a takedown has begun, or with `erasure`, that only the erasing is left."""
    folder.store(NOTE, erasure.model_dump_json() if erasure else "")


def has_unfinished_takedown(folder: OutDir) -> bool:
    return folder.stored(NOTE) is not None


def erase(folder: OutDir) -> None:
    """Carries out the erasure that is noted, if there is one. The caller has claimed the folder."""
    if not (noted := folder.stored(NOTE)):
        return
    erasure = Erasure.model_validate_json(noted)
    if folder.kafka.exists() and (erasure.ids or erasure.raw_end):
        # The assets go first: after a kill, only the embeddings in the other topics could tell which they were.
        erase_records(folder.kafka, erasure.prefix + Topic.ASSETS, lambda record: record.key in erasure.assets)
        rules = Rules(None, 0, stored_blocks(folder))
        for topic in (topic for topic in Topic if topic not in KEPT):
            erase_records(folder.kafka, erasure.prefix + topic, partial(_is_erased, erasure, rules, topic))
    if erasure.ids and (caches := folder.work / STATE).exists():
        shutil.rmtree(caches)  # They are built again from the topics.
    (folder.work / NOTE).unlink()


def _is_erased(erasure: Erasure, rules: Rules, topic: Topic, record: Record) -> bool:
    if record.value is None:
        return False
    if topic is Topic.RAW:  # A pair has no key here, and one from a killed run's last transaction has no verdict.
        pair = raw_pair(record.value)
        return record.offset < erasure.raw_end and bool(id_of(pair) in erasure.ids or rules.takedown_of_pair(pair))
    if record.key.partition("/")[0] not in erasure.ids:
        return False
    return not (topic is Topic.DROPPED and ROUTED.decode(record.value).verdict.is_blocked)
