"""The class that every model is: graphrec's own, and its users'."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.graph import Graph
from graphrec.core.scorer import Scorer
from graphrec.settings import base
from graphrec.settings.base import Shape
from graphrec.settings.fields import Around, Range, parse, redeclared, specs

INPUTS = ("time", "weight", "label", "features", "text", "relations", "kinds", "target")


class Model(torch.nn.Module, ABC):
    """A model owns its settings, its defaults, its search space and its way of being fitted.

    A run stores the settings, the events and the `state_dict`. So keep all that `fit` learns in
    parameters and buffers. Opening a run calls the constructor, and then loads them.

    Attributes:
        Settings: The dataclass of its settings.
        needs: What the data must have, of `time`, `weight`, `label`, `features` and `relations`.
        accepts: Those of the five that it uses if they are there. With `text` too, its features
            keep their free text, and its items include those that are only in the item table.
            With `kinds` in either, it gets events of every kind, of which `target` names some.
            If it needs `target` too, the user must name some.
        role: `baseline` for a model that is not expected to beat popularity, or `blend`.
    """

    Settings: ClassVar[type[base.Settings]] = base.Settings
    needs: ClassVar[frozenset[str]] = frozenset()
    accepts: ClassVar[frozenset[str]] = frozenset()
    role: ClassVar[str] = ""

    def __init__(self, settings: Any, events: Events) -> None:
        """Make the parameters and buffers, on the CPU, and learn nothing. The seed is set."""
        super().__init__()
        self.settings = settings

    @abstractmethod
    def fit(self, events: Events, context: FitContext) -> History | None:
        """Learn from the events that the constructor got. The model is on `context.device`."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """Freeze the present weights for ranking."""

    @classmethod
    def learned_of(cls, events: Events) -> Events:
        """Give the events as this model gets them. One that knows no kinds gets no `target`."""
        if "kinds" in cls.needs | cls.accepts:
            return events
        return events.all_kinds if events.weighs_evidence else events.targets()

    @classmethod
    def reads_all_kinds(cls, events: Events) -> bool:
        """Tell whether a query's histories have the events that are of no target kind."""
        return events.weighs_evidence or "kinds" in cls.needs | cls.accepts

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return settings that suit data of this shape. Presets and the user's settings beat them.

        Args:
            shape: The sizes of the training data.
            given: The settings that are fixed already.

        Raises:
            UsageError: If a given setting cannot work on such data.
        """
        return {}

    @classmethod
    def plain_defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return what the preset `plain` lays over `defaults`, besides switching additions off."""
        return {}

    @classmethod
    def search_space(cls, settings: Any, shape: Shape | None = None) -> dict[str, Range]:
        """Return what `tune` may try: each setting that has a `search` and an effect."""
        space = {}
        for name, spec in specs(type(settings)).items():
            value, search = getattr(settings, name), spec.search
            if isinstance(search, Around) and value:
                whole, factor = isinstance(value, int), search.factor
                low = max(1, value // factor) if whole else value / factor
                space[name] = Range(max(low, spec.least), min(value * factor, spec.most), log=True)
            elif isinstance(search, Range):
                space[name] = Range(type(value)(search.low), type(value)(search.high), search.log)
        return {name: span for name, span in space.items() if name not in settings.unused()}

    @classmethod
    def alternatives(cls, settings: Any, events: Events) -> list[dict[str, Any]]:
        """Return changes of settings that each need a fit of their own. By default there are none.

        Validation keeps the best fit, and the report has its changes as `chosen`. Without a
        validation part the first is taken.
        """
        return []

    def adjust(self, events: Events, context: FitContext) -> None:
        """After `fit`, add whatever builds on the fitted model. By default nothing does."""

    def training_graph(self, events: Events) -> Graph:
        """Return the graph of its events as the model weighs it, for `Run.graph`."""
        return events.graph(events.weight if "weight" in self.needs | self.accepts else None)

    def warm_start(self, old: Self) -> None:
        """Before `fit`, take over what `old` learned from the first of these events.

        The ids of `old` have the same numbers here. By default nothing is taken.
        """

    def arguments(self) -> dict[str, Any]:
        """Return JSON values that the constructor gets as keywords when a saved run is opened.

        By default they are the constructor's own defaults, so that editing one changes no run.
        """
        extra = list(inspect.signature(type(self)).parameters.values())[2:]
        return {p.name: p.default for p in extra if isinstance(p.default, int | float | str)}

    @classmethod
    def preset_name(cls, name: str, settings: Any) -> str:
        """Return the name under which presets are looked up. By default it is the model's own."""
        return name

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        """Refuse, before anything is built, a fit that cannot have enough memory."""

    @classmethod
    def shape_in_memory(cls, events: Events) -> Shape:
        """Return the shape for `require_room`. By default it is that of the events."""
        return events.shape

    def frozen(self) -> Scorer:
        """Return the scorer as graphrec asks for it: in evaluation mode, without gradients."""
        with torch.no_grad():
            return self.eval().scorer()


def fitted_defaults(kind: type[Model], shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
    """Choose the settings that the user has not given, for data with no preset.

    Each takes the first of these that has a value:

    1. A default that the model's `Settings` declare again.
    2. What the model's `defaults` returns for data of this shape.
    3. For the half-life and the trend under a cut in time, validation's choice.
    """
    by_validation: dict[str, Any] = {}
    if shape.timed and not shape.labelled and issubclass(kind.Settings, base.TimeSettings):
        by_validation = {"half_life": base.CHOOSE, "trend": base.CHOOSE}
    declared = {name: getattr(kind.Settings, name) for name in redeclared(kind.Settings)}
    fitted = kind.defaults(shape, {**declared, **given})
    return parse(kind.Settings, by_validation | fitted, kind.__name__) | declared
