"""The router. It alone writes the verdicts of the ids in its partitions of `scored`."""

import logging
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from confluent_kafka import Message

from pairsift.models.signals.catalog import Catalog
from pairsift.models.text.cleaning import cleaned_or_none
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.records import Pair, Proposal, Reason, Resent, Routed, SignalUpdate, Verdict, record_id
from pairsift.schemas.routing.transitions import Rules, Superseded
from pairsift.schemas.wire.codec import PROPOSAL, ROUTED, SIGNAL_UPDATE, VERDICT, is_from_newer_release, salvage
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Role, Topic
from pairsift.streams.kafka.identity import require_same_topics
from pairsift.streams.kafka.reader import Reader, partition_of
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.monitoring import metrics
from pairsift.streams.runtime.loop import BatchResult, NotReady, Output, Stage
from pairsift.streams.stages.requested_policy import SCORED_BY, RequestedPolicy, adopt
from pairsift.streams.stages.resend import resend
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.cache import Entry, StateCache, is_damage
from pairsift.streams.state.embeddings import embedding_outputs
from pairsift.streams.state.folder import StateFolder

log = logging.getLogger(__name__)

RESTORE_SLICE_S = 10  # Between slices the loop polls, so a long restore does not cost the router its partitions.
TOPICS_CHECK_S = 1
OWN_SIGNALS = Catalog(installed=False)


class RouteStage(Stage):
    role = Role.ROUTE
    source = Topic.SCORED
    batch_size = 2_000  # The router waits during each commit, which shows when a replay sends many small records.

    def __init__(
        self,
        topic_set: TopicSet,
        requested: RequestedPolicy,
        state_dir: Path,
        on_routed: Callable[[int], None] = lambda count: None,
    ) -> None:
        self._topic_set, self._on_routed, self._checked_at = topic_set, on_routed, time.monotonic()
        self._reader, self._requested = Reader(topic_set.cluster), requested
        self._live = adopt(topic_set, self._reader, requested)
        self._blocks = BlockList(topic_set.cluster, self._reader)
        self._folder = StateFolder(state_dir / f"{topic_set.cluster_id}-{topic_set.cluster.name('state')}")
        self._caches: dict[int, StateCache] = {}
        self._current: set[int] = set()
        metrics.start_router()
        self.idle()

    def start(self, records: list[Message]) -> Callable[[], BatchResult]:
        return lambda: self._route(records)

    def idle(self) -> None:
        """Refreshes the policy, or an idle router's metrics would seem to disagree with the others about it."""
        self._rules([])
        self._store({}, {})

    def reset(self) -> None:
        for cache in self._caches.values():
            cache.close()
        self._caches.clear()
        self._current.clear()

    def close(self) -> None:
        self.reset()
        self._reader.close()
        self._folder.release()

    def _route(self, records: list[Message]) -> BatchResult:
        requests = list(map(_request, records))
        rules = self._rules([request for request in requests if isinstance(request, Proposal)])
        proposals = list(zip(map(partition_of, records), self._derived(requests), strict=True))
        ids = defaultdict[int, list[str]](list)
        for partition, proposal in proposals:
            ids[partition].append(proposal.id)
        latest = {partition: self._lookup(partition, ids[partition]) for partition in ids}
        outputs: list[Output] = []
        moves: list[tuple[Verdict | None, Verdict]] = []
        for partition, proposal in proposals:
            known = latest[partition].get(proposal.id)
            if isinstance(proposal, SignalUpdate):
                if updated := rules.update(proposal, known):
                    latest[partition][proposal.id] = updated
                    outputs.append(Output(Topic.STATE, partition, updated.id, VERDICT.encode(updated)))
                continue
            match rules.respond(proposal, known):
                case Verdict() as verdict:
                    latest[partition][proposal.id] = verdict
                    moves.append((known, verdict))
                    outputs += _publish(partition, proposal.pair, known, verdict)
                case Resent() as note:
                    outputs.append(resend(proposal.id, proposal.pair, note))
                case Superseded():
                    del latest[partition][proposal.id]
                    outputs += (Output(topic, partition, proposal.id, None) for topic in (Topic.STATE, Topic.DEAD))
        return BatchResult(outputs, lambda offsets: self._committed(outputs, offsets, moves, len(records)))

    def _derived(self, requests: list[Proposal | SignalUpdate]) -> list[Proposal | SignalUpdate]:
        """Gives the proposals that have vectors their margins, and the other signals that need only the policy."""
        if not (signals := self._live.signals(OWN_SIGNALS)):
            return requests
        derived = iter(signals.derive_in([request for request in requests if isinstance(request, Proposal)]))
        clean = signals.file.policy.text.clean
        return [_settled(next(derived), clean=clean) if isinstance(r, Proposal) else r for r in requests]

    def _rules(self, proposals: list[Proposal]) -> Rules:
        """Reads the policy and the blocks anew, after each batch's records. `Routers.wait` relies on that order."""
        self._live.refresh()
        self._blocks.refresh()
        if time.monotonic() > self._checked_at + TOPICS_CHECK_S:  # What it remembers holds only for those topics.
            require_same_topics(self._topic_set.cluster, self._topic_set.topic_ids, self._reader)
            self._checked_at = time.monotonic()
        if self._live.file is None and (measured := next((p.measurements for p in proposals if p.measurements), None)):
            self._live.establish(self._requested.shipped(measured.fingerprint, SCORED_BY))
        metrics.POLICY_VERSION.labels(self.role).set(self._live.version)
        metrics.POLICY_AUTOMATIC.labels(self.role).set(self._live.is_automatic)
        return Rules(self._live.policy, self._live.version, self._blocks.digests, self._copies(proposals))

    def _copies(self, proposals: list[Proposal]) -> set[str]:
        """Returns the hashes of those images that are copies of a blocked picture."""
        measured = (proposal.measurements for proposal in proposals if self._blocks.pictures)
        vectors = {m.image.sha256: m.vectors for m in measured if m and m.vectors}
        matches = self._blocks.pictures.matches(list(vectors.values()))
        return {digest for digest, block in zip(vectors, matches, strict=True) if block}

    def _lookup(self, partition: int, ids: list[str]) -> dict[str, Verdict]:
        # A record of this partition has arrived, so its former owner's last transaction has ended.
        if partition not in self._caches:
            self._caches[partition] = StateCache(self._folder.path() / f"{partition}.sqlite", partition)
        cache = self._caches[partition]
        try:
            if partition not in self._current and not cache.catch_up(self._reader, RESTORE_SLICE_S):
                raise NotReady
            self._current.add(partition)
            return cache.get_many(ids)
        except sqlite3.DatabaseError as error:
            self._rebuild(partition, error)
            raise NotReady from error

    def _committed(
        self, outputs: list[Output], offsets: list[int], moves: list[tuple[Verdict | None, Verdict]], count: int
    ) -> None:
        for move in moves:
            metrics.count_move(*move)
        written, last = defaultdict[int, list[Entry]](list), {}
        for output, offset in zip(outputs, offsets, strict=True):
            if output.topic is Topic.STATE:
                written[output.partition].append((str(output.key), output.value))
                last[output.partition] = offset
        self._store(written, last)
        if returned := Counter(output.topic for output in outputs)[Topic.RAW]:
            log.warning("%d pairs went back to raw, since the policy needs another model or more signals", returned)
        self._on_routed(count - returned)

    def _store(self, written: Mapping[int, list[Entry]], last_offsets: Mapping[int, int]) -> None:
        for partition, cache in self._caches.items():
            try:
                if partition in written:
                    cache.apply(written[partition], last_offsets[partition])
                else:
                    cache.save_if_due()
            except sqlite3.DatabaseError as error:
                self._rebuild(partition, error)

    def _rebuild(self, partition: int, error: sqlite3.DatabaseError) -> None:
        if not is_damage(error):
            raise error
        self._current.discard(partition)
        self._caches[partition].discard(str(error))


def _settled(proposal: Proposal, *, clean: bool) -> Proposal:
    """Lets a pair pass that was scored before cleaning was turned on or off, if its text is the same either way."""
    if proposal.measurements and proposal.cleaning != clean:
        is_current = proposal.cleaned_text == (cleaned_or_none(proposal.pair.text) if clean else None)
        return replace(proposal, cleaning=clean) if is_current else proposal
    return proposal


def _request(record: Message) -> Proposal | SignalUpdate:
    value = record.value()
    try:
        if SIGNAL_UPDATE.wrote(value):
            return SIGNAL_UPDATE.decode(value)
        proposal = PROPOSAL.decode(value)
        if not (proposal.measurements or proposal.fault or proposal.revision):
            raise Unreadable(Reason.BROKEN_RECORD, "the proposal has no measurements, fault or revision")
    except Unreadable as error:
        if is_from_newer_release(record.key(), value, error):  # To route it here would drop what is new in it.
            raise PairsiftError(
                f"A newer pairsift has written to {record.topic()} ({error}). Upgrade the routers: no pair is lost."
            ) from error
        return Proposal(record_id(value or b""), salvage(value, error.fault), fault=error.fault)
    return proposal


def _publish(partition: int, pair: Pair, known: Verdict | None, verdict: Verdict) -> list[Output]:
    if verdict.is_blocked:  # Keep neither the image nor anything that leads to it.
        pair = Pair(text=verdict.text, key=verdict.key, source=verdict.source)
    encoded = VERDICT.encode(verdict)
    values: dict[Topic, bytes | None] = {Topic.STATE: encoded}
    if known is None or known.revision != verdict.revision:  # A duplicate or a new signal changes only `state`.
        if known:
            values[OUTPUT_TOPICS[known.route]] = None  # A tombstone, unless the next line puts the pair there again.
        values[OUTPUT_TOPICS[verdict.route]] = ROUTED.encode(Routed(pair, verdict))
        values[Topic.VERDICTS] = encoded
    outputs = [Output(topic, partition, verdict.id, value) for topic, value in values.items()]
    return [*outputs, *embedding_outputs(partition, known, verdict)]
