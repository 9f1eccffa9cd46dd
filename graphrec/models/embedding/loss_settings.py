"""Fitting a model's settings to its loss, whichever base its author derived them from."""

import inspect
from dataclasses import make_dataclass
from types import CodeType
from typing import Any

from graphrec.settings.base import EmbeddingSettings, RankingSettings
from graphrec.settings.fields import redefault, specs

OF_NEGATIVES = ("draw", "negatives", "hardest_of", "shared_by")


def with_negatives(settings: type[EmbeddingSettings]) -> type[EmbeddingSettings]:
    """Add the settings of the built-in sampler, unless the class has its own way with negatives."""
    if settings.ranking is not EmbeddingSettings.ranking or specs(settings).keys() & {
        *OF_NEGATIVES
    }:
        return settings

    def ranking(self: Any) -> RankingSettings:
        return RankingSettings(
            **{name: getattr(self, name) for name in (*OF_NEGATIVES, "batch_size")}
        )

    defaults = {name: getattr(RankingSettings, name) for name in OF_NEGATIVES}
    fields = [
        (name, type(default), redefault(RankingSettings, name, default, before=default))
        for name, default in defaults.items()
    ]
    return _derived(settings, fields, ranking=property(ranking))


def without_choice_of_loss(settings: type[RankingSettings]) -> type[RankingSettings]:
    """Mark the setting `loss` as unused, so that giving it is an error."""

    def unused(self: Any) -> dict[str, str]:
        return settings.unused(self) | {"loss": "in a model that has a loss of its own"}

    return _derived(settings, [], unused=unused)


def _derived(settings: type, fields: list[Any], **members: Any) -> Any:
    namespace = members | {"__module__": settings.__module__}
    return make_dataclass(
        settings.__name__, fields, bases=(settings,), namespace=namespace, frozen=True, kw_only=True
    )


def replaces_the_loss(model: type, base: type) -> bool:
    """Tell whether a class between `model` and `base` has a `loss` that calls no inherited one.

    The answer is needed before any data is read, so it goes by the names in the class's code.
    """
    classes = model.__mro__[: model.__mro__.index(base)]
    return any("loss" in vars(each) and not _names_loss(each) for each in classes)


def _names_loss(kind: type) -> bool:
    def names(code: CodeType) -> bool:
        inner = (each for each in code.co_consts if isinstance(each, CodeType))
        return "loss" in code.co_names or any(map(names, inner))

    methods = (inspect.unwrap(each) for each in vars(kind).values() if callable(each))
    return any(names(each.__code__) for each in methods if inspect.isfunction(each))
