"""The metrics of the margin, the rules and the signals."""

import time
from collections import Counter
from dataclasses import replace

import pytest

from pairsift.batch.reports.tally import Tally
from pairsift.schemas.records import Route
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.stats import windows as windows_module
from pairsift.streams.stats.collector import WindowCollector
from pairsift.streams.stats.windows import Windows
from tests.banks import bank_of, banked, embedded_feed, judged_under
from tests.monitors import total as scraped
from tests.support import PAIRSIFT, compacted, eventually, free_ports, on, policy, propose, route, started

FEED = embedded_feed(60)
SHIPPED, FITTED = policy(0.3), banked(0.08, '[rules.risky]\nfield = "punsafe"\nmax = 0.75', default=bank_of(FEED))
FIRST, LATER = judged_under(SHIPPED, FEED), judged_under(FITTED, FEED, version=2)


def metrics(verdicts):
    windows = Windows({"5m": 300})
    windows.assign({0: 0}, now := time.time())
    for offset, verdict in enumerate(verdicts):
        windows.add(0, offset, now, verdict, (SHIPPED, FITTED)[verdict.policy_version - 1].policy)
    samples = [
        sample for family in WindowCollector(windows, lambda: FITTED.policy).collect() for sample in family.samples
    ]
    return lambda name, **labels: sum(
        sample.value
        for sample in samples
        if sample.name == f"pairsift_{name}" and labels.items() <= sample.labels.items()
    )


def accepted(verdicts):
    return Counter(verdict.route for verdict in verdicts)[Route.ACCEPT]


def moves():
    return [replace(new, revision=2) for old, new in zip(FIRST, LATER, strict=True) if old.reason != new.reason]


def test_retention_and_the_funnel_follow_a_replay_and_the_first_verdicts_stay():
    total, tally = metrics([*FIRST, *moves()]), Tally(FITTED.policy)
    for verdict in LATER:
        tally.add(verdict)
    assert total("language_pairs", route="accept") == accepted(FIRST) != accepted(LATER)
    assert (
        total("language_latest_pairs", route="accept")
        == total("source_latest_pairs", route="accept")
        == accepted(LATER)
    )
    assert total("language_latest_pairs") == total("rule_left_pairs", rule="(all pairs)") == 60
    for step in tally.funnel:
        found = [total(f"rule_{figure}_pairs", rule=step.rule) for figure in ("failed", "removed", "left")]
        assert found == [step.failed, step.removed, step.left]


def test_only_the_newest_pairs_are_followed(monkeypatch):
    monkeypatch.setattr(windows_module, "FOLLOWED_PAIRS", 30)
    total = metrics([*FIRST, *moves()])
    assert total("language_latest_pairs", route="accept") == accepted([*FIRST[:30], *LATER[30:]])


def test_margins_and_signals_are_counted_for_the_pairs_that_have_them():
    total = metrics([*FIRST[:20], *LATER[20:]])
    assert (total("language_score_gcount"), total("language_margin_gcount")) == (60, 40)
    assert total("source_margin_gsum") == pytest.approx(sum(verdict.measurements.margin for verdict in LATER[20:]))
    assert total("signal_pairs", signal="field.punsafe", kind="number") == 40
    assert total("signal_summed_values", signal="field.punsafe") == pytest.approx(40 * 0.45)


def test_a_stream_that_calibrates_itself_reports_the_retention_that_it_ends_with(topic_set, tmp_path):
    propose(topic_set, embedded_feed(200))
    route(topic_set, tmp_path, None)

    def accepted_now():
        return accepted(compacted(topic_set.cluster, Topic.STATE).values())

    def counted(name):
        return scraped(f"127.0.0.1:{port}", f"pairsift_language_{name}", window="1h", route="accept")

    provisional, (port,) = accepted_now(), free_ports(1)
    flags = ["--state-dir", tmp_path, "--metrics-port", port, *on(topic_set.cluster)]
    with started([*PAIRSIFT, "worker", "route", "stats", *flags]):
        eventually(lambda: counted("pairs") == provisional != counted("latest_pairs") == accepted_now())
