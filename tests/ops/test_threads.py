import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from graphrec.ops.threads import side_by_side


def test_parts_run_at_once_on_a_share_of_the_threads_and_come_back_in_order(two_threads):
    both_started = threading.Barrier(2, timeout=20)

    def work(part):
        both_started.wait()
        return part, torch.get_num_threads(), torch.is_grad_enabled()

    assert side_by_side(work, "abcd") == [(part, 1, False) for part in "abcd"]


def test_an_error_reaches_the_caller_and_later_threads_keep_all_cores(two_threads):
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda part: 1 / part, [1, 0, 2])
    with ThreadPoolExecutor() as later:
        assert (torch.get_num_threads(), later.submit(torch.get_num_threads).result()) == (2, 2)


def test_workers_may_fill_a_tensor_of_the_callers_inference_mode(two_threads):
    with torch.inference_mode():
        table = torch.zeros(2)
        side_by_side(lambda row: table[row].add_(row + 1), [0, 1])
    assert table.tolist() == [1, 2]
