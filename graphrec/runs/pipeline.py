"""`graphrec.train`: from a model's name and data to a measured run."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphrec.errors import GraphrecError, UsageError
from graphrec.evaluation.protocol import cutoffs
from graphrec.models.table import MODELS, ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent
from graphrec.runs import report as reports
from graphrec.runs import workspace
from graphrec.runs.folder import is_run, require_free
from graphrec.runs.plan import Plan
from graphrec.runs.request import Config, Request
from graphrec.runs.run import Run, load

logger = logging.getLogger(__name__)


def train(
    model: ModelName,
    dataset: Any = "demo",
    *,
    test: Any = None,
    user_features: Any = None,
    item_features: Any = None,
    preset: str = "fast",
    config: Config = None,
    k: int | Iterable[int] | None = None,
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
        model: A name from `list_models`, or your own layer or head: a class, or `file.py:Class`.
        dataset: A data set's name, a path, a DataFrame, a SciPy matrix or a `HeteroData`.
        test: Test interactions in any of those forms but a name, instead of a split.
        user_features: For a click model, a path or a DataFrame with a row for each user.
        item_features: The same for items.
        preset: `fast`, or `paper` for the paper's own recipe.
        config: Settings in a TOML file or a mapping. They override the preset.
        k: The cut-offs of the metrics: by default 20, or 10 with sampled negatives.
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
    request = Request(model, dataset, settings, preset, config, user_features, item_features)
    target, options = pick_device(str(device)), request.options
    ks = None if k is None else cutoffs(k)
    folder = None if out is None else Path(out)
    if folder is not None:
        require_free(folder, overwrite or resume)
    elif resume:
        raise UsageError("resume needs out, the folder of the run to carry on.")

    data = request.load(test, not validate, progress)
    fitter = request.fitter(data, target, progress)
    plan, chosen = Plan(data, fitter, ks, options.split_seed, validate, refit), fitter.settings
    heading: dict[str, Any] = {
        "model": request.model,
        "preset": preset if request.preset else None,
        "settings": reports.describe_settings(chosen),
        "dataset": reports.describe_dataset(data),
        "data_options": data.options | request.given_options,
        "protocol": reports.describe_protocol(data, chosen, options.split_seed, validate),
        "published": {} if validate else reports.published_beside(data, request.model, chosen),
    }

    def carry_out(checkpoints: Path | None = None) -> Run:
        fitted, contents = plan.carry_out(replace(fitter, checkpoints=checkpoints), heading)
        contents.report["seconds"] = time.perf_counter() - started
        reports.warn_unless_learned(contents.report, contents.curve)
        return Run(fitted, contents)

    if folder is None:
        return carry_out()
    identity = heading["identity"] = {
        "model": request.model,
        **heading["settings"],
        **plan.identity(fitter),
    }
    if resume and is_run(folder) and not overwrite:
        earlier = load(folder, device=str(target), model=None if request.model in MODELS else model)
        workspace.require_same(earlier.report.get("identity", {}), identity, folder)
        if not earlier.report["training"]["interrupted"]:
            workspace.discard_checkpoints(folder)
            return earlier
    return _into_folder(carry_out, folder, identity, overwrite, resume)


def _into_folder(
    carry_out: Callable[[Path], Run],
    folder: Path,
    identity: dict[str, Any],
    overwrite: bool,
    resume: bool,
) -> Run:
    """Train with checkpoints, and save. They stay only if there is something to resume."""
    checkpoints = workspace.open_checkpoints(folder, identity, resume)
    try:
        run = carry_out(checkpoints)
    except GraphrecError:
        workspace.discard_checkpoints(folder)
        raise
    run.save(folder, overwrite=overwrite or resume)
    if not run.report["training"]["interrupted"]:
        workspace.discard_checkpoints(folder)
    return run
