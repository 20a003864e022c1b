"""Prints what a takedown did, or would do. Crawled text is always quoted, so that it cannot control the terminal."""

from collections import Counter
from collections.abc import Iterator

from pairsift.jobs.takedown import Takedown
from pairsift.schemas.blocks import Match
from pairsift.schemas.records import Route
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Topic
from pairsift.streams.kafka.topics import DAY_MS

LISTED_PAIRS, LISTED_BLOCKS, TEXT_CHARS = 20, 10, 60


def print_takedown(takedown: Takedown, *, dry_run: bool) -> None:
    print(*_pairs(takedown, dry_run), *_gaps(takedown), sep="\n")
    if dry_run:
        return
    if version := takedown.new_version:
        print(f"The policy's bank held these pictures. Version {version} is the same policy without them.")
    folder = takedown.folder
    if folder:
        print(f"The files in {folder.path} have been written anew.")
    if takedown.taken or takedown.blocked_before:
        if folder and folder.kafka.exists():
            print("The images and embeddings of these pairs have been erased from the folder's topics.")
        print("Copies of the image bytes remain in:", *_remaining_copies(takedown), sep="\n  ")


def _pairs(takedown: Takedown, dry_run: bool) -> Iterator[str]:
    """A dry run lists every pair. So does a real one for the copies, since nobody named those."""
    listed = Counter[Match]()
    for taken in sorted(takedown.taken, key=lambda taken: (taken.match, taken.id)):
        listed[taken.match] += 1
        if dry_run or taken.match is Match.COPY or listed[taken.match] <= LISTED_PAIRS:
            key = f"{taken.key[:TEXT_CHARS]!r} " if taken.key else ""
            yield f"{taken.id}  {taken.match:9}  {taken.route:9}  {key}{taken.text[:TEXT_CHARS]!r}"
    accepted = sum(taken.route is Route.ACCEPT for taken in takedown.taken)
    matches = f" ({', '.join(f'{count:,} {match}' for match, count in listed.items())})" if listed else ""
    yield (
        f"{'Would take' if dry_run else 'Taken'} down: {len(takedown.taken):,}{matches}, of which accepted: "
        f"{accepted:,}. Blocked before: {takedown.blocked_before:,}."
    )


def _gaps(takedown: Takedown) -> Iterator[str]:
    for kind, name in takedown.unmatched[:LISTED_BLOCKS]:
        hint = " If that is a key, `explain` gives its id." if kind is Match.ID else ""
        what = f"{(kind or '').removeprefix('by ')} {name}"
        yield f"No stored pair has the {what}. Once it is blocked, one that comes later is dropped.{hint}"
    if (more := len(takedown.unmatched) - LISTED_BLOCKS) > 0:
        yield f"The same goes for {more:,} more."
    for name in takedown.without_copies:
        yield f"Only the exact bytes of {name} match. For its copies too, pass --image with a file that can be read."
    if takedown.unembedded:
        yield (
            f"Not searched for copies, as they have no embeddings from this model: {takedown.unembedded:,}. "
            "`pairsift replay --rescore` has them scored again, and the copies among them are then dropped."
        )


def _remaining_copies(takedown: Takedown) -> Iterator[str]:
    name, folder = takedown.cluster.name, takedown.folder
    if not (folder and folder.kafka.exists()):
        for topic, kept_ms in takedown.retention_ms.items():
            kept = "until you give it a retention.ms" if kept_ms < 0 else f"for {kept_ms / DAY_MS:.3g} days or more"
            yield f"{name(topic)}, {kept}"
        for topic in sorted({OUTPUT_TOPICS[taken.route] for taken in takedown.taken}):
            yield f"{name(topic)}, behind a tombstone, until Kafka compacts that topic"
        yield f"{name(Topic.EMBEDDINGS)}, as thumbnails and embeddings behind a tombstone, until Kafka compacts it"
        if takedown.new_version:
            yield f"{name(Topic.ASSETS)}, as embeddings in the banks of earlier versions of the policy"
    if any(taken.match in (Match.ID, Match.SOURCE) for taken in takedown.taken):
        yield "any other pair with the same image or a copy, unless you block that with --image"
    yield "earlier exports and their reports, until you export again or apply the withdrawn.txt of `export --after`"
    yield "the input files, or the store that a reference leads to"
