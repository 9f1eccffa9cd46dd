"""The trials of `tune`, which Optuna draws, prunes and keeps. It needs the `tune` extra."""

import itertools
import json
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import RDBStorage
from optuna.trial import TrialState
from sqlalchemy.exc import DatabaseError
from sqlalchemy.pool import NullPool

from graphrec.core.scorer import Scorer
from graphrec.errors import GraphrecError, option
from graphrec.files import staged, writing
from graphrec.progress import OnProgress, Progress
from graphrec.runs.fitting import fit_best
from graphrec.runs.plan import Plan
from graphrec.settings.base import EmbeddingSettings, Settings
from graphrec.settings.fields import Range

logger = logging.getLogger(__name__)

_CHECKS = 4  # in a schedule that has none of its own, for pruning


class _OutOfTime(Exception):
    pass


@contextmanager
def open_study(trials: Path, identity: dict[str, Any]) -> Iterator[optuna.Study]:
    """Open or create the file of `trials`. One that belongs to another search is refused."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        # SQLAlchemy's versions disagree on how a URL spells a file name with a ? in it.
        engine = {"creator": lambda: sqlite3.connect(trials), "poolclass": NullPool}
        pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=1)
        study = optuna.create_study(
            storage=RDBStorage("sqlite://", engine),
            pruner=pruner,
            study_name="tune",
            direction="maximize",
            load_if_exists=True,
        )
        identity = json.loads(json.dumps(identity))
        earlier = study.user_attrs.get("identity", identity)
        if changed := [key for key in identity if earlier.get(key, identity[key]) != identity[key]]:
            raise GraphrecError(
                f"{trials} is a search with another {changed[0]}. Choose another {option('out')}."
            )
        study.set_user_attr("identity", earlier | identity)
        yield study
    except (DatabaseError, optuna.exceptions.StorageInternalError) as error:
        cause = getattr(error.__cause__, "orig", None) or error.__cause__ or error
        raise GraphrecError(
            f"Cannot keep the trials in {trials}: {cause}. Check the free space, or choose another "
            f"{option('out')}."
        ) from None
    finally:
        optuna.logging.set_verbosity(verbosity)


@dataclass
class Search:
    """A search on a plan's validation part, whose first trial has the plan's own settings."""

    study: optuna.Study
    space: dict[str, Range | list[Any]]
    settings_with: Callable[[dict[str, Any]], Settings]  # from the values that a trial drew
    plan: Plan
    deadline: float
    progress: OnProgress

    def run(self, wanted: float, fixed: dict[str, Any], path: Path) -> dict[str, Any]:
        """Try settings until the budget is spent, and keep the best so far in `path`."""
        if not self._scored():
            self._try_next()
        while True:
            best = self.study.best_trial
            settings = fixed | best.user_attrs.get("settings", best.params)
            _write_config(path, settings)
            if self._ended() >= wanted or time.monotonic() >= self.deadline:
                break
            self._try_next()
        return {
            "metric": best.user_attrs["metric"],
            "value": best.value,
            "defaults": self._scored()[0].value,
            "settings": settings,
            "trials": self._ended(),
            "pruned": self._ended() - len(self._scored()),
        }

    def _scored(self) -> list[optuna.trial.FrozenTrial]:
        return self.study.get_trials(states=[TrialState.COMPLETE])

    def _ended(self) -> int:
        """Count the trials that were scored or pruned. One that was cut short does not count."""
        return len(self.study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]))

    def _try_next(self) -> None:
        first, number = not self._scored(), self._ended() + 1
        if first:
            self.study.enqueue_trial(self._defaults())
        # Seeded by the trial, so that a resumed search does not draw its first trials again.
        self.study.sampler = optuna.samplers.TPESampler(seed=number, n_startup_trials=6)
        trial = self.study.ask()
        try:
            value = self._score(trial, f"Trial {number}", first)
        except _OutOfTime:
            self.study.tell(trial, state=TrialState.FAIL)
        except (optuna.TrialPruned, GraphrecError) as cause:  # the second: it diverged, say
            if first:
                raise
            self.study.tell(trial, state=TrialState.PRUNED)
            logger.info("Trial %d was stopped early. %s", number, cause)
        else:
            self.study.tell(trial, value)
            logger.info("Trial %d: %.4f; the best has %.4f.", number, value, self.study.best_value)

    def _defaults(self) -> dict[str, Any]:
        """Give those of the defaults that lie in the space, as Optuna's parameters."""
        found = {}
        for name, span in self.space.items():
            value = getattr(self.plan.settings, name)
            if isinstance(span, Range) and span.low <= value <= span.high:
                found[name] = value
            elif not isinstance(span, Range) and value in span:
                found[name] = span.index(value)
        return found

    def _score(self, trial: optuna.Trial, stage: str, first: bool) -> float:
        drawn = {name: getattr(self.plan.settings, name) for name in self.space}
        for name, span in self.space.items():
            if first and name not in self._defaults():
                continue  # the defaults are tried as they are
            if isinstance(span, Range):
                suggest = trial.suggest_int if isinstance(span.low, int) else trial.suggest_float
                drawn[name] = suggest(name, span.low, span.high, log=span.log)
            else:  # by its place, since Optuna stores no tuples
                drawn[name] = span[trial.suggest_categorical(name, range(len(span)))]
        settings = self.plan.settings if first else self.settings_with(drawn)
        used = {name: value for name, value in drawn.items() if name not in settings.unused()}
        trial.set_user_attr("settings", used)
        settings.check(())
        if isinstance(settings, EmbeddingSettings) and not settings.patience:
            settings = replace(settings, check_every=math.ceil(settings.epochs / _CHECKS))
        validation, steps = self.plan.test_on.protocol, itertools.count()

        def check(scorer: Scorer) -> dict[str, float]:
            figures = validation.check(scorer)
            trial.report(next(iter(figures.values())), next(steps))
            if trial.should_prune():
                raise optuna.TrialPruned("It was behind the others.")
            return figures

        def watch(progress: Progress) -> None:
            if time.monotonic() > self.deadline and not first:
                raise _OutOfTime
            self.progress(progress)

        plan = self.plan
        context = replace(plan.context(watch), name=stage, validate=check)
        model, history = fit_best(plan.job.model_class, settings, plan.fit_on.events, context)
        if history.interrupted:
            raise KeyboardInterrupt
        metric, value = next(iter(validation.check(model.frozen()).items()))
        trial.set_user_attr("metric", metric)
        return value


def _write_config(path: Path, settings: dict[str, Any]) -> None:
    """Write settings as TOML, which spells these values as JSON does."""
    with writing(path), staged(path) as draft:
        draft.write_text("".join(f"{key} = {json.dumps(v)}\n" for key, v in settings.items()))
