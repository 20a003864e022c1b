"""Turns what a complaint names into blocks: ids, images, URLs and sources. It writes nothing."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pairsift.batch.writers.out_dir import VERDICTS
from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.wiring import pipeline_model
from pairsift.models.blocked_pictures import BlockedPictures, copies_block
from pairsift.schemas.blocks import Match, kind_of, of_kind, picture_of, source_block, url_block
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import IMAGE_BYTES
from pairsift.schemas.records import Pair, Route, Vectors
from pairsift.settings import ModelSettings
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.ops.block_search import Implied, at_urls, copies, stored_vectors
from pairsift.streams.ops.dead_records import dead_with_ids
from pairsift.streams.ops.history import find
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.snapshot import Snapshot

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Complaint:
    blocks: Set[str] = frozenset()  # These are recorded as they are.
    images: Sequence[str] = ()  # Each is a file, a SHA-256, or the id of a pair that has the image.
    urls: Sequence[str] = ()
    sources: Sequence[str] = ()
    exact: bool = False  # Whether the copies of the images are left alone.


@dataclass(frozen=True, slots=True)
class Resolved:
    named: Mapping[str, str]  # The blocks that the complaint names, each with the words that it used.
    implied: Implied  # The blocks that follow from those.
    without_copies: list[str]  # The images that only their exact bytes will match.


def resolve(pipeline: Pipeline, complaint: Complaint, scoring: ModelSettings) -> Resolved:
    topic_set = pipeline.topic_set
    named = {block: block for block in complaint.blocks}
    named |= {source_block(source): source for source in complaint.sources}
    named |= (urls := {url_block(url): url for url in complaint.urls})
    with Reader(topic_set.cluster) as reader:
        named |= (images := {_image_hash(topic_set, reader, name): name for name in complaint.images})
        files = {digest: Path(name) for digest, name in images.items() if Path(name).is_file()}
        implied = _originals(pipeline, files, named.keys()) | dict(at_urls(reader, urls.keys()))
        if complaint.exact:
            return Resolved(named, implied, [])
        hashes = images.keys() | of_kind(Match.IMAGE, implied)
        recorded = of_kind(Match.COPY, BlockList(topic_set.cluster, reader).digests)
        earlier = {picture_of(block): block for block in recorded}
        originals = {}
        for digest, vectors in _pictures(topic_set, reader, hashes, files, scoring) if hashes else ():
            block = copies_block(digest, vectors)
            originals[block := earlier.get(picture_of(block), block)] = vectors
            implied[block] = implied.get(digest, digest)
        found = dict(copies(reader, BlockedPictures(originals, originals)))
    covered = {picture_of(block)[0] for block in (*recorded, *originals)}
    covered |= {implied[digest] for digest in covered & implied.keys()}
    implied |= {digest: block for digest, block in found.items() if digest not in hashes}
    return Resolved(named, implied, sorted(name for digest, name in images.items() if digest not in covered))


def _image_hash(topic_set: TopicSet, reader: Reader, name: str) -> str:
    if Path(name).is_file():
        with Path(name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if (kind := kind_of(digest := name.strip().lower())) is Match.IMAGE:
        return digest
    if kind is Match.ID:
        verdict = next((history.latest for history in find(topic_set, reader, digest) if history.id == digest), None)
        if verdict and verdict.image_sha256:
            return verdict.image_sha256
        for routed in list(dead_with_ids(topic_set, reader, {digest})):
            if routed.pair.image:
                return hashlib.sha256(routed.pair.image).hexdigest()
    raise PairsiftError(f"--image {name} is not a file, a SHA-256 or the id of a pair with one. Nothing was blocked.")


def _originals(pipeline: Pipeline, files: Mapping[str, Path], digests: Set[str]) -> Implied:
    """A complaint may come with a file that an export converted. This maps the crawled file's hash to that file's."""
    from pairsift.batch.writers.verdict_table import originals_of
    from pairsift.jobs.converted_files import converted_from

    originals = originals_of(pipeline.folder.path / VERDICTS, digests) if pipeline.folder else {}
    for digest, path in files.items():
        if crawled := converted_from(pipeline.topic_set, path):
            log.info("An export made %s from the image %s, which is blocked too", path, crawled)
            originals[crawled] = digest
    return originals


def _pictures(
    topic_set: TopicSet, reader: Reader, hashes: Set[str], files: Mapping[str, Path], scoring: ModelSettings
) -> Iterator[tuple[str, Vectors]]:
    """Yields the images' embeddings. The model is loaded only for those that have none stored from it."""
    snapshot, done = Snapshot(topic_set, reader), set[tuple[str, str]]()
    policy = snapshot.policy().policy
    ids, routes = dict[str, str](), defaultdict[Route, set[str]](set)
    for verdict in snapshot.stored_verdicts():
        if verdict.image_sha256 and verdict.image_sha256 in hashes:
            ids[verdict.id] = verdict.image_sha256
            routes[verdict.route].add(verdict.id)
    for partition in {topic_set.partition_for(id_) for id_ in ids}:
        for id_, vectors in stored_vectors(reader, partition, ids.keys()):
            if (ids[id_], vectors.fingerprint) not in done:
                done.add((ids[id_], vectors.fingerprint))
                yield ids[id_], vectors
    missing = hashes - {digest for digest, model in done if policy and model == policy.fingerprint}
    images = {digest: path.read_bytes() for digest, path in files.items() if digest in missing and _fits(path)}
    for route, stored in routes.items():
        wanted = [id_ for id_ in stored if ids[id_] in missing and ids[id_] not in images]
        images |= {ids[id_]: image for id_, image in snapshot.images(route, wanted) if image}
    if images:
        with closing(pipeline_model(scoring, policy)) as choice:
            try:
                if file := snapshot.policy().file:
                    file.require(choice.fingerprint, choice.name)
                measurer = choice.measurer()
            except PairsiftError as error:
                raise PairsiftError(
                    f"{error}\nNothing was blocked. Copies are found with the pipeline's model: name it with --model, "
                    "or pass --exact to block only these very files."
                ) from error
            for digest, proposal in zip(images, measurer.stream(map(Pair, images.values())), strict=True):
                if proposal.vectors:
                    yield digest, proposal.vectors


def _fits(path: Path) -> bool:
    return path.stat().st_size <= IMAGE_BYTES
