"""A worker's endpoints, as Prometheus and Kubernetes see them."""

import requests
from prometheus_client.parser import text_string_to_metric_families


def get(address, path):
    try:
        return requests.get(f"http://{address}{path}", timeout=10)
    except (requests.ConnectionError, requests.Timeout):
        return None


def total(address, name, **labels):
    """The sum of the matching series."""
    families = text_string_to_metric_families(answer.text if (answer := get(address, "/metrics")) else "")
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
