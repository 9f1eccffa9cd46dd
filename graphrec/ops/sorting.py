"""Sorting whole numbers. On a CPU, NumPy's vectorised sort is several times as fast as torch's."""

import numpy as np
import torch
from torch import Tensor

_FEW = 4096  # below this, torch is as fast


def stable_sort(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """`keys.sort(stable=True)` for a flat tensor of numbers from 0 to below `bound`."""
    bits = len(keys).bit_length()
    if not _suits_numpy(keys) or bound.bit_length() + bits > 63:
        values, order = keys.sort(stable=True)
        return values.long(), order
    # With its place in the low bits, no key ties.
    packed = torch.arange(len(keys)).add_(keys, alpha=1 << bits)
    packed.numpy().sort()
    return packed >> bits, packed.bitwise_and_((1 << bits) - 1)


def distinct(keys: Tensor) -> Tensor:
    """`keys.unique()` for a flat tensor, which it may reorder."""
    if not _suits_numpy(keys):
        return keys.unique()
    (array := keys.numpy()).sort()
    return keys if (kept := firsts(array)).all() else torch.from_numpy(array[kept])


def firsts(ordered: np.ndarray) -> np.ndarray:
    """Mark the first of each run of equal values."""
    return np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]


def _suits_numpy(keys: Tensor) -> bool:
    return keys.is_cpu and len(keys) >= _FEW and not torch.compiler.is_compiling()
