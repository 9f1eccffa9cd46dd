"""The limits that Linux puts on this process's control group, as a container's runtime does."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_GROUPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> float:
    """Return the most bytes that the group may use, or infinity if it has no limit."""
    files = ("memory.max", "memory.limit_in_bytes")
    limits = (n for folder in _folders("memory") for name in files for n in _numbers(folder / name))
    return min(limits, default=math.inf)


def cpu_limit() -> float:
    """Return the cores' worth of time that the group may use, or infinity if it has no quota."""
    files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    found = ([n for name in files for n in _numbers(folder / name)] for folder in _folders("cpu"))
    return min((pair[0] / pair[1] for pair in found if len(pair) == 2), default=math.inf)


def _folders(controller: str) -> Iterator[Path]:
    """Yield the group's folder and those above it, whose limits hold too, in versions 1 and 2.

    A container may see its own group as the root, under a name that is only valid on the host.
    """
    for line in _text(_GROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(name.lstrip("/"))
            root = _MOUNT / controller if controllers else _MOUNT
            yield from (root / each for each in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    """Read the limits in a file. `max` and -1 mean that there is none."""
    return [int(word) for word in _text(path).split() if word.isdecimal() and int(word)]


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""
