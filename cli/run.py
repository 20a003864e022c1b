"""The whole pipeline over files, in one process."""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from batch.inputs.discover import Inputs
from batch.out_dir import OutDir, Owner
from batch.tally import Tally
from cli.captioning import CaptionChoice
from cli.display import progress_bar
from cli.export import export
from cli.pipeline import EMBEDDED, RUN, Pipeline, own_prefix
from cli.recalibrate import recalibrate
from cli.run_recaption import recaption
from cli.wiring import ModelChoice, stop_on_signal
from schemas.errors import PairsiftError
from schemas.policy import Policy
from streams.cluster import DEFAULT_PREFIX, Cluster, Topic
from streams.embedded.broker import embedded_broker
from streams.loop import LoopSettings
from streams.reading import Reader
from streams.router import RouteStage
from streams.router_policy import PolicyWish
from streams.snapshot import Snapshot
from streams.submit import ResumableSubmit
from streams.topics import Layout, ensure_topics
from streams.workers import run_stages

log = logging.getLogger(f"pairsift.{__name__}")


@dataclass(frozen=True, slots=True)
class RunSettings:
    cluster: Cluster | None = None  # Its prefix does not count.
    topic_prefix: str | None = None
    batch_size: int | None = None
    calibrate: bool = False
    captioning: CaptionChoice | None = None


def run(source: Inputs, out: OutDir, choice: ModelChoice, settings: RunSettings) -> Tally:
    policy = choice.provisional_policy() if settings.calibrate else choice.policy()
    shared, prefix = settings.cluster, settings.topic_prefix
    cluster = str(shared.describe().cluster_id) if shared else EMBEDDED
    owner = Owner(RUN, cluster, prefix, choice.fingerprint, _digest(policy.policy), source.count)
    out.check(owner)
    if settings.captioning:
        settings.captioning.check(policy)
    choice.measurer()
    with ExitStack() as stack:
        stack.enter_context(out.claim(owner))
        watch: Callable[[], None]
        if shared:
            layout, watch = _own_topics(shared, prefix, out), lambda: None
        else:
            log.info("Starting Kafka")
            broker = stack.enter_context(embedded_broker(out.kafka))
            layout, watch = ensure_topics(Cluster(broker.address, prefix or DEFAULT_PREFIX), 1), broker.check
        out.bind(owner)
        pipeline = Pipeline(layout, out)
        _process(source, out, choice, PolicyWish(policy), pipeline, settings.batch_size, watch)
        if settings.calibrate:
            recalibrate(pipeline)
        try:
            if settings.captioning:
                recaption(pipeline, choice, settings.captioning, watch)
        except PairsiftError as error:
            watch()
            export(layout, out)
            raise PairsiftError(
                f"{error}\nWhat is done is in {out.path}. The same command goes on from here."
            ) from error
        return export(layout, out).tally


def _own_topics(shared: Cluster, prefix: str | None, out: OutDir) -> Layout:
    cluster = replace(shared, prefix=prefix or own_prefix(out))
    layout = ensure_topics(cluster, 1)
    if not out.owner():
        with Reader(cluster) as reader:
            if any(reader.end(topic, partition) for topic in Topic for partition in reader.partitions(topic)):
                raise PairsiftError(f"The topics {cluster.prefix}* are in use. Give this run another --topic-prefix.")
    log.info("This run's topics start with %s", cluster.prefix)
    return layout


def _process(
    source: Inputs,
    out: OutDir,
    choice: ModelChoice,
    wish: PolicyWish,
    pipeline: Pipeline,
    batch_size: int | None,
    watch: Callable[[], None],
) -> None:
    from streams.scoring import ScoreStage

    layout = pipeline.layout
    submit = ResumableSubmit(layout.cluster, source.pairs())
    if not submit.skip_sent():
        raise out.refusal("input")
    done = 0
    if submit.sent:
        # Ends the transaction of a killed run, which a read would wait out.
        layout.cluster.producer(f"{RouteStage.role}-{RUN}")
        with Reader(layout.cluster) as reader:
            done = sum(1 + verdict.duplicates for verdict in Snapshot(layout, reader).verdicts())
        log.info("Going on after %s of %s pairs", f"{done:,}", f"{source.count:,}")

    if done < source.count:
        log.info("Sampling decoys")
        choice.measurer().scout(source.count, source.pairs_at, done)
    with stop_on_signal() as stop, progress_bar() as bar:
        task = bar.add_task("Sifting", total=source.count, completed=done)
        bar.advance(task, 0)
        router = RouteStage(layout, wish, pipeline.state_dir(), lambda n: bar.advance(task, n))
        stages = [ScoreStage(layout, choice.measurer(), batch_size), router]
        run_stages(layout, stages, LoopSettings(RUN, stop=stop), True, lambda: submit.send_rest(stop), watch)
    if stop.is_set():
        raise PairsiftError("Interrupted. The same command goes on from here.")


def _digest(policy: Policy) -> str:
    """Of what the policy says, so that a changed comment is no other run."""
    settings = json.dumps(policy.model_dump(), sort_keys=True, default=sorted)
    return hashlib.sha256(settings.encode()).hexdigest()[:16]
