"""Scores pairs in this process, without Kafka."""

import logging
import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from pairsift.batch.calibration.calibrate import Aim
from pairsift.batch.calibration.observations import from_proposals
from pairsift.batch.calibration.pool import MIN_PICTURES
from pairsift.batch.readers.discover import Inputs
from pairsift.jobs.calibrate import Calibrator
from pairsift.jobs.control import Control
from pairsift.jobs.model_choice import ModelChoice
from pairsift.jobs.recalibrate import FITTED_BY, describe
from pairsift.models.dedup.in_process import mark_copies
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.chunks import chunked
from pairsift.schemas.policy.file import PolicyFile
from pairsift.schemas.records import Proposal, Verdict
from pairsift.schemas.routing.decide import verdict_on
from pairsift.schemas.wire.codec import PROPOSAL

log = logging.getLogger(__name__)

DERIVED_AT_ONCE = 8  # More would hold back verdicts until the next batch has been scored.
SPOOLED_AT_ONCE = 256


def measure_inputs(
    source: Inputs, choice: ModelChoice, control: Control, batch_size: int | None = None
) -> Iterator[Proposal]:
    """Yields a proposal for each pair, in order. The decoys are sampled from the whole input first."""
    measurer = choice.measurer()
    measurer.sample_decoys(source.count, source.pairs_at)
    clean = choice.provisional_policy(max(source.count, MIN_PICTURES)).policy.text.clean
    proposals = measurer.stream(source.pairs(), batch_size, clean=clean)
    yield from control.track("Scoring", proposals, source.count)


def verdicts_on(
    proposals: Iterable[Proposal],
    signals: SignalSet,
    *,
    fit: bool,
    on_policy: Callable[[PolicyFile], None],
    may_be_endless: bool = False,
) -> Generator[Verdict, None, None]:
    """Yields a verdict for each proposal, in order, after telling `on_policy` which policy gives them.

    With `fit`, the policy of `signals` is first fitted to all the proposals, which wait on disk without their images.
    Copies are marked only once all have come, and so not among proposals that may be endless.
    """
    measured = signals.measure_stream(proposals)
    if not fit:
        on_policy(signals.file)
        verdicts = _judged(measured, signals, DERIVED_AT_ONCE)
        yield from verdicts if may_be_endless else mark_copies(verdicts, signals.file.policy)
        return
    # SQLite's temporary file is gone even after a kill. Any thread may read the verdicts.
    with closing(sqlite3.connect("", check_same_thread=False)) as spool:
        spool.execute("CREATE TABLE proposals (value BLOB)")

        def spooled() -> Iterator[Proposal]:
            for batch in chunked(map(_without_image, measured), SPOOLED_AT_ONCE):
                spool.executemany("INSERT INTO proposals VALUES (?)", ((PROPOSAL.encode(p),) for p in batch))
                yield from _completed(batch, signals)

        fitted = Calibrator(Aim()).fit(from_proposals(spooled()), signals.file, FITTED_BY).file
        log.info("%s", describe(fitted.policy))
        fitted = signals.file if fitted.policy == signals.file.policy else fitted
        on_policy(fitted)
        rows = spool.execute("SELECT value FROM proposals ORDER BY rowid")
        verdicts = _judged((PROPOSAL.decode(value) for (value,) in rows), signals.under(fitted), SPOOLED_AT_ONCE)
        yield from mark_copies(verdicts, fitted.policy)


def _without_image(proposal: Proposal) -> Proposal:
    fault = proposal.fault and replace(proposal.fault, data=None)
    return replace(proposal, pair=replace(proposal.pair, image=None, fault=None), fault=fault)


def _completed(batch: list[Proposal], signals: SignalSet) -> Iterator[Proposal]:
    """Adds what a router would: the derived signals, and the fields that the policy's rules name."""
    for proposal in signals.derive_in(batch):
        m = proposal.measurements and signals.needs.with_fields(proposal.measurements, proposal.pair)
        yield replace(proposal, measurements=m)


def _judged(proposals: Iterable[Proposal], signals: SignalSet, at_once: int) -> Iterator[Verdict]:
    """Their policy version is 0, because only a pipeline numbers its policies."""
    for batch in chunked(proposals, at_once):
        yield from (verdict_on(p, signals.file.policy, policy_version=0) for p in _completed(batch, signals))
