"""Finding the class that `file.py:Class` or `package.module:Class` names."""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from graphrec.errors import UsageError
from graphrec.passwords import masked


def is_reference(text: str) -> bool:
    return ":" in text


def find_class(model: Any) -> type[torch.nn.Module]:
    if isinstance(model, str):
        if masked(model) != model:  # an import's error would quote pieces of it
            raise UsageError(f"A model is a name or file.py:Class, not the URL {model}.")
        source, _, name = model.rpartition(":")
        module = _run_file(Path(source)) if source.endswith(".py") else _import(source)
        if (model := getattr(module, name, None)) is None:
            raise UsageError(f"{source} defines no class {name!r} at its top level.")
    if not (isinstance(model, type) and issubclass(model, torch.nn.Module)):
        raise UsageError(
            "A model is a name, or the class of a model, a layer or a head, "
            f"not {getattr(model, '__name__', type(model).__name__)}."
        )
    return model


def _import(name: str) -> ModuleType:
    try:
        return import_module(name)
    except (ImportError, ValueError, TypeError) as error:
        raise UsageError(f"Cannot import {name!r}: {error}.") from None


def _run_file(path: Path) -> ModuleType:
    """Run the file as it is now. Like a script, it can import the files beside it."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    spec = spec_from_file_location(f"graphrec_own_{path.stem}", path.resolve())
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)  # PyG reads a layer's module
    # Cached bytecode misses an edit that keeps the file's size and its second.
    caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = caching
    return module
