"""Running independent pieces of work side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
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
    without_gradients = torch.no_grad()(work)
    if workers <= 1 or (device and device.type != "cpu"):
        return list(map(without_gradients, parts))

    def take_a_share() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(threads // workers)

    pool = ThreadPoolExecutor(workers, "graphrec", take_a_share)
    try:
        return list(pool.map(without_gradients, parts))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # which is also the number for threads that start later
