"""The last stage of `run`: new captions for the pairs that wait for one."""

import threading

from pairsift.cli.render.terminal import progress_bar
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.captioning import CaptionChoice
from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.wiring import ModelChoice
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Route
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.replay.routers import Routers
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.snapshot import Snapshot


def recaption(pipeline: Pipeline, choice: ModelChoice, captioning: CaptionChoice) -> None:
    from pairsift.streams.stages.recaption import RecaptionStage

    topic_set, name, stop = pipeline.topic_set, pipeline.worker_name, threading.Event()
    waiting = done = 0
    with Reader(topic_set.cluster) as reader:
        for verdict in Snapshot(topic_set, reader).verdicts():
            waiting += verdict.route is Route.RECAPTION
            done += verdict.caption is not None
    if not waiting:
        return
    try:
        captioner = captioning.captioner(stop)
    except KeyboardInterrupt as interrupt:  # A download can be long.
        raise PairsiftError("Interrupted.") from interrupt
    try:
        with stop_on_signal(stop), progress_bar() as bar:
            task = bar.add_task("Re-captioning", total=done + waiting, completed=done)
            bar.advance(task, 0)
            stages = [
                RecaptionStage(topic_set, captioner, choice.measurer(), lambda count: bar.advance(task, count)),
                RouteStage(topic_set, RequestedPolicy(), pipeline.state_dir()),
            ]
            run_stages(topic_set, stages, LoopSettings(name, stop=stop), True, watch=pipeline.watch)
    finally:
        if stop.is_set():  # The router may have ended before the last captions reached it.
            pipeline.watch()
            with Reader(topic_set.cluster) as reader, Routers(topic_set, reader, pipeline.state_dir(), name) as routers:
                routers.wait(lambda *_: None)
    if stop.is_set():
        raise PairsiftError("Interrupted.")
