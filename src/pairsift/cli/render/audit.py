"""Prints what an audit found."""

from pairsift.schemas.records import Route
from pairsift.streams.ops.audit import Audit


def print_audit(found: Audit) -> None:
    print(f"In raw: {found.raw_records:,} records of {found.raw_ids:,} pairs.")
    if found.raw_trimmed:
        print("Retention has removed the start of raw. Of those pairs, only the ones with a verdict were checked.")
    if found.untraced:
        print(f"Not checked, since retention has removed their ids from scored: {found.untraced:,} references.")
    print(f"Routed: {found.routes.total():,} ({', '.join(f'{route} {found.routes[route]:,}' for route in Route)}).")
    if found.expired:
        print(f"Of these, removed from dropped or dead by retention: {found.expired:,}.")
    print(
        f"Waiting for a first verdict: {found.waiting:,}. Records that workers have yet to handle: {found.backlog:,}."
    )
    for anomaly, count in found.anomalies.items():
        examples = [id_ if id_.isalnum() else repr(id_) for id_ in found.examples[anomaly]]
        print(f"Pairs {anomaly}: {count:,}", *examples, *["..."] * (count > len(examples)), sep="\n  ")
