"""Scores pairs in this process, without Kafka."""

from collections.abc import Iterable, Iterator

from pairsift.batch.readers.discover import Inputs
from pairsift.jobs.control import Control
from pairsift.jobs.model_choice import ModelChoice
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Proposal, Verdict
from pairsift.schemas.routing.decide import verdict_on


def measure_inputs(
    source: Inputs, choice: ModelChoice, control: Control, batch_size: int | None = None
) -> Iterator[Proposal]:
    """Yields a proposal for each pair, in order. The decoys are sampled from the whole input first."""
    measurer = choice.measurer()
    measurer.sample_decoys(source.count, source.pairs_at)
    yield from control.track("Scoring", measurer.stream(source.pairs(), batch_size), source.count)


def verdicts_on(proposals: Iterable[Proposal], policy: Policy) -> Iterator[Verdict]:
    """Their policy version is 0, because only a pipeline numbers its policies."""
    return (verdict_on(proposal, policy, policy_version=0) for proposal in proposals)
