"""The last stage of `run`: new captions for the pairs that wait for one."""

import threading

from cli.captioning import CaptionChoice
from cli.display import progress_bar
from cli.pipeline import Pipeline
from cli.wiring import ModelChoice, stop_on_signal
from schemas.errors import PairsiftError
from schemas.records import Route
from streams.loop import LoopSettings
from streams.reading import Reader
from streams.replay.routers import Routers
from streams.router import RouteStage
from streams.router_policy import PolicyWish
from streams.snapshot import Snapshot
from streams.workers import run_stages


def recaption(pipeline: Pipeline, choice: ModelChoice, captioning: CaptionChoice) -> None:
    from streams.recaptioning import RecaptionStage

    layout, name, stop = pipeline.layout, pipeline.worker_name, threading.Event()
    waiting = done = 0
    with Reader(layout.cluster) as reader:
        for verdict in Snapshot(layout, reader).verdicts():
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
                RecaptionStage(layout, captioner, choice.measurer(), lambda count: bar.advance(task, count)),
                RouteStage(layout, PolicyWish(), pipeline.state_dir()),
            ]
            run_stages(layout, stages, LoopSettings(name, stop=stop), True, watch=pipeline.watch)
    finally:
        if stop.is_set():  # The router may have ended before the last captions reached it.
            pipeline.watch()
            with Reader(layout.cluster) as reader, Routers(layout, reader, pipeline.state_dir(), name) as routers:
                routers.wait(lambda *_: None)
    if stop.is_set():
        raise PairsiftError("Interrupted.")
