"""Sharing the processor with other programs. It is the command's choice, and not the library's."""

import os
import sys

_SPINS = "1000"
_SECONDS_OF_A_LOOK = 0.05


def share_the_cores() -> None:
    """If another process is busy, let OpenMP's idle threads sleep soon, unless the user has chosen.

    By default they spin for milliseconds, which beside a busy process uses up their turns on the
    cores. On an idle machine that is quicker than waking them, and so it stays.
    """
    is_settled = "torch" in sys.modules or {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys()
    if not is_settled and _busy_cores() >= 0.5:
        os.environ["GOMP_SPINCOUNT"] = _SPINS


def _busy_cores() -> float:
    import psutil

    return sum(psutil.cpu_percent(_SECONDS_OF_A_LOOK, percpu=True)) / 100
