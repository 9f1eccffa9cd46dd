"""Finding a user's class from `file.py:Class` or `package.module:Class`.

Only what the user gives in a call comes here. A name in a stored run never does.
"""

import inspect
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from graphrec.errors import UsageError, option, unknown_name
from graphrec.models.embedding.losses.base import Loss
from graphrec.models.embedding.losses.builtin import LOSSES, loss_class
from graphrec.passwords import masked
from graphrec.settings.base import OwnLoss, RankingSettings, Settings
from graphrec.settings.fields import specs

AnySettings = TypeVar("AnySettings", bound=Settings)

is_running_a_file = ContextVar("is_running_a_file", default=False)  # of a user's, for its class
_SOFTMAX_ONLY = {"in_batch", "popularity_weight"}  # they steer the sampler and the ranking


def is_reference(text: str) -> bool:
    return ":" in text


def find_class(given: Any) -> type:
    """Import the class that a reference names. A class is returned as it is."""
    if isinstance(given, str):
        if masked(given) != given:  # an import's error would quote pieces of it
            raise UsageError(f"A model or a loss is a name or file.py:Class, not the URL {given}.")
        source, _, name = given.rpartition(":")
        module = _run_file(Path(source)) if source.endswith(".py") else _import(source)
        given = getattr(module, name, None)
        if given is None:
            raise UsageError(f"{source} defines no class {name!r} at its top level.")
    if not isinstance(given, type):
        raise UsageError(
            "Give a name, or the class of a model, a layer or a head, or of a loss, "
            f"not {getattr(given, '__name__', type(given).__name__)}."
        )
    return given


def with_own_loss(kind: type[Settings], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a user gave, with any `loss` of their own imported and checked."""
    if issubclass(kind, RankingSettings) and "loss" in given:
        return {**given, "loss": _find_loss(given["loss"])}
    return dict(given)


def with_loss_again(settings: AnySettings, loss: str | type | None) -> AnySettings:
    """Make a run's settings fit to train again, with the class of its loss if that is a user's.

    Raises:
        GraphrecError: If the run needs a class, and `loss` is None.
        UsageError: If `loss` is not the loss that the run trained with.
    """
    if not isinstance(settings, RankingSettings):
        if loss is not None:
            raise UsageError(f"This run's model has no choice of loss. Leave {option('loss')} out.")
        return settings
    if loss is None:
        loss_class(settings.loss)  # which refuses a name without its class
        return settings
    found = _find_loss(loss)
    if found != settings.loss:
        raise UsageError(
            f"This run trained with the loss {settings.loss}, and an update keeps that. "
            f"For {found}, train a new run."
        )
    return replace(settings, loss=found)


def _find_loss(given: str | type) -> str:
    """Turn a reference or a class into an `OwnLoss`. A plain name stays as it is."""
    if isinstance(given, str) and not is_reference(given):
        if given.endswith(".py"):
            raise UsageError(f"Name the class too, as in {given}:MyLoss.")
        return given
    kind = find_class(given)
    name = kind.__name__
    if not issubclass(kind, Loss):
        raise UsageError(f"To be a loss, {name} must derive from graphrec.Loss.")
    if inspect.isabstract(kind):
        raise UsageError(f"{name} must define {' and '.join(sorted(kind.__abstractmethods__))}.")
    if name in LOSSES:
        raise UsageError(f"{name} is a loss of graphrec's. Give your class another name.")
    if isinstance(kind.reads, str):
        raise UsageError(f"{name}.reads must be a tuple, as in ({kind.reads!r},).")
    readable = [each for each in specs(RankingSettings) if each not in _SOFTMAX_ONLY]
    if unknown := set(kind.reads) - set(readable):
        raise unknown_name(f"setting in {name}.reads", min(unknown), readable)
    own = OwnLoss(name)
    own.kind = kind
    return own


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
    before = is_running_a_file.set(True)
    try:
        spec.loader.exec_module(module)
    finally:
        is_running_a_file.reset(before)
        sys.dont_write_bytecode = caching
    return module
