"""Scores and routes what waits in the topics of a run, whose folder has no workers."""

from collections.abc import Callable

from pairsift.jobs.control import Control
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.pipeline import Pipeline
from pairsift.streams.dedup.settle import settle_copies
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.replay.routers import Routers
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage


def score_waiting(
    pipeline: Pipeline,
    choice: ModelChoice,
    requested: RequestedPolicy,
    control: Control,
    on_routed: Callable[[int], None],
    batch_size: int | None = None,
    feed: Callable[[], None] = lambda: None,
) -> None:
    """Returns once `feed` has ended and every pair has been routed, or once the job is stopped."""
    from pairsift.streams.stages.score import ScoreStage

    topic_set = pipeline.topic_set
    with control.while_stoppable(control.stop):
        router = RouteStage(topic_set, requested, pipeline.state_dir(), on_routed)
        stages = [ScoreStage(topic_set, choice.measurer(), batch_size, catalog=choice.catalog), router]
        settings = LoopSettings(pipeline.worker_name, stop=control.stop)
        run_stages(topic_set, stages, settings, until_idle=True, feed=feed, watch=pipeline.watch)


def drop_copies(pipeline: Pipeline, control: Control) -> None:
    """Leaves only the best copy of each picture, if the policy has `[dedup]`."""
    topic_set, state_dir = pipeline.topic_set, pipeline.state_dir()
    with Reader(topic_set.cluster) as reader, Routers(topic_set, reader, state_dir, pipeline.worker_name) as routers:
        settle_copies(topic_set, reader, routers, control.on_progress)
