"""Scores pairs in this process, without Kafka."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from pairsift.batch.readers.discover import Inputs
from pairsift.jobs.control import Control
from pairsift.jobs.model_choice import ModelChoice
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.chunks import chunked
from pairsift.schemas.records import Proposal, Verdict
from pairsift.schemas.routing.decide import verdict_on

DERIVED_AT_ONCE = 8  # More would hold back verdicts until the next batch has been scored.


def measure_inputs(
    source: Inputs, choice: ModelChoice, control: Control, batch_size: int | None = None
) -> Iterator[Proposal]:
    """Yields a proposal for each pair, in order. The decoys are sampled from the whole input first."""
    measurer = choice.measurer()
    measurer.sample_decoys(source.count, source.pairs_at)
    proposals = measurer.stream(source.pairs(), batch_size, clean=choice.provisional_policy().policy.text.clean)
    yield from control.track("Scoring", proposals, source.count)


def verdicts_on(proposals: Iterable[Proposal], signals: SignalSet) -> Iterator[Verdict]:
    """Their policy version is 0, because only a pipeline numbers its policies."""
    for batch in chunked(signals.measure_stream(proposals), DERIVED_AT_ONCE):
        for proposal in signals.derive_in(batch):
            m = proposal.measurements and signals.needs.with_fields(proposal.measurements, proposal.pair)
            yield verdict_on(replace(proposal, measurements=m), signals.file.policy, policy_version=0)
