"""What this machine can do: its devices, its arithmetic and its allocator."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import psutil
import torch

from graphrec.errors import TooLarge, UsageError
from graphrec.ops.team import current_team

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_reusing = threading.Lock()


def pick_device(name: str) -> torch.device:
    """The device for a name. `auto` is CUDA or else the CPU: Apple's MPS has no CSR tensors."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *(["cuda", *gpus] if torch.cuda.is_available() else [])]
    if name == "auto":
        name = "cuda" if "cuda" in available else "cpu"
    if name == "cuda" and gpus and current_team().size > 1:
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if name not in available:
        raise UsageError(
            f"Device {name!r} cannot be used here. Choose from: {', '.join(available)}."
        )
    return torch.device(name)


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 on a CPU with instructions for it; emulated, it would be slower."""
    if precision != "auto":
        return getattr(torch, precision)
    has = torch.cpu.get_capabilities()
    native = device.type == "cpu" and (has.get("avx512_bf16") or has.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def computing_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    """Within the block, products run in `dtype`, while the weights stay in float32."""
    return torch.autocast(device.type, dtype, enabled=dtype == torch.bfloat16)


def describe_machine() -> str:
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    native = pick_dtype("auto", torch.device("cpu")) == torch.bfloat16
    return (
        f"{processor} {'with' if native else 'without'} bfloat16, {os.cpu_count()} cores, "
        f"torch {torch.__version__}, PyG {version('torch-geometric')}"
    )


def require_memory(needed: float, device: torch.device, cure: str) -> None:
    """Refuse at once a job that needs more bytes than the device has."""
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = psutil.virtual_memory().total
    if needed > memory:
        raise TooLarge(
            f"This model needs at least {needed / 1e9:,.0f} GB of memory, and the {device.type} "
            f"has {memory / 1e9:,.0f} GB. {cure}"
        )


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed blocks in the process, since faulting in fresh pages takes a third of a step.

    The allocator is the whole process's, so GRAPHREC_TUNE_ALLOCATOR=0 leaves it alone.
    """
    wanted = os.environ.get("GRAPHREC_TUNE_ALLOCATOR", "").lower() not in (
        "0",
        "false",
        "no",
        "off",
    )
    # Only the outermost of nested uses sets the allocator, and restores it.
    if not wanted or platform.libc_ver()[0] != "glibc" or not _reusing.acquire(blocking=False):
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
