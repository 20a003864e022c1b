"""A whole replay: wait for the routers, propose the moves, and wait until they are made."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pairsift.schemas.policy.file import PolicyFile
from pairsift.schemas.progress import OnProgress
from pairsift.schemas.routing.transitions import Rules
from pairsift.streams.dedup.settle import settle_copies
from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.ops.block_search import settle
from pairsift.streams.replay.partition import Progress
from pairsift.streams.replay.plan import Case, Findings, Plan, Selection
from pairsift.streams.replay.pool import replay_partitions
from pairsift.streams.replay.routers import Routers
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.live_policy import LivePolicy

RECORDS_PER_PROCESS = 20_000  # With fewer, a process takes longer to start than it saves.


@dataclass(frozen=True, slots=True)
class Request:
    selection: Selection = field(default_factory=Selection)
    rescore: bool = False
    retry_dead: bool = False
    processes: int | None = None
    list_moves: bool = False
    leave_copies: bool = False  # The caller, or a dedup worker, marks the copies afterwards.


@dataclass(frozen=True, slots=True)
class Result:
    plan: Plan
    findings: Findings


def dry_run(
    topic_set: TopicSet,
    request: Request,
    candidate: PolicyFile | None = None,
    on_progress: OnProgress = lambda *_: None,
) -> Result:
    """Reports what a replay would do. It reads only `state`, and writes nothing."""
    with Reader(topic_set.cluster) as reader:
        live = LivePolicy(topic_set.cluster, reader)
        file, blocks = live.with_assets(candidate or live.get().file), BlockList(topic_set.cluster, reader)
        plan = replace(_plan(request, file, 0 if candidate else live.version, blocks), dry_run=True)
        return _scan(topic_set, reader, plan, request.processes, on_progress, lambda: None)


def replay(
    topic_set: TopicSet,
    request: Request,
    state_dir: Path,
    sole_router: str | None = None,
    on_progress: OnProgress = lambda *_: None,
) -> Result:
    with Reader(topic_set.cluster) as reader, Routers(topic_set, reader, state_dir, sole_router) as routers:
        live, blocks = LivePolicy(topic_set.cluster, reader), BlockList(topic_set.cluster, reader)
        routers.wait(partial(on_progress, "Waiting for routers"))
        if live.file is None:  # The first router has only now brought one, if any pair has been scored at all.
            live.refresh()
        settle(reader, blocks)  # A takedown may have been killed.
        plan = _plan(request, live.file and live.with_assets(live.file), live.version, blocks)
        result = _scan(topic_set, reader, plan, request.processes, on_progress, routers.ensure_running)
        if result.findings.moved or result.findings.cases[Case.UPDATED]:
            routers.wait(partial(on_progress, "Routing"))
        # Another copy must take the place of one that has left. A dedup worker sees to that by itself.
        if not request.leave_copies and (sole_router or not Group(topic_set.cluster, Role.DEDUP).has_members()):
            settle_copies(topic_set, reader, routers, on_progress)
        return result


def _plan(request: Request, file: PolicyFile | None, version: int, blocks: BlockList) -> Plan:
    return Plan(
        Rules(file.policy if file else None, version, blocks.digests),
        request.selection,
        rescore=request.rescore,
        retry_dead=request.retry_dead,
        list_moves=request.list_moves,
        file=file,
    )


def _scan(
    topic_set: TopicSet,
    reader: Reader,
    plan: Plan,
    processes: int | None,
    on_progress: OnProgress,
    on_sending: Callable[[], None],
) -> Result:
    records = sum(reader.ends(Topic.STATE))  # No fewer than the pairs, whose number is not known yet.
    processes = min(processes or min(os.cpu_count() or 1, records // RECORDS_PER_PROCESS + 1), topic_set.partitions)
    checked = 0

    def watch(progress: Progress) -> None:
        nonlocal checked
        checked = progress.checked
        on_progress("Checking", checked, max(records, checked))
        if progress.found and not plan.dry_run:
            on_progress("Sending", progress.fetched, progress.found)
            on_sending()

    findings = replay_partitions(topic_set, plan, processes, watch)
    on_progress("Checking", checked, checked)
    return Result(plan, findings)
