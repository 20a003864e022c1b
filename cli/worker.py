"""The stages of `pairsift worker`, ready before any of them joins its group."""

from pathlib import Path

from cli.wiring import ModelChoice
from streams.embedded.jars import cache_dir
from streams.live_policy import LivePolicy
from streams.loop import Stage
from streams.reading import Reader
from streams.router import RouteStage
from streams.router_policy import PolicyWish, RouterPolicy
from streams.topics import Layout


def build_stages(
    layout: Layout,
    choice: ModelChoice,
    scores: bool,
    routes: bool,
    model_named: bool,
    batch_size: int | None,
    state_dir: Path | None,
) -> list[Stage]:
    wish = PolicyWish(choice.named_policy)
    if scores or model_named:  # A router alone takes whichever model the pipeline has.
        wish = PolicyWish(choice.named_policy, choice.fingerprint, choice.name)
        with Reader(layout.cluster) as reader:
            live = LivePolicy(layout.cluster, reader).file
        for policy in (live, choice.named_policy):
            if policy:
                policy.require(choice.fingerprint, choice.name)

    stages: list[Stage] = []
    if scores:
        from streams.scoring import ScoreStage

        stages.append(ScoreStage(layout, choice.measurer(), batch_size))
    if routes:
        stages.append(RouteStage(layout, wish, state_dir or cache_dir() / "state"))
    elif choice.named_policy:
        with Reader(layout.cluster) as reader:
            RouterPolicy(layout, reader, wish)  # A policy that was named must not go unused.
    return stages
