"""Fit, measure and refit, in an order that keeps the test part from steering anything."""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import torch

from graphrec.core.context import FitContext, History, Validate
from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.evaluation.protocol import Measurement
from graphrec.ops.seeds import seeded
from graphrec.ops.team import current_team
from graphrec.progress import OnProgress, silent
from graphrec.runs.baselines import Baselines
from graphrec.runs.parts import Parts
from graphrec.runs.report import describe_training, intervals
from graphrec.settings.base import Settings
from graphrec.store.contents import Contents
from graphrec.store.folder import require_finite_weights

logger = logging.getLogger(__name__)


class Measured(NamedTuple):
    model: Model
    learned: Events
    history: History
    measurement: Measurement
    train_seconds: float
    parts: Parts  # those that it was measured with


@dataclass(frozen=True)
class Stages:
    """Fits one model with one set of settings, as often as a run needs."""

    kind: type[Model]
    settings: Settings
    parts: Parts
    refit: bool = True
    progress: OnProgress = silent
    checkpoints: Path | None = None
    trending: bool = True
    on_epoch: Callable[[str, dict[str, float]], None] | None = None

    def fit(
        self, name: str, rows: Events, validate: Validate | None = None, like: History | None = None
    ) -> tuple[Model, History]:
        """A new model on `rows`, with the choices that validation made in `like`, if given."""
        alternatives = self.kind.alternatives(self.settings, rows) or [{}]
        if like:
            first = alternatives[0]
            alternatives = [{key: like.chosen.get(key, value) for key, value in first.items()}]
        best: tuple[float, Model, History] | None = None
        for number, changes in enumerate(alternatives if validate else alternatives[:1]):
            stages = replace(self, settings=replace(self.settings, **changes))
            named = " ".join([name, *(f"{k}={v:g}" for k, v in changes.items() if number)])
            try:
                model, history = stages._fit_once(named, rows, validate, like)
            except KeyboardInterrupt:
                if not best:
                    raise
                history = History(interrupted=True)
            if history.interrupted and best:  # the earlier fit is whole
                return best[1], replace(best[2], interrupted=True)
            history.chosen = changes | history.chosen
            if not validate or len(alternatives) == 1 or history.interrupted:
                return model, history
            figure = next(iter(validate(model.frozen()).values()))
            best = best if best and best[0] >= figure else (figure, model, history)
        assert best
        return best[1:]

    def _fit_once(
        self, name: str, rows: Events, validate: Validate | None, like: History | None
    ) -> tuple[Model, History]:
        parts, device = self.parts, self.parts.device
        context = FitContext(
            device,
            parts.splitter,
            self.progress,
            validate,
            like,
            self.checkpoints,
            name,
            parts.repeats,
            on_epoch=self.on_epoch,
            rewind=parts.data.rewinder(rows, parts.options, parts.renumbered),
        )
        return fit_once(self.kind, self.settings, rows, context)

    def measure(self) -> Measured:
        """Fit the model that is measured, and measure it."""
        parts, data, checks = self.parts, self.parts.data, list[None]()
        started, learned = time.perf_counter(), parts.rows

        def check(scorer: Scorer) -> dict[str, float]:
            assert parts.validation
            checks.append(None)
            return parts.validation.check(scorer)

        model, history = self.fit("Training", learned, check if parts.validation else None)
        # Once it has made its choices, validation is learned too, so that the model is measured on
        # the same rows as its baselines. With a test part that stays apart, that is the refit. A
        # given validation part is never learned from, so that figures stay comparable.
        may = parts.validation and not parts.validate and data.validation is None
        wanted = self.refit or data.whole is not None or not (checks or history.watched)
        if may and wanted and (again := self._again("Retraining", data.train, history)):
            model, learned = again, data.train
        else:
            parts = parts.for_the_first_fit()
        scorer, seconds = model.frozen(), time.perf_counter() - started
        fallback = self.baselines.fallback(parts.for_baselines)
        rivals = self.baselines.scorers(parts.for_baselines, fallback, parts.device)
        past = parts.protocol.past
        past = past if past.events is learned else HistoryIndex(learned, parts.device, data.cut)
        measurement = parts.protocol.measure(scorer, past, parts.ks, rivals, self.progress)
        return Measured(model, learned, history, measurement, seconds, parts)

    def carry_out(self, heading: dict[str, Any]) -> tuple[Model, Contents]:
        model, measured, history, measurement, _, parts = self.measure()
        data, learned, known = parts.data, measured, parts.for_baselines
        whole = data.whole if self.refit else None
        if whole and (again := self._again("Refitting", whole, history)):
            model, learned, known = again, whole, whole
        if history.interrupted:
            logger.warning("Interrupted. The model is the best one so far.")

        is_first_fit, spent = learned is parts.rows, learned is data.whole
        seen, trained = learned, torch.ones(len(learned), dtype=torch.bool)
        if is_first_fit:
            seen, trained = parts.seen_by_the_first_fit()
        apart = data.train.select(~parts.kept & (measured is parts.rows and not parts.validate))
        measured_on = measured.compact(), apart.compact(), parts.held.compact()
        report = heading | measurement.figures
        report["intervals"] = intervals(measurement.per_user)
        report["protocol"] |= parts.protocol.facts | {"k": parts.ks, "before_refit": spent}
        report["protocol"]["sampler"] = history.sampler
        training = describe_training(
            history, parts.device, learned is data.rows and not is_first_fit
        )
        report["training"] = training | {"validation_split": parts.splitter.name}
        contents = Contents(
            report,
            history.curve,
            seen,
            trained,
            fallback=self.baselines.fallback(known),
            trending_half_life=self.baselines.half_life,
            held_out=None if spent else parts.held,
            negatives=None if spent else parts.protocol.negatives,
            arguments=model.arguments(),
            measured_on=measured_on if spent or (is_first_fit and parts.renumbered) else None,
            per_user=measurement.per_user,
            robots=data.robots,
            kinds=data.timeline.policy.kinds if data.timeline else frozenset(),
        )
        if data.timeline:
            contents = contents.with_log(data.timeline.ledger, data.timeline.side)
        return model, contents

    @cached_property
    def baselines(self) -> Baselines:
        return Baselines.chosen_on(self.parts, self.trending)

    def _again(self, stage: str, rows: Events, history: History) -> Model | None:
        """A model on `rows`, stopped at the epoch that validation chose; None after Ctrl-C."""
        if history.interrupted:
            return None
        try:
            model, again = self.fit(stage, rows, like=history)
            history.interrupted = again.interrupted
            if not again.interrupted:  # a model that makes cuts of its own chooses on those again
                history.chosen = history.chosen | again.chosen
        except KeyboardInterrupt:
            history.interrupted = True
            return None
        return None if history.interrupted else model


def fit_once(
    kind: type[Model],
    settings: Settings,
    rows: Events,
    context: FitContext,
    start: Model | None = None,
) -> tuple[Model, History]:
    """Make a model and fit it, from what it can take over from `start`."""
    current_team().heed_interrupt()
    pa.default_memory_pool().release_unused()  # torch cannot reuse what Arrow has freed
    kind.require_room(settings, rows.shape, context.device)
    with seeded(settings.seed, context.device), torch.enable_grad():
        model = kind(settings, rows).to(context.device)
        if start is not None:
            model.warm_start(start.to(context.device))
        history = model.fit(rows, context) or History()
        model.adjust(rows, context)
    # A model's own loop may well record tensors or NumPy's numbers.
    history.curve = json.loads(json.dumps(history.curve, default=float))
    require_finite_weights(model.state_dict())
    chosen, interrupted = context.outcome.chosen, context.outcome.interrupted
    history.chosen, history.interrupted = (
        chosen | history.chosen,
        interrupted or history.interrupted,
    )
    return model, history
