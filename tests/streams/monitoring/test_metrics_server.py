import threading

import requests

from pairsift.streams.monitoring.health import Health
from pairsift.streams.monitoring.server import serving


def test_a_scrape_has_no_created_series():
    with serving(Health({}, threading.Event()), "p.", "127.0.0.1", 0) as port:
        text = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text
    assert 'pairsift_duplicate_pairs_total{pipeline="p."}' in text and "_created" not in text
