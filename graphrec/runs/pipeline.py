"""`graphrec.train`: from a model's name and data to a measured run."""

import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from graphrec.data.dataset import load_dataset
from graphrec.data.inspection import warn_if_thin
from graphrec.errors import UsageError
from graphrec.evaluation.protocol import cutoffs
from graphrec.models.table import find_model
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent
from graphrec.runs import report as reports
from graphrec.runs import workspace
from graphrec.runs.folder import is_run, require_free
from graphrec.runs.plan import Plan
from graphrec.runs.run import Run, load
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse
from graphrec.settings.fitted import Shape
from graphrec.settings.resolve import find_preset, read_config, resolve
from graphrec.training.fitting import Fitter, require_memory
from graphrec.training.trainer import DivergedError

logger = logging.getLogger(__name__)


def train(
    model: str,
    dataset: Any = "demo",
    *,
    test: Any = None,
    preset: str = "fast",
    config: str | Path | Mapping[str, Any] | None = None,
    k: int | Iterable[int] = 20,
    validate: bool = False,
    refit: bool = True,
    device: str = "auto",
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: OnProgress = silent,
    **settings: Any,
) -> Run:
    """Train a model, measure it on held-out interactions, and return the run.

    Args:
        model: A name from `list_models`.
        dataset: A data set's name, a path, a DataFrame, a SciPy matrix or a `HeteroData`.
        test: Test interactions in any of those forms but a name, instead of a split.
        preset: `fast`, or `paper` for the paper's own recipe.
        config: Settings in a TOML file or a mapping. They override the preset.
        k: The cut-offs of the metrics.
        validate: Report on a validation part of the training data, and never open the test part.
        refit: Train again on every row that the final model may know.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        out: A folder to save the run in. Checkpoints are kept beside it while training.
        overwrite: Replace a run in `out`.
        resume: Carry on from the checkpoints of `out`.
        progress: Called with each `(stage, done, total, note)`.
        **settings: The model's settings, such as `hops=2`, which override `config`, and the
            options for your own data, such as `user_col="customer"`.
    """
    started = time.perf_counter()
    spec, ks, target = find_model(model), cutoffs(k), pick_device(str(device))
    about_data = {f.name: settings.pop(f.name) for f in fields(DataOptions) if f.name in settings}
    given_options = parse(DataOptions, about_data, "data")
    options = DataOptions(**given_options)
    configured = config if isinstance(config, Mapping) else read_config(config) if config else {}
    given = parse(spec.settings, {**configured, **settings}, model)
    name = dataset if isinstance(dataset, str) else None
    preset_values = find_preset(preset, name, model, spec.settings(**given))
    folder = None if out is None else Path(out)
    if folder is not None:
        require_free(folder, overwrite or resume)
    elif resume:
        raise UsageError("resume needs out, the folder of the run to carry on.")

    data = load_dataset(dataset, options, test, open_test=not validate, progress=progress)
    if data.entry is None:
        warn_if_thin(data.rows)
    shape = Shape(len(data.train.users), len(data.train.items), len(data.train))
    chosen = resolve(spec.settings, preset_values, given, shape)
    require_memory(chosen, data.rows, target)
    heading = {
        "model": model,
        "preset": preset if preset_values else None,
        "settings": reports.describe_settings(chosen),
        "dataset": reports.describe_dataset(data),
        "data_options": given_options,
        "protocol": reports.describe_protocol(data, chosen, options.split_seed, validate),
        "published": reports.published_figures(data, model, validate),
    }
    plan = Plan(data, chosen, ks, options.split_seed, validate, refit)

    heading["identity"] = {"model": model, **asdict(chosen), **plan.identity()}

    checkpoints = None
    if folder is not None:
        if resume and is_run(folder) and not overwrite:
            earlier = load(folder, device=str(target))
            workspace.require_same(earlier.report.get("identity", {}), heading["identity"], folder)
            if not earlier.report["training"]["interrupted"]:
                workspace.discard_checkpoints(folder)
                return earlier
        checkpoints = workspace.open_checkpoints(folder, heading["identity"], resume)

    try:
        fitted, contents = plan.carry_out(
            Fitter(spec, chosen, target, checkpoints, progress), heading
        )
    except DivergedError:
        if folder is not None:
            workspace.discard_checkpoints(folder)
        raise
    contents.report["seconds"] = time.perf_counter() - started
    reports.warn_unless_learned(contents.report)
    run = Run(fitted, contents)
    if folder is not None:
        run.save(folder, overwrite=overwrite or resume)
        if not run.report["training"]["interrupted"]:
            workspace.discard_checkpoints(folder)
    return run
