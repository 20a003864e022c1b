import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairsift.batch.calibration.observations import from_verdicts
from pairsift.batch.calibration.signal_sweep import SignalSweep, signal_key
from pairsift.batch.calibration.sweep import Sweep, parse_bounds
from pairsift.batch.calibration.sweep_page import render_signal_sweep, render_sweep
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.rules import Rule
from pairsift.schemas.records import Route, Signals, SignalValue
from pairsift.schemas.routing.decide import decide, verdict_on
from tests.banks import bank_of, banked, embedded_feed, judged_under
from tests.support import B32, encoded, photo, proposal

FEED = embedded_feed(60)
FILE = banked(0.08, '[rules.unsafe]\nfield = "punsafe"\nmax = 0.75', default=bank_of(FEED))
VERDICTS = judged_under(FILE, FEED)
numbers = st.sampled_from([-1.0, 0.0, 0.3, 0.29999999, 0.30000001, 0.123456, 0.1235, 2019.0, 123456789.0])


def fed(sweep, verdicts):
    for seen in from_verdicts(verdicts, None):
        sweep.add(seen)
    return sweep


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(numbers | st.sampled_from([None, "text"]), st.sampled_from([0.0, 0.3])), max_size=8),
    numbers,
    st.sampled_from([None, "fail"]),
)
def test_a_bound_keeps_what_decide_accepts_with_it(pairs, bound, missing):
    def with_rule(**bounds):
        return B32.policy.model_copy(update={"rules": {"mine": Rule(signal="s", missing=missing, **bounds)}})

    feed = [proposal("a", score, signals=Signals({"s": SignalValue(value)})) for value, score in [(1.0, 0.3), *pairs]]
    sweep = SignalSweep(with_rule(min=5.0), "s", [bound], with_samples=False)
    (row,) = fed(sweep, [verdict_on(made, B32.policy, 1) for made in feed]).rows()
    for tried, retention in (
        (with_rule(min=bound), row.retention_as_min),
        (with_rule(max=bound), row.retention_as_max),
    ):
        accepted = [decide(made.measurements, tried).route is Route.ACCEPT for made in feed]
        assert retention == pytest.approx(sum(accepted) / len(feed), abs=1e-4)


def test_the_band_is_swept_on_the_margin_under_a_policy_with_a_bank():
    sweep = fed(Sweep(FILE.policy, with_samples=True), VERDICTS)
    for point in (points := sweep.points([0.08])):
        accepted = [verdict.route is Route.ACCEPT for verdict in VERDICTS if verdict.lang == point.lang]
        assert (point.signal, point.retention) == ("margin", round(sum(accepted) / len(accepted), 4))
    assert "What each margin would do" in render_sweep(sweep, points, lambda ids: [])


def test_the_pictures_of_an_unsafe_rule_need_a_click():
    sweep = fed(SignalSweep(FILE.policy, signal_key("Unsafe", FILE.policy), None, with_samples=True), VERDICTS)
    picture = encoded(photo().resize((8, 8)))
    page = render_signal_sweep(sweep, sweep.rows(), lambda ids: [(id_, picture) for id_ in ids])
    assert "<img" in page and "<img" not in re.sub("<details>.*?</details>", "", page)


def test_a_signal_that_cannot_be_swept_is_refused_with_the_reason():
    with pytest.raises(PairsiftError, match=r"can be swept: margin, score, field\.punsafe, width"):
        signal_key("punsave", FILE.policy)
    old = [replace(v, measurements=replace(v.measurements, signals=Signals())) for v in VERDICTS]
    with pytest.raises(PairsiftError, match="pairsift replay"):
        fed(SignalSweep(FILE.policy, "field.punsafe", None, with_samples=False), old).rows()


def test_a_range_of_bounds_has_both_ends_and_a_limit():
    assert parse_bounds("0.1:0.3:0.1") == [0.1, 0.2, 0.3] and parse_bounds("512,256") == [256, 512]
    for text in ("0:1e300:1e-300", "nan", "1:2", "2:1:1"):
        with pytest.raises(ValueError):
            parse_bounds(text)
