"""From a model's name, or a user's class, to the class that trains."""

import inspect
from typing import Any

import torch

from graphrec.core.model import INPUTS, Model
from graphrec.errors import UsageError, unknown_name
from graphrec.models import MODELS
from graphrec.models.embedding.own import as_model
from graphrec.models.own_code import find_class, is_reference
from graphrec.settings.base import Settings
from graphrec.settings.fields import specs

ModelName = str | type

_NAMES = {f"{__package__}.{place}": name for name, place in MODELS.items()}


def find_model(model: ModelName) -> tuple[str, type[Model]]:
    """Return the name and class of a built-in model, or of a user's model, layer or head."""
    if isinstance(model, str) and not is_reference(model):
        if model.endswith(".py"):
            raise UsageError(f"Name the class too, as in {model}:MyModel.")
        if model not in MODELS:
            raise unknown_name("model", model, MODELS)
        model = f"{__package__}.{MODELS[model]}"
    kind = find_class(model)
    name = _NAMES.get(f"{kind.__module__}:{kind.__name__}", kind.__name__)
    if kind.__name__ in MODELS:
        raise UsageError(f"{name} is a model of graphrec's. Give your class another name.")
    if not issubclass(kind, torch.nn.Module):
        raise UsageError(
            f"A model is a name, or the class of a model, a layer or a head, not {name}."
        )
    if not issubclass(kind, Model):
        return name, as_model(kind)
    if inspect.isabstract(kind):
        raise UsageError(f"{name} must define {' and '.join(sorted(kind.__abstractmethods__))}.")
    if not (issubclass(kind.Settings, Settings) and "__dataclass_fields__" in vars(kind.Settings)):
        raise UsageError(
            f"{name}.Settings must derive from graphrec.Settings or a subclass of it, under "
            "@dataclass(frozen=True, kw_only=True)."
        )
    if unknown := (kind.needs | kind.accepts) - set(INPUTS):
        raise unknown_name(f"need of {name}", min(unknown), INPUTS)
    return name, kind


def describe_model(model: ModelName) -> dict[str, Any]:
    """Make one entry of `list_models`, for a user's own model too."""
    name, kind = find_model(model)
    return {
        "name": name,
        "about": (kind.__doc__ or "Your own model").strip().splitlines()[0].rstrip("."),
        "settings": {key: spec.about for key, spec in specs(kind.Settings).items()},
    }


def list_models() -> list[dict[str, Any]]:
    """List the built-in models.

    Returns:
        For each model its `name`, a line `about` it, and its `settings` with their meanings.

    Example:
        >>> [model["name"] for model in graphrec.list_models()][:2]
        ['ngcf', 'lightgcn']
    """
    return [describe_model(name) for name in MODELS]
