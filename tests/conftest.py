import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.topics import ensure_topics
from tests.postgres import running_postgres
from tests.support import jsonl

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Tests run side by side, and spinning threads starve the others.

DATA = Path(__file__).parents[2] / "shared/data"
SLOW_FIXTURES = {"data", "broker", "b32", "extractor", "seaweed", "postgres"}


def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the test data in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with embedded_broker(tmp_path_factory.mktemp("kafka"), settings=NO_FLUSH) as running:
        yield running.address


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as url:
        yield url


@pytest.fixture
def cluster(broker):
    return Cluster(broker, f"t{uuid.uuid4().hex[:8]}.")


@pytest.fixture
def topic_set(cluster):
    return ensure_topics(cluster, 3)


@pytest.fixture(scope="session")
def b32():
    from pairsift.models.clip.scorer import Scorer

    return Scorer("clip-b32")


@pytest.fixture
def measurer(b32):
    from pairsift.models.measure import Measurer

    return Measurer(b32)


@pytest.fixture(scope="session")
def extractor(tmp_path_factory):
    from pairsift.batch.gold.features import FeatureExtractor

    return FeatureExtractor(tmp_path_factory.mktemp("looks"), "cpu")


@pytest.fixture(scope="session")
def scooby(data):
    """The cast's file, and the public labels with whole paths."""
    folder = data / "scooby-doo"
    rows = jsonl(folder / "labels.jsonl")
    return folder / "characters.toml", [{"image": folder / r["image"], "characters": r["characters"]} for r in rows]
