"""Sweep, calibrate and the noise estimate predict what `decide` does, so they must never disagree with it."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairsift.batch.calibration.observations import Observation
from pairsift.batch.calibration.sweep import Sweep
from pairsift.models.noise.estimate import Evidence
from pairsift.schemas.policy.model import Band, ImageRules, LanguageBand, Policy
from pairsift.schemas.records import Decoys, ImageFacts, Measurements, Reason, Route, TextFlag
from pairsift.schemas.routing import decide as decide_module
from pairsift.schemas.routing.decide import decide

# Scores and band edges come from one short list, so that scores often lie exactly on an edge.
scores = st.sampled_from([-0.1, 0.0, 0.057, 0.1, 0.29, 0.3])
edges = st.tuples(scores, scores).map(lambda ends: {"low": min(ends), "high": max(ends)})
bands = edges.map(lambda ends: Band(**ends))
sides = st.sampled_from([300, 300, 300, 64, 32, 31, 3])
policies = st.builds(
    Policy,
    fingerprint=st.just("model"),
    default=bands,
    languages=st.dictionaries(st.just("de"), edges.map(lambda ends: LanguageBand(**ends))),
    domains=st.dictionaries(st.just("art"), bands),
    unreadable=st.frozensets(st.just("de")),
    placeholders=st.frozensets(st.just("stock photo")),
    image=st.builds(ImageRules, min_side=st.sampled_from([1, 32, 100]), max_blankness=st.sampled_from([0.5, 0.999])),
)
images = st.builds(
    ImageFacts, st.just("ab"), st.just("jpg"), sides, sides, st.floats(0, 50), st.sampled_from([0.0, 0.0, 0.5, 0.6])
)
pairs = st.builds(
    Measurements,
    fingerprint=st.just("model"),
    score=scores,
    lang=st.sampled_from(["en", "de"]),
    domain=st.sampled_from([None, "art"]),
    text_flag=st.sampled_from([None, None, None, TextFlag.URL]),
    phrase=st.sampled_from([None, "a dog", "stock photo"]),
    image=images,
    decoys=st.builds(Decoys, st.floats(0, 1), st.lists(scores, min_size=1, max_size=4).map(tuple), st.none()),
)


def accepts(policy, m):
    return decide(m, policy).route is Route.ACCEPT


def swept(feed, policy, threshold):
    sweep = Sweep(policy, with_samples=False)
    for number, m in enumerate(feed):
        sweep.add(Observation(str(number), "a dog", m))
    return sweep, sweep.points([threshold])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(pairs, policies)
def test_a_decoy_passes_exactly_where_decide_would_accept_its_score(m, policy):
    evidence = Evidence()
    evidence.add(m, policy)
    accepted = [accepts(policy, replace(m, score=score)) for score in m.decoys.scores]
    assert evidence.passing == sum(accepted) / len(accepted)
    if (reason := decide(m, policy).reason) is not Reason.SMALL_IMAGE:  # A small image hides junk text from `decide`.
        assert evidence.junk == (reason in (Reason.JUNK_IMAGE, Reason.JUNK_TEXT))


@settings(derandomize=True, deadline=None)
@given(st.lists(pairs, min_size=1, max_size=8), policies, scores)
def test_a_threshold_keeps_what_decide_accepts_with_it_as_low(feed, policy, threshold):
    tried = policy.model_copy(
        update={"default": Band(low=threshold, high=1.0), "languages": {}, "domains": {}, "unreadable": frozenset()}
    )
    for point in swept(feed, policy, threshold)[1]:
        accepted = [accepts(tried, m) for m in feed if m.lang == point.lang]
        assert point.retention == pytest.approx(sum(accepted) / len(accepted), abs=1e-4)


def test_a_stricter_rule_in_decide_reaches_the_sweep_and_the_estimate(monkeypatch):
    policy = Policy(fingerprint="model", default=Band(low=0.1, high=1.0))
    m = Measurements("model", 0.3, "en", None, None, None, ImageFacts("ab", "gif", 99, 99, 0, 0), Decoys(0, (0.3,), 0))

    def predictions():
        sweep, (point,) = swept([m], policy, 0.1)
        return accepts(policy, m), point.retention, sweep.feed.languages["en"].evidence.passing

    assert predictions() == (True, 1, 1)
    monkeypatch.setattr(decide_module, "image_fault", lambda image, rules: Reason.SMALL_IMAGE)
    assert predictions() == (False, 0, 0)
