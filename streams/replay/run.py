"""A whole replay: wait for the routers, propose the moves, and wait until they are made."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from schemas.policy_file import PolicyFile
from schemas.rules import Rules
from streams.blocks import BlockList
from streams.cluster import Topic
from streams.live_policy import LivePolicy
from streams.reading import Reader
from streams.replay.partition import Progress
from streams.replay.plan import Findings, Plan, Selection
from streams.replay.pool import replay_partitions
from streams.replay.routers import Routers
from streams.topics import Layout

RECORDS_A_PROCESS = 20_000  # With fewer, a process takes longer to start than it saves.

OnProgress = Callable[[str, int, int], None]  # A step's name, how much of it is done, and of how much.


@dataclass(frozen=True, slots=True)
class Request:
    selection: Selection = field(default_factory=Selection)
    rescore: bool = False
    retry_dead: bool = False
    processes: int | None = None


@dataclass(frozen=True, slots=True)
class Result:
    plan: Plan
    findings: Findings


def dry_run(
    layout: Layout, request: Request, candidate: PolicyFile | None = None, on_progress: OnProgress = lambda *_: None
) -> Result:
    """Reads `state` alone, and writes nothing."""
    with Reader(layout.cluster) as reader:
        live = LivePolicy(layout.cluster, reader)
        policy, version = (candidate.policy, 0) if candidate else (live.get().file.policy, live.version)
        plan = replace(_plan(request, Rules(policy, version, BlockList(layout.cluster, reader).digests)), dry_run=True)
        return _scan(layout, reader, plan, request.processes, on_progress, lambda: None)


def replay(
    layout: Layout,
    request: Request,
    state_dir: Path,
    sole_router: str | None = None,
    on_progress: OnProgress = lambda *_: None,
) -> Result:
    with Reader(layout.cluster) as reader, Routers(layout, reader, state_dir, sole_router) as routers:
        live, blocks = LivePolicy(layout.cluster, reader), BlockList(layout.cluster, reader)
        routers.wait(partial(on_progress, "Waiting for routers"))
        if live.file is None:  # The first router has only now brought one, if any pair has been scored at all.
            live.refresh()
        plan = _plan(request, Rules(live.policy, live.version, blocks.digests))
        result = _scan(layout, reader, plan, request.processes, on_progress, routers.attend)
        if result.findings.moved:
            routers.wait(partial(on_progress, "Routing"))
        return result


def _plan(request: Request, rules: Rules) -> Plan:
    return Plan(rules, request.selection, rescore=request.rescore, retry_dead=request.retry_dead)


def _scan(
    layout: Layout,
    reader: Reader,
    plan: Plan,
    processes: int | None,
    on_progress: OnProgress,
    on_sending: Callable[[], None],
) -> Result:
    records = sum(reader.ends(Topic.STATE))  # No fewer than the pairs, whose number is not known yet.
    processes = min(processes or min(os.cpu_count() or 1, records // RECORDS_A_PROCESS + 1), layout.partitions)
    checked = 0

    def watch(progress: Progress) -> None:
        nonlocal checked
        checked = progress.checked
        on_progress("Checking", checked, max(records, checked))
        if progress.found and not plan.dry_run:
            on_progress("Sending", progress.fetched, progress.found)
            on_sending()

    findings = replay_partitions(layout, plan, processes, watch)
    on_progress("Checking", checked, checked)
    return Result(plan, findings)
