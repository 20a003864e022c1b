"""The stages of `pairsift worker`, ready before any of them joins its group."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from cli.wiring import ModelChoice
from models.store import ImageStore
from streams.cluster import Role
from streams.live_policy import LivePolicy
from streams.loop import Stage
from streams.reading import Reader
from streams.router import RouteStage
from streams.router_policy import PolicyWish, adopt
from streams.topics import Layout

if TYPE_CHECKING:
    from models.captioning.captioner import Captioner


def build_stages(
    layout: Layout,
    choice: ModelChoice,
    roles: set[Role],
    model_named: bool,
    batch_size: int | None,
    state_dir: Path,
    open_captioner: "Callable[[], Captioner] | None",
    stores: Mapping[Role, ImageStore],
) -> list[Stage]:
    wish = PolicyWish(choice.named_policy)
    if roles & {Role.SCORE, Role.RECAPTION} or model_named:  # A router alone takes whichever model the pipeline has.
        wish = PolicyWish(choice.named_policy, choice.fingerprint, choice.name)
        with Reader(layout.cluster) as reader:
            LivePolicy(layout.cluster, reader).require(choice.fingerprint, choice.name)
        if choice.named_policy:
            choice.named_policy.require(choice.fingerprint, choice.name)

    stages: list[Stage] = []
    if Role.SCORE in roles:
        from streams.scoring import ScoreStage

        stages.append(ScoreStage(layout, choice.measurer(), batch_size, stores[Role.SCORE]))
    if open_captioner:
        from streams.recaptioning import RecaptionStage

        stages.append(RecaptionStage(layout, open_captioner(), choice.measurer(), store=stores[Role.RECAPTION]))
    if Role.ROUTE in roles:
        stages.append(RouteStage(layout, wish, state_dir))
    elif choice.named_policy:
        with Reader(layout.cluster) as reader:
            adopt(layout, reader, wish)  # A policy that was named must not go unused.
    return stages
