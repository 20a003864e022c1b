"""The funnel, the signals and the margin in the report, also for verdicts that are older than the policy."""

import re
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairsift.batch.reports.distribution import Distribution
from pairsift.batch.reports.gallery import Gallery
from pairsift.batch.reports.histograms import signal_histogram
from pairsift.batch.reports.report import render_report
from pairsift.batch.reports.tally import Tally
from pairsift.cli.render.terminal import print_tally
from pairsift.models.signals.funnel import EARLIER, Funnel, rule_order
from pairsift.schemas.records import Decoys, Reason, Route, TextFlag
from pairsift.schemas.routing.decide import verdict_on
from tests.banks import bank_of, banked, embedded_feed, judged_under
from tests.support import B32, BELOW_BAND, PHOTO, caption, policy, proposal

RULES = """
[rules.rewritten_site]
field = "source"
none_of = ["site2"]
action = "recaption"
[rules.unsafe]
field = "punsafe"
max = 0.75
"""
FEED = [
    replace(made, measurements=replace(made.measurements, lang="en", decoys=Decoys(n % 10 / 20, (0.0, 0.3), None)))
    for n, made in enumerate(embedded_feed(240))
]
FILE = banked(0.08, RULES, default=bank_of(FEED[:60]))
VERDICTS = judged_under(FILE, FEED)


def reported(verdicts, live=FILE.policy):
    """Each pair's picture is its id, so that a test can see which are on show."""
    tally, gallery = Tally(live), Gallery(live)
    for verdict in verdicts:
        tally.add(verdict)
        gallery.add(verdict)
    return tally, gallery, render_report(tally, gallery, {verdict.id: verdict.id for verdict in verdicts}, live)


def pictures(page):
    return set(re.findall(r'<img src="(\w+)"', page))


def test_the_funnel_goes_from_all_pairs_to_the_accepted_ones():
    tally, _, page = reported(VERDICTS)
    steps, reasons = tally.summary()["funnel"], Counter(verdict.reason for verdict in VERDICTS)
    assert [step["rule"] for step in steps] == ["unsafe", "rewritten_site", "below_band"]
    assert [step["removed"] for step in steps] == [reasons[step["rule"]] for step in steps]
    assert [step["failed"] for step in steps[:2]] == [48, 80] and steps[1]["removed"] < 80
    assert [step["left"] for step in steps] == [192, 128, tally.total.routes[Route.ACCEPT]]
    assert page.index("What each rule removed") < page.index("<h2>Margins") < page.index("Histogram of field.punsafe")
    assert "Histogram of score" in page and (tally.summary()["bands_on"], tally.warnings) == ("margin", [])


def test_the_funnel_has_the_order_in_which_a_reason_is_picked():
    live = policy(0.2, more='unreadable = ["en"]').policy.model_copy(update={"rules": FILE.policy.rules})
    m = replace(VERDICTS[8].measurements, score=0, text_flag=TextFlag.URL, image=replace(PHOTO, width=9))
    failed = verdict_on(replace(FEED[8], measurements=m), live, 1).failed
    assert len(failed) == 6 and list(failed) == [rule for rule in rule_order(live) if rule in failed]


def test_each_threshold_shows_the_nearest_pairs_on_both_sides():
    gallery = reported(VERDICTS)[1]
    (edge,), (bound,) = gallery.thresholds["below_band"], gallery.thresholds["unsafe"]
    under = sorted((v.measurements.margin for v in VERDICTS if v.reason is Reason.BELOW_BAND), reverse=True)
    over = sorted(v.measurements.margin for v in VERDICTS if v.route is Route.ACCEPT)
    shown = [[v.measurements.margin for v in side.verdicts] for side in (edge.failing, edge.passing)]
    assert shown == [under[:6], over[:6]]
    values = [
        {v.measurements.signals.values["field.punsafe"].value for v in side.verdicts}
        for side in (bound.failing, bound.passing)
    ]
    assert values == [{0.8}, {0.7}]
    assert {verdict.source for verdict in gallery.others["rewritten_site"].verdicts} == {"site2"}


def test_an_unsafe_picture_needs_a_click_and_a_blocked_one_is_never_shown():
    blocked = replace(VERDICTS[0], route=Route.DROP, reason=Reason.BLOCKED, failed=())
    verdicts, unsafe = [blocked, *VERDICTS[1:]], {v.id for v in VERDICTS if "unsafe" in v.failed}
    not_yet_moved = [replace(v, route=Route.ACCEPT, reason=Reason.IN_BAND, failed=()) for v in VERDICTS[1:]]
    for shown, live in ((verdicts, FILE.policy), (verdicts, B32.policy), (not_yet_moved, FILE.policy)):
        page = reported(shown, live)[2]
        in_view = pictures(re.sub(r"<details><summary>May be unsafe.*?</details>", "", page))
        assert in_view and pictures(page) & unsafe and not in_view & unsafe and blocked.id not in page


@pytest.mark.parametrize("earlier", [policy(0.2), banked(-0.5, default=bank_of(FEED[60:120]))], ids=["score", "bank"])
def test_verdicts_of_an_earlier_policy_say_nothing_about_the_live_bands(earlier, capsys):
    old = judged_under(earlier, FEED)
    old[0] = replace(old[0], route=Route.ACCEPT, reason=Reason.IN_BAND, original_text="x", caption=caption(), failed=())
    tally, _, page = reported(old)
    noise = tally.noise(tally.total)
    assert noise.feed and (noise.accepted, noise.decoys_passing) == (None, None)
    assert "240 of 240 pairs lack signals" in page and "<h2>Margins" not in page and "margin 0." not in page
    print_tally(tally, "out")
    assert "Warning: 240 of 240 pairs lack signals" in capsys.readouterr().out

    loose = banked(-0.2, default=bank_of(FEED[:60]))
    fresh = judged_under(loose, FEED)
    alone, mixed = (reported(verdicts, loose.policy)[0] for verdicts in (fresh[10:], [*old[:10], *fresh[10:]]))
    alone, mixed = alone.noise(alone.total), mixed.noise(mixed.total)
    assert mixed.decoys_passing == alone.decoys_passing > 0.1
    assert mixed.accepted.rate == pytest.approx(alone.accepted.rate, abs=0.01)


def test_rescued_pairs_dead_ones_and_those_of_earlier_rules_have_their_steps():
    low = proposal("a", BELOW_BAND)
    verdicts = [verdict_on(replace(low, caption=made), B32.policy, 1) for made in (caption(), caption(score=0), None)]
    first_release = replace(verdicts[2], failed=())
    dead = replace(first_release, route=Route.DEAD, reason=Reason.NO_IMAGE, measurements=None)
    steps = reported([*verdicts, first_release, dead, VERDICTS[9]], B32.policy)[0].funnel
    found = [(step.rule, step.removed, step.rescued, step.left) for step in steps]
    assert found == [("dead", 1, 0, 5), ("below_band", 3, 1, 2), (EARLIER, 1, 0, 1)]


def test_a_field_with_no_value_gets_a_warning_and_strangers_values_stay_text(capsys):
    rules = '[rules.typo]\nfield = "<i>\\u001b"\nmax = 1\n[rules.licence]\nfield = "license"\none_of = ["cc0"]'
    file = banked(0.08, rules, default=bank_of(FEED[:60]))
    feed = [replace(p, pair=replace(p.pair, metadata='{"license": "<script>"}')) for p in FEED[:5]]
    tally, _, page = reported(judged_under(file, feed), file.policy)
    print_tally(tally, "out")
    (warning,) = tally.summary()["warnings"]
    assert "of the rule typo" in warning and warning in capsys.readouterr().out
    assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page


def test_languages_with_a_handful_of_pairs_are_folded_away():
    feed = [proposal(str(n), lang="en" if n > 2 else "de") for n in range(30)]
    page = reported([verdict_on(made, B32.policy, 1) for made in feed], B32.policy)[2]
    assert "Histogram of scores in en" in page and "Histogram of scores in de" not in page
    assert ">de<" in page.partition("1 more, with 3 pairs in all")[2].partition("</details>")[0]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False) | st.integers(0, 5000), min_size=1, max_size=30))
def test_a_histogram_holds_every_value_whatever_its_range(numbers):
    values = Distribution()
    for number in numbers:
        values.add(number, Route.ACCEPT)
    plot = signal_histogram("field.punsafe", values, FILE.policy)
    assert sum(bar.count for bar in plot.bars) == len(numbers)
    assert 2 <= len(plot.ticks) <= 13 and plot.ticks == sorted(set(plot.ticks))


def test_a_rule_that_shares_a_built_in_reason_removes_its_pairs_once():
    funnel, live = Funnel(), policy(0.2, more="rules.small_image = {signal = 'side', min = 112}").policy
    funnel.add(("small_image",), accepted=False)
    assert [(step.rule, step.left) for step in funnel.steps(live) if step.removed] == [("small_image", 0)]
