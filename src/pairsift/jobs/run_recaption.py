"""The last step of a run: it writes new captions for the pairs that wait for one."""

from pairsift.jobs.captioning import CaptionChoice
from pairsift.jobs.control import Control
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.pipeline import Pipeline
from pairsift.schemas.errors import Interrupted
from pairsift.schemas.records import Route
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.replay.routers import Routers
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.snapshot import Snapshot


def recaption(pipeline: Pipeline, choice: ModelChoice, captioning: CaptionChoice, control: Control) -> None:
    from pairsift.streams.stages.recaption import RecaptionStage
    from pairsift.streams.stages.score import ScoreStage

    topic_set, name, stop = pipeline.topic_set, pipeline.worker_name, control.stop
    waiting = done = 0
    with Reader(topic_set.cluster) as reader:
        for verdict in Snapshot(topic_set, reader).verdicts():
            waiting += verdict.route is Route.RECAPTION
            done += verdict.caption is not None
    if not waiting:
        return
    try:
        captioner = captioning.captioner(stop)
    except KeyboardInterrupt as interrupt:  # A download can be long, and what is done so far must still be exported.
        raise Interrupted("Interrupted.") from interrupt
    try:
        with control.while_stoppable(stop):
            advance = control.counter("Re-captioning", done + waiting, done)
            stages = [
                RecaptionStage(topic_set, captioner, choice.measurer(), advance, catalog=choice.catalog),
                # A pair that lacks a signal of the live policy goes back to be scored, with its new caption.
                ScoreStage(topic_set, choice.measurer(), catalog=choice.catalog),
                RouteStage(topic_set, RequestedPolicy(), pipeline.state_dir()),
            ]
            run_stages(topic_set, stages, LoopSettings(name, stop=stop), until_idle=True, watch=pipeline.watch)
    finally:
        if stop.is_set():  # The router may have ended before the last captions reached it.
            pipeline.watch()
            with Reader(topic_set.cluster) as reader, Routers(topic_set, reader, pipeline.state_dir(), name) as routers:
                routers.wait(lambda *_: None)
    control.check()
