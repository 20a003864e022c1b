import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pairsift.models.oom_backoff import GROW_AFTER, OomBackoff
from pairsift.schemas.errors import PairsiftError


def with_room_for(count):
    def work(part):
        if len(part) > count:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return list(part)

    return work


@given(st.lists(st.integers(), max_size=100), st.integers(1, 64), st.integers(1, 64))
def test_every_item_gets_through_in_order_whatever_the_room(items, size, room):
    parts = OomBackoff("a model", size).map(with_room_for(room), items)
    assert [item for part in parts for item in part] == items


def test_passes_grow_again_when_there_is_room():
    passes = OomBackoff("a model", 8)
    assert list(map(len, passes.map(with_room_for(2), range(8)))) == [2] * 4
    assert len(passes.map(with_room_for(99), range(8 * GROW_AFTER))[-2]) == 8


def test_no_room_for_one_item_stops_the_work():
    with pytest.raises(PairsiftError, match="a model failed: CUDA out of memory"):
        OomBackoff("a model", 8).map(with_room_for(0), range(8))
