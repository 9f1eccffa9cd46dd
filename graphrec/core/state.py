"""A module's `state_dict` in the form that safetensors can store, and the way back."""

import math
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor


def stored_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Make the tensors dense, contiguous and separate in memory. A sparse one becomes three."""
    stored, places = {}, set()
    for name, tensor in state.items():
        if tensor.layout == torch.strided:
            place = tensor.untyped_storage().data_ptr()
            stored[name] = (tensor.clone() if place in places else tensor).contiguous()
            places.add(place)
        else:
            coo, layout = tensor.to_sparse_coo().coalesce(), str(tensor.layout).split(".")[1]
            stored[f"{name}:{layout}"] = torch.tensor(coo.shape)
            stored[f"{name}:indices"] = coo.indices().contiguous()
            stored[f"{name}:values"] = coo.values().clone()
    return stored


def write_state(stored: dict[str, Tensor], path: Path, notes: dict[str, str] | None = None) -> None:
    """Write tensors without a copy of them in memory. Raise `OSError` if that fails."""
    path.touch()
    usual = path.stat().st_mode
    try:
        save_file(stored, path, notes)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(usual)  # safetensors may leave it to its owner alone


def not_finite(state: dict[str, Tensor]) -> list[str]:
    """Name the tensors that hold a NaN or an infinity."""
    values = {
        name: tensor if tensor.layout == torch.strided else tensor.to_sparse_coo()._values()
        for name, tensor in state.items()
        if isinstance(tensor, Tensor) and tensor.is_floating_point()
    }
    # The extremes tell, and need no second tensor of the same size.
    return [k for k, v in values.items() if v.numel() and not all(map(math.isfinite, v.aminmax()))]


def restored_state(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    state = {}
    for key, tensor in stored.items():
        name, _, layout = key.partition(":")
        if layout.startswith("sparse"):
            parts = stored[f"{name}:indices"], stored[f"{name}:values"], tensor.tolist()
            coo = torch.sparse_coo_tensor(*parts, check_invariants=True).coalesce()
            state[name] = coo.to_sparse(layout=getattr(torch, layout))
        elif not layout:
            state[name] = tensor
    return state


def load_state(module: torch.nn.Module, state: dict[str, Tensor]) -> None:
    """Load a `state_dict`. Buffers take their stored shapes, which fitting may have decided."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for key in state.keys() - parameters.keys():
        path, _, name = key.rpartition(".")
        module.get_submodule(path).register_buffer(name, state[key].clone())
    module.load_state_dict(state)
