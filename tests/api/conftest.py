import pytest

import pairsift
from tests.support import encoded, photo

CAT = "A close-up of a tabby cat with green eyes"


@pytest.fixture(scope="session")
def jpeg():
    return encoded(photo(), "JPEG", quality=90)


@pytest.fixture
def loads(b32, monkeypatch):
    """Lists the models that are loaded. To save time, each load returns the real weights that the session has."""
    loaded = []
    monkeypatch.setattr("pairsift.models.clip.scorer.Scorer", lambda name, device: loaded.append(name) or b32)
    return loaded


@pytest.fixture
def sifter(loads):
    with pairsift.Sifter("clip-b32", rules="match", batch_size=4) as sifter:
        yield sifter
