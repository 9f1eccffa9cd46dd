"""What this machine can do: its devices, its arithmetic and its allocator."""

import ctypes
import logging
import math
import os
import platform
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version

import psutil
import torch

from graphrec.errors import TooLarge, UsageError, option
from graphrec.ops import cgroup
from graphrec.ops.team import current_team

logger = logging.getLogger(__name__)

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_reusing = threading.Lock()
_HUGE_FROM = 1 << 20  # rows
_GPU_BLOCKS = 16  # times a CPU's. It is a guess, since no GPU has been timed

# torch raises most of these as a plain RuntimeError.
_NO_MEMORY = re.compile(
    r"(?i)out of memory|not enough memory|can(no|')t allocate memory|alloc_failed|bad_alloc"
)
_GPU_FAULT = re.compile(r"(?i)\b(cuda|hip|cusolver|nccl) (driver )?(error|out of memory)")


def pick_device(name: str) -> torch.device:
    """Return the device for a name, and fit the CPU's threads to any quota.

    `auto` is a GPU that works, or else the CPU: Apple's MPS has no CSR tensors.
    """
    _follow_cpu_quota()
    team, cuda = current_team(), torch.cuda.is_available()
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if cuda else []
    if name not in ("auto", *(available := ["cpu", *(["cuda"] if gpus else []), *gpus])):
        raise UsageError(
            f"Device {name!r} cannot be used here. Choose from: {', '.join(available)}."
        )
    gpu, obstacle = torch.device("cuda" if name == "auto" else name), ""
    if gpus and name != "cpu":
        if team.size > 1 and gpu.index is None:
            gpu = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            needed = max(int(os.environ.get("LOCAL_WORLD_SIZE", 1)), gpu.index + 1)
            if needed > len(gpus):
                obstacle = f"{needed} processes need a GPU each, and this machine has {len(gpus)}."
        elif len(gpus) > 1 and gpu.index is None:
            # Plain `cuda` would mean another GPU as soon as a later call makes that one current.
            current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
            gpu = torch.device("cuda", current)
        obstacle = obstacle or _failure_on(gpu)
    if name != "auto":
        if obstacle:
            raise UsageError(f"{obstacle} Use {option('device', 'cpu')}.")
        return _made_current(gpu)
    # All processes take the same kind of device, or they could not exchange anything.
    if not team.max_(torch.tensor(int(bool(obstacle) or not gpus))):
        return _made_current(gpu)
    if gpus:
        logger.warning("%s Using the CPU.", obstacle or "Another process has no GPU that works.")
    return torch.device("cpu")


def _made_current(device: torch.device) -> torch.device:
    """Make a GPU the current one, since checkpoints and NCCL wait for that one's work."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return device


def _failure_on(gpu: torch.device) -> str:
    """Say why a kernel fails on a GPU, if it does. torch calls even such a GPU available."""
    try:
        torch.ones(1, device=gpu).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"torch {torch.__version__} cannot run on {gpu} ({_first_line(error)})."
    return ""


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def explain_failure(error: BaseException) -> str | None:
    """Give the cause and the cure of an error that is the machine's, or None for any other."""
    cause = _first_line(error)
    on_gpu = isinstance(error, torch.AcceleratorError) or bool(_GPU_FAULT.search(cause))
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or _NO_MEMORY.search(cause):
        elsewhere = f" It is the GPU's, so {option('device', 'cpu')} may do too." if on_gpu else ""
        return (
            f"Out of memory. Lower {option('batch_size')} or {option('dim')} if the model has "
            f"them, or raise {option('min_count')}.{elsewhere}"
        )
    if on_gpu:
        return f"The GPU failed ({cause}). Try {option('device', 'cpu')}."
    return None


@cache
def _follow_cpu_quota() -> None:
    """Limit the threads to the quota, or they stall. It runs once, so a later choice stands."""
    chosen = os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")
    if not chosen and (quota := cgroup.cpu_limit()) < torch.get_num_threads():
        torch.set_num_threads(math.ceil(quota))


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the type to compute in. `auto` is bfloat16 only on a CPU with instructions for it."""
    if precision != "auto":
        return getattr(torch, precision)
    has = torch.cpu.get_capabilities()
    native = device.type == "cpu" and (has.get("avx512_bf16") or has.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def widens_quickly() -> bool:
    """Tell whether the CPU sums rows of bfloat16 faster than rows of float32, as AVX2 lets it."""
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def computing_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    """Within the block, products run in `dtype`, while the weights stay in float32."""
    return torch.autocast(device.type, dtype, enabled=dtype == torch.bfloat16)


def describe_machine() -> str:
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    cores = math.ceil(min(os.cpu_count() or 1, cgroup.cpu_limit()))
    native = pick_dtype("auto", torch.device("cpu")) == torch.bfloat16
    return (
        f"{processor} {'with' if native else 'without'} bfloat16, {cores} cores, "
        f"torch {torch.__version__}, PyG {version('torch-geometric')}"
    )


def require_memory(needed: float, device: torch.device, cure: str) -> None:
    """Refuse at once a job that needs more bytes than the device has."""
    if device.type == "cuda":
        memory, holder = torch.cuda.get_device_properties(device).total_memory, "the GPU has"
    else:
        memory, holder = psutil.virtual_memory().total, "this machine has"
        if (limit := cgroup.memory_limit()) < memory:
            memory, holder = int(limit), "this container or job is limited to"
    if needed > memory:
        raise TooLarge(
            f"This model needs at least {needed / 1e9:,.1f} GB of memory, and {holder} "
            f"{memory / 1e9:,.1f} GB. {cure}"
        )


def block_size(for_a_cpu: int, device: torch.device) -> int:
    """Scale a block that suits a CPU's cache. A GPU pays for each launch, and wants larger ones."""
    return for_a_cpu if device.type == "cpu" else _GPU_BLOCKS * for_a_cpu


def is_huge(table: torch.Tensor) -> bool:
    """Tell whether a table is so large that work on it should spare memory before time."""
    return len(table) >= _HUGE_FROM


def release_memory() -> None:
    """Give back to the system what the allocator has kept of freed blocks."""
    if _may_tune_allocator():
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed blocks in the process, since faulting in fresh pages takes a third of a step."""
    # Only the outermost of nested uses sets the allocator, and restores it.
    if not _may_tune_allocator() or not _reusing.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        # glibc's own thresholds settle at these values in a process that frees large blocks.
        libc.mallopt(_MMAP_MAX, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
        _reusing.release()


def _may_tune_allocator() -> bool:
    """Tell whether the allocator is glibc's, and GRAPHREC_TUNE_ALLOCATOR does not forbid tuning."""
    choice = os.environ.get("GRAPHREC_TUNE_ALLOCATOR", "").lower()
    return choice not in ("0", "false", "no", "off") and platform.libc_ver()[0] == "glibc"
