"""Building a stored run's model again, from its class, its settings and its weights."""

import inspect
import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.core.query import HistoryIndex
from graphrec.core.state import load_state
from graphrec.errors import GraphrecError, option
from graphrec.models.registry import MODELS, ModelName, find_model
from graphrec.ops.seeds import seeded
from graphrec.settings.base import Settings
from graphrec.settings.fields import parse, specs
from graphrec.settings.resolve import added_since
from graphrec.store.contents import Contents

logger = logging.getLogger(__name__)

_CPU = torch.device("cpu")
_MOST_STORED_VALUES = 100_000_000  # (users + items) × dim


def class_of(report: dict[str, Any], model: ModelName | None, where: object) -> type[Model]:
    trained = report["model"]
    if model or trained in MODELS:
        name, kind = find_model(model or trained)
        if name == trained:
            return kind
    cure = f"A run holds no code, so give that class as {option('model', f'file.py:{trained}')}."
    cure = f"Leave {option('model')} out." if trained in MODELS else cure
    raise GraphrecError(f"{where} is a run of {trained}. {cure}")


def stored_settings(kind: type[Model], report: dict[str, Any], learned: Events) -> Settings:
    """A run's settings with what validation chose. One that came after it gets its `before`."""
    stored, known = report["settings"], specs(kind.Settings)
    # A report always has these three, whether or not the model does.
    if lost := [name for name in stored if name not in (*known, "hops", "dim", "loss")]:
        raise GraphrecError(f"This run has the setting {lost[0]!r}, which {kind.__name__} lacks.")
    values = {name: stored[name] for name in known if name in stored}
    settings = kind.Settings(
        **parse(kind.Settings, values | added_since(kind.Settings, stored), "stored")
    )
    for changes in kind.alternatives(settings, learned)[:1]:
        chosen = report["training"].get("chosen", {})
        if lost := [name for name in changes if name not in chosen]:
            raise GraphrecError(f"This run's report lacks its {lost[0]}. Copy the run again.")
        settings = replace(settings, **{name: chosen[name] for name in changes})
    return settings


def rebuilt(kind: type[Model], contents: Contents, weights: dict[str, Tensor]) -> Model:
    """The model on the CPU."""
    settings = stored_settings(kind, contents.report, contents.learned)
    try:
        inspect.signature(kind).bind(settings, None, **contents.arguments)
    except TypeError as error:
        raise GraphrecError(f"{kind.__name__} has changed since this run: {error}.") from None
    with seeded(settings.seed, _CPU):
        model = kind(settings, contents.learned, **contents.arguments)
    try:
        load_state(model, weights)
    except (RuntimeError, AttributeError, KeyError):
        raise GraphrecError(
            f"This run's weights do not fit {kind.__name__}. Use the class that trained it, or "
            "copy the run again."
        ) from None
    return model


def vectors_to_store(model: Model, events: Events) -> dict[str, Tensor] | None:
    """The final vectors, from which `recommend` can answer without building the model again."""
    width, rows = getattr(model.settings, "dim", 0), len(events.users) + len(events.items)
    if not 0 < rows * width <= _MOST_STORED_VALUES or events.label is not None:
        return None
    with suppress(GraphrecError), torch.no_grad():
        users, items = model.frozen().vectors()
        return {"users": users.detach().float().cpu(), "items": items.detach().float().cpu()}
    return None


def warn_unless_it_reopens(model: Model, contents: Contents, past: HistoryIndex) -> None:
    """What a user's model keeps outside its `state_dict` is lost, and would change its answers."""
    users = past.events.graph().first_user()
    if not len(users):
        return
    again = rebuilt(type(model), contents, model.state_dict()).to(past.device)
    with torch.no_grad():
        now, later = (each.frozen().scores(past.query(users)) for each in (model, again))
    if not torch.allclose(now, later, rtol=1e-3, atol=1e-4 * now.abs().max().item()):
        logger.warning(
            "%s gives other scores once it is opened again. Keep all that it learns in parameters "
            "and buffers, and draw nothing at random outside training.",
            contents.report["model"],
        )
