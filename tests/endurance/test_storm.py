import pytest

from tests.endurance.faults import WEIGHTS
from tests.endurance.storm import Storm, weather

pytestmark = pytest.mark.slow


def test_no_fault_loses_a_pair_or_gives_it_two_places(tmp_path):
    result = weather(Storm(pairs=2000, faults=11, gap_s=2, copies=True), tmp_path)
    assert (result.wrong, result.tracebacks) == ({}, [])
    assert result.faults.keys() == WEIGHTS.keys() and result.repeats > 100
    assert result.routes.total() == 2000 and result.routes["dead"] == 20
    assert result.copies > 100 and result.fits
    assert all(isinstance(reason, str) for reason in result.exits), "a worker has crashed"


def test_the_check_finds_the_pairs_that_a_planted_bug_loses(tmp_path):
    storm = Storm(600, 1, gap_s=0.5, kinds=("kill_worker",), brokers=1, program="tests.endurance.planted")
    result = weather(storm, tmp_path)
    assert len(result.wrong["lost"]) == 600 - result.routes.total() > 0
