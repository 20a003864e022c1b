"""The stages of `pairsift worker`, ready before any of them joins its group."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pairsift.jobs.wiring import ModelChoice
from pairsift.models.storage.store import ImageStore
from pairsift.streams.kafka.cluster import Role
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.runtime.loop import Stage
from pairsift.streams.stages.requested_policy import RequestedPolicy, adopt
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.live_policy import LivePolicy

if TYPE_CHECKING:
    from pairsift.models.captioning.captioner import Captioner


def build_stages(
    topic_set: TopicSet,
    choice: ModelChoice,
    roles: set[Role],
    model_named: bool,
    batch_size: int | None,
    state_dir: Path,
    open_captioner: "Callable[[], Captioner] | None",
    stores: Mapping[Role, ImageStore],
) -> list[Stage]:
    requested = RequestedPolicy(choice.named_policy)
    if roles & {Role.SCORE, Role.RECAPTION} or model_named:  # A router alone takes whichever model the pipeline has.
        requested = RequestedPolicy(choice.named_policy, choice.fingerprint, choice.name)
        with Reader(topic_set.cluster) as reader:
            LivePolicy(topic_set.cluster, reader).require(choice.fingerprint, choice.name)
        if choice.named_policy:
            choice.named_policy.require(choice.fingerprint, choice.name)

    stages: list[Stage] = []
    if Role.SCORE in roles:
        from pairsift.streams.stages.score import ScoreStage

        stages.append(ScoreStage(topic_set, choice.measurer(), batch_size, stores[Role.SCORE]))
    if open_captioner:
        from pairsift.streams.stages.recaption import RecaptionStage

        stages.append(RecaptionStage(topic_set, open_captioner(), choice.measurer(), store=stores[Role.RECAPTION]))
    if Role.ROUTE in roles:
        stages.append(RouteStage(topic_set, requested, state_dir))
    elif choice.named_policy:
        with Reader(topic_set.cluster) as reader:
            adopt(topic_set, reader, requested)  # A policy that was named must not go unused.
    return stages
