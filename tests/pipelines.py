"""Whole pipelines over made-up measurements, which is all that routing, replay and export ever see."""

import hashlib
import random
import tarfile
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from pairsift.jobs.export import export_to
from pairsift.jobs.pipeline import Pipeline
from pairsift.models.image.decode import decode
from pairsift.schemas.records import Fault, Proposal, Reason, TextFlag
from pairsift.schemas.wire.codec import ROUTED
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.replay.run import Request, replay
from tests.support import IN_BAND, PHOTO, apply, caption, compacted, proposal, propose, route


def feed(count, seed=0):
    """Pairs of every kind."""
    rng, proposals = random.Random(seed), []
    for n in range(count):
        image = f"image {seed} {n // 2}".encode()
        facts = replace(
            PHOTO,
            sha256=hashlib.sha256(image).hexdigest(),
            width=rng.choice([20, 100, 640, 640, 640]),
            sharpness=rng.choice([5.0, 500.0, 500.0]),
        )
        made = proposal(
            f"pair {seed} {n}",
            round(rng.uniform(0, 0.5), 2),
            image=image,
            lang=rng.choice(["en", "de", "zh"]),
            domain=rng.choice([None, "art"]),
            phrase=rng.choice([None, None, None, "acme"]),
            text_flag=TextFlag.URL if n % 13 == 5 else None,
        )
        made = replace(
            made,
            pair=replace(made.pair, key=f"key{n}", source=f"site{n % 3}"),
            measurements=replace(made.measurements, image=facts),
            arrived_at=1000 * (n + 1),
        )
        dead = replace(made, measurements=None, fault=Fault(Reason.BROKEN_IMAGE, "cut"))
        proposals.append(dead if n % 17 == 16 else made)
    return proposals


def decoded(text, image, score=IN_BAND):
    """With the image's true hash, format and size, for an export that converts it."""
    made = proposal(text, score, image=image)
    facts = replace(decode(image)[1], blankness=PHOTO.blankness)
    return replace(made, measurements=replace(made.measurements, image=facts))


def sifted(broker, policy, proposals, state_dir, partitions=2):
    topic_set = ensure_topics(Cluster(broker, f"t{uuid.uuid4().hex[:8]}."), partitions)
    apply(topic_set, policy)
    propose(topic_set, proposals)
    route(topic_set, state_dir, None)
    return topic_set


def replayed(topic_set, state_dir, **request):
    return replay(topic_set, Request(**request), state_dir).findings


def recaption(topic_set, state_dir):
    """Gives each waiting pair a caption that depends on the pair alone. Returns their ids."""
    waiting = compacted(topic_set.cluster, Topic.RECAPTION, ROUTED)
    proposals = []
    for id_, routed in waiting.items():
        measured = routed.verdict.measurements
        made = caption(f"caption of {id_}", int(id_[:4], 16) % 50 / 100)
        made = replace(made, measurements=replace(made.measurements, image=measured.image, domain=measured.domain))
        proposals.append(Proposal(id_, routed.pair, revision=routed.verdict.revision, caption=made))
    propose(topic_set, proposals)
    route(topic_set, state_dir, None)
    return list(waiting)


def shards(out):
    """Each id's text and image."""
    members = {}
    for path in (out / "accepted").glob("*.tar"):
        with tarfile.open(path) as tar:
            for member in tar:
                assert member.name not in members
                members[member.name] = tar.extractfile(member).read()
    ids = {name.partition(".")[0] for name in members}
    return {id_: (members[f"{id_}.txt"].decode(), members.get(f"{id_}.jpg")) for id_ in ids}


def exported(topic_set):
    """All that must not depend on how the pipeline came to its policy."""
    with tempfile.TemporaryDirectory() as folder:
        export_to(Pipeline(topic_set), out := Path(folder), None)
        rows = pq.read_table(out / "verdicts.parquet").to_pylist()
        columns = ("route", "reason", "failed", "detail", "text", "original_text", "score", "key")
        return {row["id"]: tuple(row[name] for name in columns) for row in rows}, shards(out)
