import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from hypothesis import given
from hypothesis import strategies as st

from pairsift.models.clip.engines.cores import Cores


@given(st.lists(st.integers(), max_size=200), st.integers(1, 40), st.sampled_from([1, 2, 5]))
def test_every_item_gets_through_in_order_and_no_pass_is_too_long(items, full, count):
    parts = Cores(count).map(list, items, full)
    assert [item for part in parts for item in part] == items and all(0 < len(part) <= full for part in parts)


def test_passes_run_side_by_side_on_a_core_each_and_a_lone_pair_gets_them_all():
    def threads(_):
        together.wait(30)
        return torch.get_num_threads()

    cores, together = Cores(3), threading.Barrier(3)
    assert cores.map(threads, range(6), 1) == [1] * 6
    with ThreadPoolExecutor(1) as lane:
        assert lane.submit(cores.map, lambda _: torch.get_num_threads(), [0], 1).result() == [torch.get_num_threads()]


def test_a_lone_pair_takes_one_core_while_another_callers_passes_have_them():
    def waiting(_):
        started.set()
        finish.wait(30)

    cores, started, finish = Cores(2), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as lane:
        busy = lane.submit(cores.map, waiting, range(4), 2)
        started.wait(30)
        before, during = torch.get_num_threads(), cores.map(lambda _: torch.get_num_threads(), [0], 1)
        finish.set()
        busy.result()
    assert during == [1] and torch.get_num_threads() == before
