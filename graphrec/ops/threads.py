"""Running independent pieces of work side by side."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import torch

Part = TypeVar("Part")
Result = TypeVar("Result")

_MOST_WORKERS = 4  # more would wait for Python's lock, and each holds a part in memory


def side_by_side(
    work: Callable[[Part], Result], parts: Sequence[Part], device: torch.device | None = None
) -> list[Result]:
    """Map `work` over the parts, without gradients. The workers share out torch's threads.

    torch spreads a small operation badly over the cores, and SciPy does not at all. `work` must
    draw from no shared random state, since the parts run in any order. Work on another `device`
    than the CPU takes its turns.
    """
    threads = torch.get_num_threads()
    workers = min(threads, len(parts), _MOST_WORKERS)
    is_inference = torch.is_inference_mode_enabled()  # which a thread does not inherit

    def without_gradients(part: Part) -> Result:
        with torch.inference_mode(is_inference), torch.no_grad():
            return work(part)

    if workers <= 1 or (device and device.type != "cpu"):
        return list(map(without_gradients, parts))
    have_shares = threading.Barrier(workers + 1)

    def take_a_share() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(threads // workers)
        with suppress(threading.BrokenBarrierError):
            have_shares.wait()

    pool = ThreadPoolExecutor(workers, "graphrec", take_a_share)
    try:
        try:
            results = pool.map(without_gradients, parts)
            have_shares.wait()
        finally:
            have_shares.abort()
            torch.set_num_threads(threads)  # it is also what later threads start with
        return list(results)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C need not wait for a part
