"""`graphrec.tune`: a search with Optuna that sees validation alone."""

import json
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphrec.bench.sources import own_model_files
from graphrec.bench.space import Space, read_space
from graphrec.bench.worker import reference_to
from graphrec.core.scorer import Scorer
from graphrec.data.read.source_kinds import source_name
from graphrec.data.sources import DataSources
from graphrec.errors import GraphrecError, UsageError, installing_extra, option
from graphrec.evaluation.protocol import Protocol
from graphrec.files import require_apart, sole_writer, staged, writing
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, Progress, silent
from graphrec.runs.fitting import Hooks, context_for, fit_best
from graphrec.runs.job import Config, Procedure, TrainingJob
from graphrec.runs.loading import load_data
from graphrec.runs.plan import Plan, make_plan
from graphrec.settings.base import EmbeddingSettings, OwnLoss, Settings
from graphrec.settings.fields import Range
from graphrec.store.workspace import default_name

if TYPE_CHECKING:
    import optuna

logger = logging.getLogger(__name__)

_USUAL_TRIALS = 30
_CHECKS = 4  # in a schedule that has none of its own, for pruning


class _OutOfTime(Exception):
    pass


def tune(
    model: ModelName,
    dataset: Any = "demo",
    *,
    test: Any = None,
    valid: Any = None,
    user_features: Any = None,
    item_features: Any = None,
    config: Config = None,
    space: Config = None,
    trials: int | None = None,
    minutes: float | None = None,
    device: str = "auto",
    out: str | Path | None = None,
    progress: OnProgress = silent,
    **settings: Any,
) -> dict[str, Any]:
    """Search a model's settings on validation, and write the best as a file for `train`'s `config`.

    The first trial is the defaults. Trials are kept beside `out`, and the same call carries on.

    Args:
        model: As for `train`.
        dataset: As for `train`.
        test: Says that all of `dataset` is for training. It is never opened.
        valid: The interactions to validate on, instead of a cut from `dataset`.
        user_features: As for `train`.
        item_features: As for `train`.
        config: Settings that stay fixed, in a TOML file or a mapping.
        space: What to search instead of the model's own space, in a TOML file or a mapping. Each
            setting has a list of values, a `Range`, or a table of `low`, `high` and any `log`.
        trials: Stop once there are this many, earlier calls' included; 30 if there is no budget.
        minutes: Stop after this long, but not before the first trial has ended.
        device: As for `train`.
        out: The file to write; by default `MODEL-DATA.toml`.
        progress: Called with each `(stage, done, total, note)`.
        **settings: More settings that stay fixed, and options for your own data.

    Returns:
        The best `settings`, their validation `value`, that of the `defaults`, and the file `out`.

    Example:
        >>> found = graphrec.tune("ease", "demo", trials=2, out="best.toml")
        >>> list(found["settings"]), found["value"] >= found["defaults"]
        (['l2'], True)
    """
    started = time.monotonic()
    if not find_spec("optuna"):
        raise GraphrecError(f"Tuning needs Optuna. {installing_extra('tune')}.")
    if (trials is not None and trials < 1) or not (minutes is None or minutes > 0):
        raise UsageError("trials must be at least 1, and minutes above 0.")
    code = {f"version of {file}": mark for file, mark in own_model_files(model).items()}
    sources = DataSources.of(dataset, test, valid, user_features, item_features)
    job = TrainingJob.checked(model, sources, settings, Procedure(config=config, validate=True))
    fixed, own = job.given_settings, None
    if isinstance(loss := fixed.get("loss"), OwnLoss):
        code |= {f"version of {file}": mark for file, mark in own_model_files(loss.kind).items()}
        fixed = fixed | {"loss": reference_to(loss.kind) or loss}  # so that train can find it
    if space is not None:
        own = read_space(space, job.model_class.Settings, job.model, fixed)
    path = Path(out or f"{default_name(job.model, source_name(dataset))}.toml")
    require_apart([path], [*sources.own, config, space])
    with sole_writer(path):
        if path.is_dir() or (path.exists() and not _trials_of(path).exists()):
            raise GraphrecError(
                f"{path} exists and is not from tune. Choose another {option('out')}."
            )
        target = pick_device(str(device))
        data = load_data(job, progress)
        plan = make_plan(job, data, target, or_cpu=device == "auto")
        usual = job.model_class.search_space(plan.settings, data.train.shape).items()
        searched: Space = {k: v for k, v in usual if k not in fixed} if own is None else own
        if not searched:
            raise UsageError(f"{job.model} has no settings left to tune.")

        def settings_with(drawn: dict[str, Any]) -> Settings:
            """Make a trial's settings. In a user's own space the defaults follow, as in train."""
            if own is None:
                return replace(plan.settings, **drawn)
            return job.with_settings(drawn).settings_for(data)

        identity = {"model": job.model, **asdict(plan.settings), **plan.identity()}
        identity["space"] = own

        deadline = started + 60 * (minutes or math.inf)
        wanted = trials or (math.inf if minutes else _USUAL_TRIALS)
        with _open_study(path, identity | code) as study:
            search = _Search(study, searched, settings_with, plan, deadline, progress)
            found = search.run(wanted, fixed, path)
    return {"model": job.model, "dataset": data.name, **found, "out": str(path)}


def _trials_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.trials")


@contextmanager
def _open_study(path: Path, identity: dict[str, Any]) -> Iterator["optuna.Study"]:
    import optuna
    from sqlalchemy.exc import DatabaseError
    from sqlalchemy.pool import NullPool

    trials, verbosity = _trials_of(path), optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        # SQLAlchemy's versions disagree on how a URL spells a file name with a ? in it.
        engine = {"creator": lambda: sqlite3.connect(trials), "poolclass": NullPool}
        pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=1)
        study = optuna.create_study(
            storage=optuna.storages.RDBStorage("sqlite://", engine),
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
class _Search:
    study: "optuna.Study"
    space: Space
    settings_with: Callable[[dict[str, Any]], Settings]
    plan: Plan
    deadline: float
    progress: OnProgress

    @property
    def validation(self) -> Protocol:
        assert self.plan.validate_on
        return self.plan.validate_on.protocol

    def ended(self) -> list["optuna.trial.FrozenTrial"]:
        """List the trials that have a result, which one that was cut short lacks."""
        return [each for each in self.study.trials if each.state.name in ("COMPLETE", "PRUNED")]

    def scored(self) -> list["optuna.trial.FrozenTrial"]:
        return [each for each in self.study.trials if each.state.name == "COMPLETE"]

    def best(self) -> dict[str, Any]:
        return self.study.best_trial.user_attrs.get("settings", self.study.best_params)

    def run(self, wanted: float, fixed: dict[str, Any], path: Path) -> dict[str, Any]:
        """Try settings until the budget is spent, and keep the best so far in `path`."""
        while not self.scored() or (
            len(self.ended()) < wanted and time.monotonic() < self.deadline
        ):
            self.try_next()
            if self.scored():
                _write_config(path, fixed | self.best())
        _write_config(path, fixed | self.best())
        return {
            "metric": self.study.best_trial.user_attrs["metric"],
            "value": self.study.best_value,
            "defaults": self.scored()[0].value,
            "settings": fixed | self.best(),
            "trials": len(self.ended()),
            "pruned": len(self.ended()) - len(self.scored()),
        }

    def try_next(self) -> None:
        import optuna

        first, number = not self.scored(), len(self.ended()) + 1
        if first:
            self.study.enqueue_trial(self._defaults())
        # Seeded by the trial, so that a resumed search does not draw its first trials again.
        self.study.sampler = optuna.samplers.TPESampler(seed=number, n_startup_trials=6)
        trial = self.study.ask()
        try:
            value = self._score(trial, f"Trial {number}", first)
        except _OutOfTime:
            self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
        except (optuna.TrialPruned, GraphrecError) as cause:  # the second: it diverged, say
            if first:
                raise
            self.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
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

    def _score(self, trial: "optuna.Trial", stage: str, first: bool) -> float:
        import optuna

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
        trial.set_user_attr(
            "settings", {k: v for k, v in drawn.items() if k not in settings.unused()}
        )
        settings.check(())
        if isinstance(settings, EmbeddingSettings) and not settings.patience:
            settings = replace(settings, check_every=math.ceil(settings.epochs / _CHECKS))
        values: list[float] = []

        def check(scorer: Scorer) -> dict[str, float]:
            figures = self.validation.check(scorer)
            values.append(next(iter(figures.values())))
            trial.report(values[-1], len(values) - 1)
            if trial.should_prune():
                raise optuna.TrialPruned("It was behind the others.")
            return figures

        def watch(progress: Progress) -> None:
            if time.monotonic() > self.deadline and not first:
                raise _OutOfTime
            self.progress(progress)

        plan = self.plan
        context = replace(context_for(plan, plan.fit_on, Hooks(watch)), name=stage, validate=check)
        model, history = fit_best(plan.job.model_class, settings, plan.fit_on.events, context)
        if history.interrupted:
            raise KeyboardInterrupt
        metric, value = next(iter(self.validation.check(model.frozen()).items()))
        trial.set_user_attr("metric", metric)
        return value


def _write_config(path: Path, settings: dict[str, Any]) -> None:
    """Write settings as TOML, which spells these values as JSON does."""
    with writing(path), staged(path) as draft:
        draft.write_text("".join(f"{key} = {json.dumps(v)}\n" for key, v in settings.items()))
