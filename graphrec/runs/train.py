"""`graphrec.train`: from a model's name and data to a measured run."""

import json
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphrec.data.erasures import Erasures
from graphrec.errors import (
    DamagedCheckpoint,
    GraphrecError,
    Stopped,
    UsageError,
    option,
    require_bools,
)
from graphrec.evaluation.protocol import cutoffs
from graphrec.files import require_apart, sole_writer, writing
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.ops.team import current_team, in_step, joining_team
from graphrec.progress import OnProgress, silent
from graphrec.runs import report as reports
from graphrec.runs.parts import FURTHER
from graphrec.runs.posts import erasures_at
from graphrec.runs.request import Config, Request
from graphrec.runs.run import Run, open_run
from graphrec.runs.sources import Sources
from graphrec.runs.stages import Stages
from graphrec.store import workspace
from graphrec.store.folder import is_finished, is_run, require_free, would_worsen
from graphrec.store.inputs import fingerprints, time_written
from graphrec.store.record import FILES

logger = logging.getLogger(__name__)


def train(
    model: ModelName,
    dataset: Any = "demo",
    *,
    test: Any = None,
    valid: Any = None,
    user_features: Any = None,
    item_features: Any = None,
    preset: str = "fast",
    config: Config = None,
    k: int | Iterable[int] | None = None,
    validate: bool = False,
    refit: bool = True,
    trending: bool = True,
    device: str = "auto",
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    distributed: bool = False,
    progress: OnProgress = silent,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
    **settings: Any,
) -> Run:
    """Train a model, measure it on held-out interactions, and return the run.

    Args:
        model: A name from `list_models`, or your own model, layer or head, as a class or as
            `file.py:Class`.
        dataset: A data set's name; a file, a list of files, a folder of Parquet parts or a RecBole
            folder; a database URL, with `query`; a DataFrame or any table that offers the Arrow
            interface; a SciPy matrix; or a `HeteroData`.
        test: Test interactions in any of those forms but a name, instead of a split.
        valid: Validation interactions, likewise. They are never learned from, and in the test they
            are masked as the training items are.
        user_features: A path or a DataFrame with a row for each user.
        item_features: The same for items.
        preset: `fast`; `best` for the most accurate recipe that we found for a named data set; or
            `paper` for the paper's own.
        config: Settings in a TOML file or a mapping. They override the preset.
        k: The cut-offs of the metrics: by default 20, or 10 with sampled negatives.
        validate: Report on a validation part of the training data, and never open the test part.
        refit: Train again on every row that the final model may know.
        trending: On a log with times, give unknown users what is trending, and report that list as
            a baseline. Otherwise they get the most popular items.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        out: A folder to save the run in. Checkpoints are kept beside it while training.
        overwrite: Replace a run in `out`. If Ctrl-C ends the training, a finished run stays.
        resume: Carry on from the checkpoints of `out`. After a crash, the same call does so too.
        distributed: Share the work with the other processes of torchrun, which make the same call.
        progress: Called with each `(stage, done, total, note)`.
        on_epoch: Called after each epoch with a dictionary of numbers: `fit`, which counts a run's
            trainings from 1, `epoch`, `loss`, `seconds`, and any figures of validation.
        **settings: The model's settings, such as `hops=2`, which override `config`, and the
            options for your own data, such as `user_col="customer"`.

    Returns:
        The run, which has the figures and answers in your own ids.

    Raises:
        UsageError: If a name or a value is wrong. This is found before any data is read.
        GraphrecError: If the data cannot be read or split, or training diverges. If `out` cannot be
            written, or another job is writing it, which is also found before any data is read.

    Example:
        >>> run = graphrec.train("ease", "demo")
        >>> run.metrics["recall@20"] > run.report["baselines"]["popularity"]["recall@20"]
        True
    """
    started = time.perf_counter()
    require_bools(validate=validate, refit=refit, trending=trending)
    require_bools(overwrite=overwrite, resume=resume, distributed=distributed)
    if not (on_epoch is None or callable(on_epoch)):
        raise UsageError(f"on_epoch must be a function, not {on_epoch!r}.")
    given = Sources.of(dataset, test, valid, user_features, item_features)
    request = Request(model, given, settings, preset, config, trending=trending)
    ks = None if k is None else cutoffs(k)
    folder = None if out is None else Path(out)
    if folder is None and resume:
        raise UsageError(
            f"{option('resume')} needs {option('out')}, the folder of the run to carry on."
        )
    if folder is None and overwrite:
        logger.warning("%s does nothing without %s.", option("overwrite", True), option("out"))

    with joining_team(distributed) as team, ExitStack() as held:
        sources = request.sources.own
        with team.together():
            if folder is not None and team.first:
                require_apart((folder / name for name in FILES), sources)
                held.enter_context(sole_writer(folder))
                require_free(folder, overwrite or resume)
                workspace.require_room_for_checkpoints(folder)
        target = pick_device(str(device))
        repeated = False
        if folder is not None:
            repeated, request.erasures = _left_in(folder, overwrite)
            repeated, resume = repeated and not resume, resume or (repeated and not overwrite)
            if resume:
                request.carry_on(workspace.earlier_identity(folder))
        with in_step():
            data = request.load(not validate, progress)
        inputs = fingerprints(*sources)
        log_time, table_time = map(time_written, (dataset, given.features.get("item")))
        with in_step():
            stages = request.stages(data, target, ks, validate, refit, progress, device == "auto")
        target = stages.parts.device
        if on_epoch and team.first:
            stages = replace(stages, on_epoch=_counting_fits(on_epoch))
        for name in ("validation_split", "monitor"):
            if getattr(request.options, name) and not stages.parts.validation:
                logger.warning("This training validates nothing, so %s does nothing.", option(name))
        heading = _heading(request, stages, preset)
        job = [heading[key] for key in ("model", "settings", "protocol")], ks, stages.refit
        team.require_same_data(job)

        def carry_out(checkpoints: Path | None = None) -> Run:
            fitted, contents = replace(stages, checkpoints=checkpoints).carry_out(heading)
            contents.report["seconds"] = time.perf_counter() - started
            reports.warn_unless_learned(contents.report, contents.curve, fitted.role)
            contents = replace(contents, inputs=inputs, erasures=request.erasures)
            contents = replace(contents, log_time=log_time, item_table_time=table_time)
            return Run(fitted, contents, target)

        held.enter_context(team.deferring_interrupts())
        if folder is None:
            return carry_out()
        identity = {"model": request.model, **heading["settings"], **stages.parts.identity()}
        heading["identity"] = identity = identity | {"refit": stages.refit}
        if resume and (begun := workspace.earlier_identity(folder)):
            # A training from before a setting or a check was added is held to the others alone.
            newer = [FURTHER] * ("events" not in begun)
            added = (
                {"events", "validation_split", "question", "rewinds", *newer, *request.inherited}
                - begun.keys()
                - request.given.keys()
            )
            identity = {key: value for key, value in identity.items() if key not in added}
        if resume and not overwrite and is_run(folder) and not workspace.was_to_be_replaced(folder):
            workspace.require_same(workspace.stored_identity(folder), identity, folder)
            if is_finished(folder):
                logger.info("%s is finished, so there is nothing to carry on.", folder)
                with team.together():
                    finished = open_run(folder, target, model)
                if team.first:
                    workspace.discard_checkpoints(folder)
                return finished
        if repeated and overwrite and _is_same(folder, identity):
            with suppress(DamagedCheckpoint):
                return _into_folder(carry_out, folder, identity, overwrite, resume=True)
        return _into_folder(carry_out, folder, identity, overwrite, resume)


def _left_in(folder: Path, overwrite: bool) -> tuple[bool, Erasures]:
    """Tell whether an unfinished training is to go on, and who is forgotten in the folder."""
    team, found = current_team(), ""
    with team.together():
        if team.first:  # the others may not see the folder
            erasures = sorted(erasures_at(folder).entries)
            found = json.dumps([workspace.is_repeated(folder, overwrite), erasures])
    repeated, erasures = json.loads(team.first_says(found))
    return repeated, Erasures.of(erasures)


def _is_same(folder: Path, identity: dict[str, Any]) -> bool:
    earlier = workspace.earlier_identity(folder)
    return all(earlier.get(key) == value for key, value in identity.items())


def _counting_fits(on_epoch: Callable[..., object]) -> Callable[[str, dict[str, float]], None]:
    fits: dict[str, int] = {}

    def tell(stage: str, figures: dict[str, float]) -> None:
        on_epoch({"fit": fits.setdefault(stage, len(fits) + 1), **figures})

    return tell


def _heading(request: Request, stages: Stages, preset: str) -> dict[str, Any]:
    """The part of the report that is known before training."""
    data, validate, chosen = stages.parts.data, stages.parts.validate, stages.settings
    return {
        "model": request.model,
        "preset": preset if request.preset else None,
        "settings": reports.describe_settings(chosen),
        "dataset": reports.describe_dataset(data),
        "data_options": data.options | request.given_options,
        "protocol": reports.describe_protocol(stages.parts, chosen),
        "published": {} if validate else reports.published_beside(data, request.model, chosen),
    }


def _into_folder(
    carry_out: Callable[[Path], Run],
    folder: Path,
    identity: dict[str, Any],
    overwrite: bool,
    resume: bool,
) -> Run:
    """Train with checkpoints, and save. They stay only if there is something to resume."""
    team = current_team()
    with team.together():
        opened = (
            workspace.open_checkpoints(folder, identity, resume, overwrite) if team.first else ""
        )
    checkpoints = Path(team.first_says(str(opened)))
    inherited = any(checkpoints.glob("*.safetensors"))
    try:
        run = carry_out(checkpoints)
    except GraphrecError as error:
        if team.first and not (inherited or isinstance(error, Stopped)):
            workspace.discard_checkpoints(folder)
        raise
    with team.together():  # torchrun would end the first process, were another to leave early
        if team.first:
            _keep(run, folder, overwrite or resume)
    return run


def _keep(run: Run, folder: Path, overwrite: bool) -> None:
    if would_worsen(folder, run.report):
        logger.warning(
            "The finished run in %s stays, and the interrupted one is not saved.", folder
        )
        return
    with writing(folder, f"Then repeat the command with {option('resume', True)}."):
        run._write(folder, overwrite)
    if not run.report["training"]["interrupted"]:
        workspace.discard_checkpoints(folder)
