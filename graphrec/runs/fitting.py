"""The stages of a training, in their order: `fit`, `evaluate` and `refit`."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any

import pyarrow as pa
import torch

from graphrec.core.context import FitContext, History, Validate
from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.evaluation.protocol import Measurement
from graphrec.models.embedding.model import EmbeddingModel
from graphrec.models.solved.graph_filter import GFCF
from graphrec.ops.seeds import seeded
from graphrec.ops.team import current_team
from graphrec.progress import OnProgress
from graphrec.runs.baselines import Baselines
from graphrec.runs.plan import FitRows, Holdout, Plan
from graphrec.settings.base import Settings
from graphrec.store.folder import require_finite_weights

Start = Callable[[Any], None]  # takes a model that is yet to be fitted


class Stage(StrEnum):
    """The fits of a training, by the names that its progress and its checkpoints have."""

    FIT = "Training"
    RETRAIN = "Retraining"
    REFIT = "Refitting"


@dataclass(frozen=True)
class Fitted:
    """A model, the `rows` that it learned in its `stage`, and the history of the first fit."""

    model: Model
    stage: Stage
    rows: Events
    history: History


@dataclass(frozen=True)
class Evaluation:
    """A model's figures, and what they were measured on."""

    tested: Fitted
    test: Holdout
    measurement: Measurement
    baselines: Baselines
    counted: Events  # the rows that the baselines had counted
    freezing_seconds: float  # that the model took to become a scorer, as for its final hops


def fit(plan: Plan, context: FitContext) -> Fitted:
    """Fit the model that is to be tested.

    Once validation has made its choices, its rows are learned too. The model is then tested on
    the same knowledge as its baselines.
    """
    was_validated = False

    def validate(scorer: Scorer) -> dict[str, float]:
        nonlocal was_validated
        assert plan.validate_on
        was_validated = True
        return plan.validate_on.protocol.check(scorer)

    rows = plan.fit_on.events
    validating = replace(context, validate=validate) if plan.validate_on else context
    model, history = fit_best(
        plan.job.model_class, plan.settings, rows, validating, stand_in=plan.job.rewinds
    )
    first = Fitted(model, Stage.FIT, rows, history)

    # Where the test part is never learned, retraining is the last fit, so `refit=False` skips it.
    may_skip = plan.data.whole is None and not plan.job.refit
    used_validation = was_validated or bool(history.watched)  # the second: before it was resumed
    if plan.retrain_on is None or (may_skip and used_validation):
        return first
    return _fit_again(first, Stage.RETRAIN, plan.retrain_on, plan, context)


def evaluate(tested: Fitted, plan: Plan, progress: OnProgress) -> Evaluation:
    """Measure a model and the baselines. Nothing that is chosen afterwards may use the figures."""
    test = plan.test_on if tested.stage is Stage.RETRAIN else plan.test_of_first_fit()
    started = time.perf_counter()
    scorer = tested.model.frozen()
    freezing_seconds = time.perf_counter() - started

    # Validation rows that the model has not learned are masked in its lists, but are no history.
    # Under `next`, they are among the events before each case.
    history = test.protocol.past
    if len(tested.rows) < len(test.known):
        history = HistoryIndex(tested.rows, plan.device, plan.data.cut).seeing(history.all_kinds)

    baselines = Baselines.tuned_for(plan)
    # A live model counts the validation events as they come, so its baselines must know them too.
    is_apart = plan.data.validation_apart and not test.protocol.facts.get("live")
    counted = plan.fit_on.events if is_apart else test.known
    rivals = baselines.scorers(counted, baselines.fallback(counted), plan.device)
    measurement = test.protocol.measure(scorer, history, plan.ks, rivals, progress)
    return Evaluation(tested, test, measurement, baselines, counted, freezing_seconds)


def refit(tested: Fitted, plan: Plan, context: FitContext) -> Fitted:
    """Fit the model that is to be saved, which also learns the test part if the plan says so."""
    if plan.refit_on is None:
        return tested
    return _fit_again(tested, Stage.REFIT, plan.refit_on, plan, context)


def _fit_again(
    earlier: Fitted, stage: Stage, rows: FitRows, plan: Plan, context: FitContext
) -> Fitted:
    """Fit a new model with the earlier one's epochs and choices. Ctrl-C keeps the earlier one."""
    if earlier.history.interrupted:
        return earlier
    context = replace(context, name=stage.value, replay=earlier.history, rewind=rows.rewind)
    start = _carrying_on(earlier, rows.events, plan) if plan.job.rewinds else None
    try:
        model, history = fit_best(plan.job.model_class, plan.settings, rows.events, context, start)
    except KeyboardInterrupt:
        history = History(interrupted=True)
    if history.interrupted:
        return replace(earlier, history=replace(earlier.history, interrupted=True))

    # A model that makes cuts of its own, as `auto` does, has chosen again on those.
    chosen = earlier.history.chosen | history.chosen
    return Fitted(model, stage, rows.events, replace(earlier.history, chosen=chosen))


def _carrying_on(earlier: Fitted, rows: Events, plan: Plan) -> Start | None:
    """Let a table of vectors go on to a log's later rows from where it stands, as in an update."""
    old = earlier.model
    if plan.splitter.name != "time" or not (isinstance(old, EmbeddingModel) and old.is_one_table):
        return None
    # At each cut in time, the ids have numbers of their own.
    users, items = (
        ours.translate(torch.arange(len(theirs)), theirs)
        for ours, theirs in ((rows.users, earlier.rows.users), (rows.items, earlier.rows.items))
    )
    return lambda model: model.carry_on_from(old, users, items)


def fit_best(
    model_class: type[Model],
    settings: Settings,
    rows: Events,
    context: FitContext,
    start: Start | None = None,
    stand_in: bool = True,
) -> tuple[Model, History]:
    """Fit each of a model's `alternatives` and keep the best, or let any `stand_in` pick one."""
    alternatives = model_class.alternatives(settings, rows) or [{}]
    if context.replay:
        chosen = context.replay.chosen
        alternatives = [{name: chosen.get(name, value) for name, value in alternatives[0].items()}]
    elif stand_in and context.validate and _has_stand_in(model_class, alternatives, context):
        alternatives = [
            max(alternatives, key=partial(_figure_of_stand_in, settings, rows, context))
        ]

    def fit_with(changes: dict[str, Any], name: str) -> tuple[Model, History]:
        own_context = replace(context, name=name, outcome=History())
        own_settings = replace(settings, **changes)
        model, history = fit_once(model_class, own_settings, rows, own_context, start)
        return model, replace(history, chosen=changes | history.chosen)

    model, history = fit_with(alternatives[0], context.name)
    if context.validate is None or len(alternatives) == 1 or history.interrupted:
        return model, history

    best_figure = _watched_figure(model, context.validate)
    for changes in alternatives[1:]:
        label = " ".join(f"{name}={value:g}" for name, value in changes.items())
        try:
            rival, rival_history = fit_with(changes, f"{context.name} {label}")
        except KeyboardInterrupt:
            rival_history = History(interrupted=True)
        if rival_history.interrupted:  # the best fit so far is whole
            return model, replace(history, interrupted=True)
        figure = _watched_figure(rival, context.validate)
        if figure > best_figure:
            model, history, best_figure = rival, rival_history, figure
    return model, history


def _has_stand_in(
    model_class: type[Model], alternatives: list[dict[str, Any]], context: FitContext
) -> bool:
    """Tell whether a walk on the graph can choose for a model, which is then trained only once."""
    learns_kinds = "kinds" in model_class.needs | model_class.accepts
    only_fades = len(alternatives) > 1 and all(
        each.keys() == {"half_life"} for each in alternatives
    )
    return (
        issubclass(model_class, EmbeddingModel)
        and only_fades
        and not (learns_kinds or context.next)
    )


def _figure_of_stand_in(
    settings: Any, rows: Events, context: FitContext, changes: dict[str, Any]
) -> float:
    """Validate two steps on the faded graph, with the usual trend if the model may have one."""
    assert context.validate
    walk = GFCF.Settings(rank=0, trend=settings.trend, **changes)
    rows = replace(rows, items=replace(rows.items, features=None))
    model, _ = fit_once(GFCF, walk, rows, FitContext(context.device, context.splitter))
    return _watched_figure(model, context.validate)


def _watched_figure(model: Model, validate: Validate) -> float:
    return next(iter(validate(model.frozen()).values()))


def fit_once(
    model_class: type[Model],
    settings: Settings,
    rows: Events,
    context: FitContext,
    start: Start | None = None,
) -> tuple[Model, History]:
    """Make a model and fit it. `start` may first give it earlier weights."""
    current_team().heed_interrupt()
    pa.default_memory_pool().release_unused()  # torch cannot reuse what Arrow has freed
    rows = model_class.learned_of(rows)
    if rewind := context.rewind:
        context = replace(context, rewind=lambda cut: model_class.learned_of(rewind(cut)))
    model_class.require_room(settings, model_class.shape_in_memory(rows), context.device)
    with seeded(settings.seed, context.device), torch.enable_grad():
        model = model_class(settings, rows).to(context.device)
        if start is not None:
            start(model)
        history = model.fit(rows, context) or History()
        model.adjust(rows, context)
    require_finite_weights(model.state_dict())
    return model, replace(
        history,
        # A model's own loop may well record tensors or NumPy's numbers.
        curve=json.loads(json.dumps(history.curve, default=float)),
        chosen=context.outcome.chosen | history.chosen,
        interrupted=context.outcome.interrupted or history.interrupted,
    )
