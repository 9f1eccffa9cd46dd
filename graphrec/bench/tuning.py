"""`graphrec.tune`: a search with Optuna that sees validation alone."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from graphrec.bench import fingerprints
from graphrec.bench.handover import reference_to
from graphrec.data.read.source_kinds import source_name
from graphrec.data.sources import DataSources
from graphrec.errors import GraphrecError, UsageError, installing_extra, option
from graphrec.files import require_apart, sole_writer
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent
from graphrec.runs.job import Config, TrainingJob, load_data
from graphrec.runs.plan import Plan, make_plan
from graphrec.settings.base import OwnLoss, Settings
from graphrec.settings.fields import Range, parse
from graphrec.settings.resolve import read_config
from graphrec.store.workspace import default_name

_USUAL_TRIALS = 30


def tune(
    model: ModelName,
    dataset: Any = "demo",
    *,
    test: Any = None,
    valid: Any = None,
    user_features: Any = None,
    item_features: Any = None,
    preset: str = "fast",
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
        preset: As for `train`; give it there too. Under `plain`, only `lr` and `l2` are searched.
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
    require_optuna()
    from graphrec.bench.search import Search, open_study

    if (trials is not None and trials < 1) or not (minutes is None or minutes > 0):
        raise UsageError("trials must be at least 1, and minutes above 0.")
    known_packages = fingerprints.packages()
    code = fingerprints.file_of(model)
    sources = DataSources.of(dataset, test, valid, user_features, item_features)
    job = TrainingJob.checked(model, sources, settings, config, preset=preset, validate=True)
    fixed = job.given_settings
    if isinstance(loss := fixed.get("loss"), OwnLoss):
        code |= fingerprints.file_of(loss.kind)
        fixed = fixed | {"loss": reference_to(loss.kind) or loss}  # so that train can find it
    if code:  # an edit to the user's code, or to what it imports, makes another search
        code |= fingerprints.imported_besides(known_packages)
    own = None if space is None else _read_space(space, job, fixed)

    path = Path(out or f"{default_name(job.model, source_name(dataset))}.toml")
    trials_file = path.parent / f"{path.name}.trials"
    require_apart([path], [*sources.own, config, space])
    with sole_writer(path):
        if path.is_dir() or (path.exists() and not trials_file.exists()):
            raise GraphrecError(
                f"{path} exists and is not from tune. Choose another {option('out')}."
            )
        target = pick_device(str(device))
        data = load_data(job, progress)
        plan = make_plan(job, data, target, or_cpu=device == "auto")
        searched: dict[str, Any] = (
            job.search_space(plan.settings, data.train.shape) if own is None else own
        )
        if not searched:
            raise UsageError(f"{job.model} has no settings left to tune.")

        def settings_with(drawn: dict[str, Any]) -> Settings:
            """Make a trial's settings. In a user's own space the defaults follow, as in train."""
            if own is None:
                return replace(plan.settings, **drawn)
            return job.with_settings(drawn).settings_for(data)

        versions = {f"version of {file}": mark for file, mark in code.items()}
        deadline = started + 60 * (minutes or math.inf)
        wanted = trials or (math.inf if minutes else _USUAL_TRIALS)
        with open_study(trials_file, {**plan.identity, "space": own, **versions}) as study:
            search = Search(study, searched, settings_with, plan, deadline, progress)
            found = search.run(wanted, fixed, path)
    return {"model": job.model, "dataset": data.name, **found, "out": str(path)}


def require_optuna() -> None:
    if not find_spec("optuna"):
        raise GraphrecError(f"Tuning needs Optuna. {installing_extra('tune')}.")


def tune_row(
    job: TrainingJob, trials: int, plan: Plan, folder: Path, progress: OnProgress
) -> dict[str, Any]:
    """Search for one row of a benchmark. The settings are made just as its test will make them."""
    from graphrec.bench.search import Search, open_study

    def settings_with(drawn: dict[str, Any]) -> Settings:
        return job.with_settings(drawn).settings_for(plan.data)

    space: dict[str, Any] = job.search_space(plan.settings, plan.data.train.shape)
    with open_study(folder / "trials.sqlite", {}) as study:
        search = Search(study, space, settings_with, plan, math.inf, progress)
        return search.run(trials, {}, folder / "best.toml")


def _read_space(
    source: str | Path | Mapping[str, Any], job: TrainingJob, fixed: Collection[str]
) -> dict[str, Any]:
    """Check the user's space against a model's settings, and type its values."""

    def typed(key: str, value: Any) -> Any:
        (parsed,) = parse(job.model_class.Settings, {key: value}, job.model).values()
        return parsed

    space: dict[str, Any] = {}
    for key, values in (source if isinstance(source, Mapping) else read_config(source)).items():
        if (name := key.replace("-", "_")) in fixed:
            raise UsageError(f"{name} is both fixed and in {option('space')}. Give it once.")
        if isinstance(values, Mapping) and {"low", "high"} <= values.keys() <= {*Range._fields}:
            values = Range(**values)
        if isinstance(values, Range):
            span = Range(typed(key, values.low), typed(key, values.high), values.log)
            space[name] = _checked_range(name, span)
        elif isinstance(values, list) and values:
            space[name] = list(dict.fromkeys(typed(key, value) for value in values))
        else:
            raise UsageError(
                f"In {option('space')}, give {name} a list of values, such as [1, 2, 3], or a "
                "range, such as { low = 0.001, high = 0.1, log = true }."
            )
    return space


def _checked_range(name: str, span: Range) -> Range:
    if type(span.low) not in (int, float):
        raise UsageError(f"{name} is no number, so give it a list of values and no range.")
    if not (span.low < span.high and isinstance(span.log, bool)) or (span.log and span.low <= 0):
        raise UsageError(
            f"The range of {name} needs low below high, log true or false, and with log a low "
            "above 0."
        )
    return span
