"""Building a stored run's model again, from its class, its settings and its weights."""

import inspect
import logging
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.core.query import HistoryIndex
from graphrec.core.state import load_state
from graphrec.errors import GraphrecError, option
from graphrec.models.registry import MODELS, ModelName, find_model
from graphrec.ops.seeds import seeded
from graphrec.settings.base import OWN, Settings
from graphrec.settings.fields import parse, specs
from graphrec.store.contents import Contents
from graphrec.store.migrations import current_settings, current_weights
from graphrec.store.run_record import RunRecord

logger = logging.getLogger(__name__)

_CPU = torch.device("cpu")
_MOST_STORED_VALUES = 100_000_000  # (users + items) × dim


def class_of(record: RunRecord, model: ModelName | None, where: object) -> type[Model]:
    """Find the class of a run's model. The caller must give one that is not built in."""
    trained = record.model
    if model or trained in MODELS:
        name, model_class = find_model(model or trained)
        if name == trained:
            return model_class
    if trained in MODELS:
        raise GraphrecError(f"{where} is a run of {trained}. Leave {option('model')} out.")
    raise GraphrecError(
        f"{where} is a run of {trained}. A run holds no code, so give that class as "
        f"{option('model', f'file.py:{trained}')}."
    )


def stored_settings(model_class: type[Model], record: RunRecord, learned: Events) -> Settings:
    """Give the settings that a run's model was fitted with, validation's choices included."""
    settings_class = model_class.Settings
    values = current_settings(settings_class, record.settings)
    if values.get("loss") == OWN and "loss" in settings_class().unused():
        del values["loss"]
    if unknown := [name for name in values if name not in specs(settings_class)]:
        raise GraphrecError(
            f"This run has the setting {unknown[0]!r}, which {model_class.__name__} lacks."
        )
    settings = settings_class(**parse(settings_class, values, "stored"))

    chosen = record.training.chosen
    varied = next(iter(model_class.alternatives(settings, learned)), {})
    if lost := [name for name in varied if name not in chosen]:
        raise GraphrecError(f"This run's report lacks its {lost[0]}. Copy the run again.")
    return replace(settings, **{name: chosen[name] for name in varied})


def rebuilt(model_class: type[Model], contents: Contents, weights: dict[str, Tensor]) -> Model:
    """Build a run's model on the CPU, and load its weights."""
    settings = stored_settings(model_class, contents.record, contents.learned)
    try:
        inspect.signature(model_class).bind(settings, None, **contents.arguments)
    except TypeError as error:
        raise GraphrecError(
            f"{model_class.__name__} has changed since this run: {error}."
        ) from None
    learned = model_class.learned_of(contents.learned)
    with seeded(settings.seed, _CPU):
        model = model_class(settings, learned, **contents.arguments)
    try:
        load_state(model, current_weights(contents, weights))
    except (RuntimeError, AttributeError, KeyError):
        raise GraphrecError(
            f"This run's weights do not fit {model_class.__name__}. Use the class that trained "
            "it, or copy the run again."
        ) from None
    return model


def vectors_to_store(model: Model, events: Events) -> dict[str, Tensor] | None:
    """Compute the final vectors, from which `recommend` can answer without building the model."""
    width, rows = getattr(model.settings, "dim", 0), len(events.users) + len(events.items)
    if not 0 < rows * width <= _MOST_STORED_VALUES or events.label is not None:
        return None
    with suppress(GraphrecError), torch.no_grad():
        users, items = model.frozen().vectors()
        return {"users": users.detach().float().cpu(), "items": items.detach().float().cpu()}
    return None


def warn_unless_it_reopens(model: Model, contents: Contents, past: HistoryIndex) -> None:
    """Warn if a user's model keeps something outside its `state_dict`, which a run would lose."""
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
            contents.record.model,
        )
