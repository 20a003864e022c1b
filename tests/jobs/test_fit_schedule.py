from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.batch.calibration.drift import DecoysPassing
from pairsift.jobs.fit_schedule import LEAD_MS, WINDOW, FeedState, has_drifted
from pairsift.streams.state.calibration_mark import MARK, Mark

DAY_MS = 86_400_000


def feed(position, *, is_idle=False, drifted=False, **languages):
    pairs = min(position, WINDOW)
    pictures = {lang: min(n, 512) for lang, n in {"*": pairs, "en": pairs, **languages}.items() if n >= 50}
    return FeedState(position, pairs, pictures, position <= WINDOW, DAY_MS, is_idle, drifted)


def fits(states, mark=None):
    mark, positions = mark or Mark(), []
    for state in states:
        if state.why_fit(mark, max(mark.version, 1), has_banks=bool(mark.pictures)):
            mark = replace(state.after_fit(mark, max(mark.version, 1), is_new=True), replay_since=None)
            positions.append(state.position)
    return positions, mark


def test_a_busy_feed_is_fitted_from_50_pictures_and_as_it_doubles_and_then_no_more():
    positions, mark = fits(map(feed, range(0, 10 * WINDOW, 10)))
    assert positions == [50, 100, 200, 400, 520, 1040, 2080, 4160, 8320, 16390] and mark.is_mature


def test_a_busy_feed_with_no_usable_text_has_a_first_fit_so_that_captioning_starts():
    assert fits(replace(feed(n), pictures={}) for n in (100, 600, 700))[0] == [600]


def test_an_idle_feed_is_fitted_once_a_tenth_of_it_is_new():
    assert fits(feed(n, is_idle=True) for n in (1000, 1000, 1099, 1100, 1100))[0] == [1000, 1100]


def test_a_large_pipeline_is_fitted_for_a_new_language_and_rarely_for_drift():
    _, mark = fits([feed(10**8)])
    assert not fits([feed(2 * 10**8, is_idle=True, zh=49)], mark)[0]
    assert len(fits([feed(10**8 + n, zh=n) for n in range(2000)], mark)[0]) == 5
    assert len(fits([feed(10**8 + n * 10**4, drifted=True) for n in range(1000)], mark)[0]) == 4


def test_only_a_mature_pipeline_is_replayed_in_part_and_an_owed_replay_is_never_forgotten():
    young, mature = (fits([feed(n)])[1] for n in (1000, 10**6))
    later = feed(10**7)
    assert later.after_fit(young, 2, is_new=True).replay_since == 0
    assert later.after_fit(mature, 2, is_new=True).replay_since == DAY_MS - LEAD_MS
    assert later.after_fit(mature, 7, is_new=True).replay_since == 0  # An operator has handed version 7 back.
    for is_new in (True, False):
        assert later.after_fit(replace(mature, replay_since=0), 2, is_new=is_new).replay_since == 0


def test_a_policy_that_is_handed_back_is_fitted_from_50_pictures_again():
    _, mark = fits([feed(10**6)])
    after_model_change = replace(feed(10**6, is_idle=True), pairs=0, pictures={})
    assert after_model_change.why_fit(mark, 7, has_banks=False)
    mark = after_model_change.after_fit(mark, 7, is_new=False)
    assert replace(feed(10**6 + 50), pictures={"*": 50}).why_fit(mark, 7, has_banks=False)


states = st.builds(
    feed, st.integers(0, 10**6), is_idle=st.booleans(), drifted=st.booleans(), zh=st.integers(0, 600)
) | st.just(feed(WINDOW, **{f"x{n:02x}": 50 for n in range(256)}))


@given(st.lists(states, min_size=1, max_size=5), st.booleans())
def test_no_feed_is_fitted_twice_in_a_row(history, has_banks):
    mark = history[-1].after_fit(fits(history[:-1])[1], 7, is_new=True)
    assert history[-1].why_fit(mark, 8, has_banks=has_banks) is None
    assert len(MARK.dump_json(mark)) < 4096  # This is Kafka's default limit for an offset's metadata.


@pytest.mark.parametrize(
    ("share", "target", "expected"),
    [
        (0.025, 0.01, False),
        (0.05, 0.01, True),
        (0.07, 0.04, False),
        (0.005, 0.04, True),
        (0.005, None, False),
        (0.2, None, True),
    ],
)
def test_drift_is_well_off_the_target(share, target, expected):
    assert has_drifted(DecoysPassing("en", 500, share, target)) is expected
