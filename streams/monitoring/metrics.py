"""This process's metrics. No label takes a crawler's text, and a counter of work moves only after its commit."""

import time
from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from pairsift.schemas.records import DEAD_CAUSES, Reason, Route, Verdict

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
LIVE_REASONS = {
    Route.ACCEPT: [Reason.IN_BAND],
    Route.RECAPTION: [Reason.BELOW_BAND, Reason.ABOVE_BAND, Reason.JUNK_TEXT, Reason.UNREADABLE_LANGUAGE],
}
DROP_REASONS = [*LIVE_REASONS[Route.RECAPTION], Reason.JUNK_IMAGE, Reason.SMALL_IMAGE, Reason.BLOCKED]


def _counter(name: str, help_: str, *labels: str) -> Counter:
    return Counter(name, help_, labels, "pairsift", registry=REGISTRY)


def _gauge(name: str, help_: str, *labels: str) -> Gauge:
    return Gauge(name, help_, labels, "pairsift", registry=REGISTRY)


def _histogram(name: str, help_: str, buckets: Iterable[float], *labels: str) -> Histogram:
    return Histogram(name, help_, labels, "pairsift", registry=REGISTRY, buckets=list(buckets))


PAIRS = _counter("pairs", "New pairs, by their first verdict.", "route", "reason")
DUPLICATES = _counter("duplicate_pairs", "Pairs that came again.")
RECAPTIONED = _counter("recaptioned_pairs", "Pairs judged by a new caption, by where they went.", "route")
REPLAYED = _counter("replayed_pairs", "Stored pairs that were judged again, by where they went.", "route")
COPIES_MOVED = _counter("dedup_moves", "Pairs that dedup has dropped or brought back, by where they went.", "route")
RECORDS = _counter("records", "Records that a worker has handled.", "role")
ABORTED = _counter("aborted_transactions", "Transactions that failed. Their batches are done again.", "role")
BATCH_SIZE = _histogram("batch_size_records", "Records in a batch.", (2**n for n in range(11)), "role")
STAGE_TIME = _histogram("stage_duration_seconds", "A batch's work, and its commit.", SECONDS, "role", "stage")
LATENCY = _histogram("submit_to_verdict_seconds", "From reaching raw to the first verdict.", SECONDS)
LAG = _gauge("lag_records", "Offsets that a role's whole group has yet to handle.", "group")
BACKLOG = _gauge("recaption_backlog_records", "Offsets of the topic recaption that no worker has handled.")
POLICY_VERSION = _gauge("policy_version", "The policy that this router goes by.", "role")
POLICY_AUTOMATIC = _gauge("policy_automatic", "1 if pairsift fits that policy to the feed itself, and else 0.", "role")
DECOYS_PASSING = _gauge("decoys_passing_recent", "The share of recent decoys that a band lets in.", "lang")
DECOYS_TARGET = _gauge("decoys_passing_target", "The share of decoys that a band was made to let in.", "lang")
CALIBRATION_FAILURES = _counter("calibration_failures", "Attempts to measure, fit or replay that failed.")


def start_router() -> None:
    """Creates a router's series at 0. rate() misses one that first appears above 0, and so would the alerts."""
    for route, reasons in (*LIVE_REASONS.items(), (Route.DROP, DROP_REASONS), (Route.DEAD, DEAD_CAUSES)):
        REPLAYED.labels(route)
        for reason in reasons:
            PAIRS.labels(route, reason)
    for route in (Route.ACCEPT, Route.DROP):
        RECAPTIONED.labels(route)
        COPIES_MOVED.labels(route)


def report_decoys(bands: Mapping[str, tuple[float, float]]) -> None:
    """Takes each band's share and its target. A band that is left out is no longer reported."""
    for gauge, column in ((DECOYS_PASSING, 0), (DECOYS_TARGET, 1)):
        gauge.clear()
        for lang, shares in bands.items():
            gauge.labels(lang).set(shares[column])


def count_move(known: Verdict | None, verdict: Verdict) -> None:
    if known is None:
        PAIRS.labels(verdict.route, verdict.reason).inc()
        if verdict.arrived_at:
            LATENCY.observe(max(time.time() - verdict.arrived_at / 1000, 0))
        return
    DUPLICATES.inc(verdict.duplicates - known.duplicates)
    if verdict.mark != known.mark:
        COPIES_MOVED.labels(verdict.route).inc()
    elif verdict.revision != known.revision:
        (RECAPTIONED if verdict.caption and not known.caption else REPLAYED).labels(verdict.route).inc()
