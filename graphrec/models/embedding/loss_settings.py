"""Fitting a model's settings to its loss, whichever base its author derived them from.

That is needed before any data is read, so what a class does is told from the names in its code.
"""

import dis
import inspect
from collections.abc import Iterator
from dataclasses import make_dataclass
from types import CodeType
from typing import Any

from graphrec.settings.base import EmbeddingSettings, RankingSettings
from graphrec.settings.fields import redefault, specs

_OF_NEGATIVES = ("draw", "negatives", "hardest_of", "shared_by")


def fitted_settings(model: Any, base: Any) -> Any:
    """Give a subclass of `base` the settings of the built-in loss, if and only if it uses that."""
    declared = vars(model.Settings).get("_declared", model.Settings)  # it may be a parent's
    is_valid = "__dataclass_fields__" in vars(declared) and issubclass(declared, EmbeddingSettings)
    if not is_valid:  # `find_model` says what is wrong
        return declared
    if issubclass(declared, RankingSettings):
        replaces = _replaces_the_loss(model, base)
        return _without_choice_of_loss(declared, model, base) if replaces else declared
    has_its_own = declared.ranking is not EmbeddingSettings.ranking
    has_its_own |= not specs(declared).keys().isdisjoint(_OF_NEGATIVES)
    keeps_them = keeps_the_negatives(model, base) and not has_its_own
    return _with_negatives(declared, model) if keeps_them else declared


def keeps_the_negatives(model: Any, base: Any) -> bool:
    """Tell whether the built-in sampler feeds the built-in loss, with or without further terms."""
    return model.sampler is base.sampler and not _replaces_the_loss(model, base)


def _with_negatives(settings: type, model: type) -> type:
    def ranking(self: Any) -> RankingSettings:
        names = (*_OF_NEGATIVES, "batch_size")
        return RankingSettings(**{name: getattr(self, name) for name in names})

    defaults = {name: getattr(RankingSettings, name) for name in _OF_NEGATIVES}
    fields = [
        (name, type(default), redefault(RankingSettings, name, default, before=default))
        for name, default in defaults.items()
    ]
    return _derived(settings, model, fields, ranking=property(ranking))


def _without_choice_of_loss(settings: Any, model: type, base: type) -> type:
    """Make giving `loss` an error. A setting such as `temperature` counts if the model reads it."""
    read = {name for each in _own_classes(model, base) for name in _names_read_by(each)}

    def unused(self: Any) -> dict[str, str]:
        reasons = {name: why for name, why in settings.unused(self).items() if name not in read}
        return reasons | {"loss": "in a model that has a loss of its own"}

    return _derived(settings, model, [], unused=unused)


def _derived(settings: type, model: type, fields: list[Any], **members: Any) -> type:
    members["_declared"] = settings
    derived = make_dataclass(
        "Settings", fields, bases=(settings,), namespace=members, frozen=True, kw_only=True
    )
    # pickle finds a class by these.
    derived.__module__, derived.__qualname__ = model.__module__, f"{model.__qualname__}.Settings"
    return derived


def _replaces_the_loss(model: type, base: type) -> bool:
    """Follow the calls of `super().loss`, and tell whether they end before `base`."""
    for each in _own_classes(model, base):
        if "loss" in vars(each):
            read = set(_names_read_by(each))
            if "loss" not in read:
                return True
            if base.__name__ in read:  # as in `EmbeddingModel.loss(self, ...)`
                return False
    return False


def _own_classes(model: type, base: type) -> tuple[type, ...]:
    return model.__mro__[: model.__mro__.index(base)]


def _names_read_by(kind: type) -> Iterator[str]:
    def names(code: CodeType) -> Iterator[str]:
        for step in dis.get_instructions(code):
            if isinstance(step.argval, CodeType):
                yield from names(step.argval)
            elif step.opcode in dis.hasname and step.opname.startswith("LOAD"):
                yield step.argval

    for member in vars(kind).values():
        if callable(member) and inspect.isfunction(method := inspect.unwrap(member)):
            yield from names(method.__code__)
