"""A GPU for machines without one: it computes on the CPU, and refuses what CUDA would refuse.

A tensor is on the device if its storage has a tag. This finds tensors that are left on the wrong
side, and nothing else: not a missing kernel, a lack of memory or a slow path.
"""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cpu", 1)
aten = torch.ops.aten
_MAY_MIX = {aten.copy_.default}
_INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default}
_INDEXING |= {aten._index_put_impl_.default}


class MixedDevices(AssertionError):
    pass


def _holder(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def is_tagged(tensor):
    return getattr(_holder(tensor), "on_gpu", False)


def _tag(value, on_gpu):
    for tensor in _tensors(value):
        _holder(tensor).on_gpu = on_gpu
    return value


def _tensors(value):
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


class _Tags(TorchDispatchMode):
    """Passes tags from an operation's inputs to its outputs, and refuses inputs of both sides."""

    inside_gpu_call = False  # then what torch makes for itself is on the device too

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        inputs = _tensors((args, kwargs))
        if function is aten.lift_fresh.default or not inputs:
            return _tag(function(*args, **(kwargs or {})), self.inside_gpu_call)
        if function in _INDEXING and is_tagged(args[0]):  # the indices may be on either side
            inputs = _tensors((args[0], args[2:]))
        on_gpu = any(map(is_tagged, inputs))
        if function in _MAY_MIX:
            return function(*args, **(kwargs or {}))
        if on_gpu and any(each.dim() and not is_tagged(each) for each in inputs):
            raise MixedDevices(f"{function} got tensors of both devices.")
        return _tag(function(*args, **(kwargs or {})), on_gpu)


class _Moved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, on_gpu):
        ctx.on_gpu = on_gpu
        return _tag(tensor.clone(), on_gpu)

    @staticmethod
    def backward(ctx, gradient):
        return _tag(gradient.clone(), not ctx.on_gpu), None


class _Devices(TorchFunctionMode):
    """Lets Python see the tags as devices: in `.device`, `.to`, `device=` and `.numpy`."""

    def __init__(self, tags):
        super().__init__()
        self.tags = tags

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__":
            answers = {"device": GPU, "is_cpu": False, "is_cuda": True}
            asked = getattr(function.__self__, "__name__", "")
            return answers[asked] if asked in answers and is_tagged(args[0]) else function(*args)
        if name in ("numpy", "__array__") and is_tagged(args[0]):
            raise MixedDevices("NumPy cannot read a tensor on the device.")
        if name in ("to", "cpu"):
            return self._move(function, args, kwargs)

        on_gpu = any(map(is_tagged, _tensors((args, kwargs))))
        if named := kwargs.get("device"):
            on_gpu, kwargs = torch.device(named) == GPU, kwargs | {"device": "cpu"}
        self.tags.inside_gpu_call = on_gpu
        try:
            result = function(*args, **kwargs)
        finally:
            self.tags.inside_gpu_call = False
        if named and is_tagged(result) != on_gpu:
            return _Moved.apply(result, on_gpu)
        return result

    def _move(self, function, args, kwargs):
        tensor, on_gpu = args[0], is_tagged(args[0]) and function.__name__ == "to"
        for given in (*args[1:2], kwargs.get("device")):
            if isinstance(given, Tensor):
                on_gpu = is_tagged(given)
            elif isinstance(given, str | torch.device):
                on_gpu = torch.device(given) == GPU
        result = function(*args, **kwargs)
        return result if is_tagged(tensor) == on_gpu else _Moved.apply(result, on_gpu)


@contextmanager
def pretending():
    tags = _Tags()
    with _Devices(tags), tags:
        yield GPU
