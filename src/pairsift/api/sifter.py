"""Scoring, whole runs and calibration, in this process."""

import logging
import os
import threading
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Unpack

from pairsift import settings as s
from pairsift.api.errors import api_errors
from pairsift.api.lifetime import Closable
from pairsift.api.options import (
    CalibrateOptions,
    FileOptions,
    Input,
    Paths,
    RunOptions,
    ScoreOptions,
    check_names,
    control_from,
    paths_or_pairs,
    settings_from,
)
from pairsift.api.policy import Policy, policy_file
from pairsift.api.records import Pair, StrPath, Summary, Verdict, pair_records
from pairsift.batch.gold.frames import Frames
from pairsift.batch.readers.discover import Inputs, open_inputs
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.batch.writers.block_file import read_blocks
from pairsift.batch.writers.out_dir import OutDir
from pairsift.jobs import run as run_job
from pairsift.jobs.calibrate import Calibrator
from pairsift.jobs.captioning import CaptionChoice
from pairsift.jobs.control import Control
from pairsift.jobs.exclude import excluding, open_excluded
from pairsift.jobs.feed import open_feed
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.score import measure_inputs, verdicts_on
from pairsift.jobs.wiring import cluster_of_run, export_options, read_options
from pairsift.models.signals.catalog import Catalog, SignalCode
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.policy.file import PolicyFile
from pairsift.schemas.records import Proposal

log = logging.getLogger(__name__)


class Sifter(Closable):
    """A model and a policy. The model is loaded when it is first needed, and is then kept until `close`.

    `policy` is a `Policy`, a file or a shipped policy's name. Without it, each call fits the bands to its pairs.
    `rules` is `match`, `standard` or `t2i`. By default it is `standard`, and a named policy has only its own rules.
    `signals` are your own signals' classes or objects, which a policy can then name.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        policy: Policy | StrPath | None = None,
        *,
        rules: str | None = None,
        device: str | None = None,
        batch_size: int | None = None,
        signals: Iterable[SignalCode] = (),
    ) -> None:
        super().__init__()
        options = {"model": model, "rules": rules, "device": device, "batch_size": batch_size}
        with api_errors():
            self._settings = settings_from(s.ModelSettings, options)
            self._choice = ModelChoice(
                self._settings.model, policy_file(policy), device, Catalog(tuple(signals)), self._settings.rules
            )
        self._loading = threading.Lock()
        self._last_policy: PolicyFile | None = None

    @property
    def policy(self) -> Policy:
        """The policy that the latest call has routed by. Before any, it is the named one, or else the shipped one."""
        self._require_open()
        with api_errors(), self._loading:
            return Policy(self._last_policy or self._choice.policy())

    def score(self, pairs: Iterable[Pair], *, exclude: Paths | None = None) -> Iterator[Verdict]:
        """Yields a verdict for each pair, in order.

        Without a policy, the bands are first fitted to all of `pairs`, if it has a length. Otherwise this reads only a
        few batches ahead, so `pairs` may be endless, and it marks no copies.
        """
        self._require_open()
        with api_errors(), self._loading:
            count = len(pairs) if isinstance(pairs, Sized) else None
            signals = excluding(self._choice.signals(to_fit=count), _excluded(exclude, {}), self._choice, Control())
            clean = signals.file.policy.text.clean
            proposals = self._choice.measurer().stream(pair_records(pairs), self._settings.batch_size, clean=clean)
        if count is None and not self._choice.named_policy:
            log.warning("Using the shipped bands, since an iterator may never end. Pass a list, or name a policy.")
        if count is None and signals.file.policy.dedup:
            log.warning("Copies are not marked, since an iterator may never end. Pass a list.")
        return self._iterate(self._verdicts(proposals, signals, can_fit=count is not None))

    def score_files(self, inputs: StrPath | Iterable[StrPath], **options: Unpack[ScoreOptions]) -> Iterator[Verdict]:
        """Yields a verdict for each pair in the files, in order. Without a policy, it first fits the bands."""
        check_names(options, ScoreOptions)
        self._require_open()
        with api_errors(), self._loading:
            source = _open(inputs, options)
            signals = self._choice.signals(to_fit=source.count)
            excluded = _excluded(options.get("exclude"), options)

        def verdicts() -> Generator[Verdict, None, None]:
            with self._job(options) as (choice, control):
                own = excluding(signals, excluded, choice, control)
                proposals = measure_inputs(source, choice, control, self._settings.batch_size)
                yield from self._verdicts(proposals, own, can_fit=True)

        return self._iterate(verdicts())

    def run(self, inputs: Input, out: StrPath, **options: Unpack[RunOptions]) -> Summary:
        """Sifts files or pairs into a dataset in the folder `out`. If it is interrupted, the same call goes on."""
        check_names(options, RunOptions)
        with self._job(options) as (choice, control):
            kafka, captions = settings_from(s.ClusterSettings, options), settings_from(s.CaptionSettings, options)
            settings = run_job.RunSettings(
                cluster_of_run(kafka),
                options.get("topic_prefix"),
                self._settings.batch_size,
                options.get("calibrate", False),
                CaptionChoice(captions, self._settings.device) if options.get("recaption", True) else None,
                read_blocks(Path(blocks)) if (blocks := options.get("blocks")) else frozenset(),
                export_options(
                    settings_from(s.ShardSettings, options), options.get("format"), options.get("embeddings")
                ),
                _excluded(options.get("exclude"), options),
            )
            folder = OutDir(Path(out))
            tally = run_job.run(_open(inputs, options), folder, choice, settings, control, on_policy=self._remember)
        return Summary._of(folder.path, tally)

    def calibrate(self, inputs: Input, **options: Unpack[CalibrateOptions]) -> Policy:
        """Returns a policy whose banks and bands fit these files or pairs, or those in the folder of a finished run.

        It starts from the policy that this sifter was given, and does not change the sifter.
        """
        check_names(options, CalibrateOptions)
        with self._job(options) as (choice, control):
            calibrator = Calibrator.from_settings(settings_from(s.CalibrationSettings, options), options.get("labels"))
            source, is_named = paths_or_pairs(inputs), self._settings.is_given("model")
            reading = _read_options(options)
            with open_feed(source, choice, reading, control, model_named=is_named, with_vectors=True) as feed:
                return Policy(calibrator.fit(feed.observations, feed.base, "pairsift.calibrate()").file)

    def close(self) -> None:
        """Ends the sifter's threads and processes, and lets go of its model. Closing twice is harmless."""
        super().close()
        self._choice.close()
        self._choice = ModelChoice(self._settings.model, None)

    def _verdicts(
        self, proposals: Iterable[Proposal], signals: SignalSet, *, can_fit: bool
    ) -> Generator[Verdict, None, None]:
        fit = can_fit and not self._choice.named_policy
        judged = verdicts_on(proposals, signals, fit=fit, on_policy=self._remember, may_be_endless=not can_fit)
        with closing(judged) as verdicts:
            yield from map(Verdict._of, verdicts)

    def _remember(self, policy: PolicyFile) -> None:
        self._last_policy = policy

    @contextmanager
    def _job(self, options: FileOptions) -> Iterator[tuple[ModelChoice, Control]]:
        """Each job samples decoys from its own pairs alone, so its result does not depend on what came before it."""
        self._require_open()
        with api_errors(), closing(self._choice.for_another_feed()) as choice, control_from(options) as control:
            yield choice, control


def run(
    inputs: Input,
    out: StrPath,
    *,
    model: StrPath | None = None,
    policy: Policy | StrPath | None = None,
    rules: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    signals: Iterable[SignalCode] = (),
    **options: Unpack[RunOptions],
) -> Summary:
    """Sifts files or pairs into a dataset in the folder `out`. It is `Sifter.run` with a sifter of its own."""
    with Sifter(model, policy, rules=rules, device=device, batch_size=batch_size, signals=signals) as sifter:
        return sifter.run(inputs, out, **options)


def calibrate(
    inputs: Input,
    *,
    model: StrPath | None = None,
    policy: Policy | StrPath | None = None,
    rules: str | None = None,
    device: str | None = None,
    **options: Unpack[CalibrateOptions],
) -> Policy:
    """Returns a policy whose bands fit a feed. It is `Sifter.calibrate` with a sifter of its own."""
    with Sifter(model, policy, rules=rules, device=device) as sifter:
        return sifter.calibrate(inputs, **options)


def _read_options(options: FileOptions) -> ReadOptions:
    return read_options(settings_from(s.ReadSettings, options), settings_from(s.StoreSettings, options))


def _excluded(paths: Paths | None, options: FileOptions) -> Frames | None:
    named = [paths] if isinstance(paths, str | os.PathLike) else paths or []
    return open_excluded(list(map(Path, named)), _read_options(options))


def _open(inputs: Input, options: FileOptions) -> Inputs:
    source = paths_or_pairs(inputs)
    return source if isinstance(source, Inputs) else open_inputs(source, _read_options(options))
