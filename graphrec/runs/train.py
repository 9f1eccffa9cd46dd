"""`graphrec.train`: from a model's name and data to a measured run.

The path is: check the job, load the data, make the plan, fit, evaluate, refit, record, save.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphrec.data.sources import DataSources
from graphrec.errors import UsageError, option, require_bools
from graphrec.evaluation.protocol import cutoffs
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.ops.team import in_step, joining_team
from graphrec.progress import OnProgress, silent
from graphrec.runs import fitting
from graphrec.runs.job import Config, TrainingJob, load_data
from graphrec.runs.plan import Plan, make_plan
from graphrec.runs.recording import make_contents, make_record
from graphrec.runs.resume import OutputFolder
from graphrec.runs.run import Run
from graphrec.store.inputs import Provenance
from graphrec.store.run_record import RunRecord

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
    job = TrainingJob.checked(
        model,
        DataSources.of(dataset, test, valid, user_features, item_features),
        settings,
        config,
        preset=preset,
        ks=None if k is None else cutoffs(k),
        validate=validate,
        refit=refit,
        trending=trending,
    )
    tell_epoch = _numbering_fits(on_epoch)
    if out is None and resume:
        raise UsageError(
            f"{option('resume')} needs {option('out')}, the folder of the run to carry on."
        )
    if out is None and overwrite:
        logger.warning("%s does nothing without %s.", option("overwrite", True), option("out"))

    with joining_team(distributed) as team, ExitStack() as held:
        target = pick_device(str(device))
        output = None
        if out is not None:
            output = OutputFolder(Path(out), job, overwrite, resume, held)
            job = output.adapt(job)

        with in_step():
            data = load_data(job, progress)
            provenance = Provenance.of(job.sources.own, dataset, item_features)
            plan = make_plan(job, data, target, or_cpu=device == "auto")
        _warn_of_idle_validation(plan)
        if team.size > 1:
            team.require_same_data(plan.identity)
        context = replace(plan.context(progress), on_epoch=tell_epoch if team.first else None)

        def training(checkpoints: Path | None) -> Run:
            """The test is scored once: after every choice, and before its rows are learned."""
            resumable = replace(context, checkpoints=checkpoints)
            tested = fitting.fit(plan, resumable)
            evaluation = fitting.evaluate(tested, plan, progress)
            final = fitting.refit(tested, plan, resumable)

            record = make_record(plan, evaluation, final, time.perf_counter() - started)
            if output:
                record = record.replace(identity=plan.identity)
            if record.training.interrupted:
                logger.warning("Interrupted. The model is the best one so far.")
            warn_unless_learned(record, final.history.curve, final.model.role)
            contents = make_contents(plan, evaluation, final, record)
            return Run(final.model, replace(contents, provenance=provenance), plan.device)

        with team.deferring_interrupts():
            return output.train_and_save(plan, training) if output else training(None)


def _numbering_fits(
    on_epoch: Callable[[dict[str, float]], object] | None,
) -> Callable[[str, dict[str, float]], None] | None:
    """Wrap the caller's `on_epoch`, so that it gets each fit's number in place of its name."""
    if on_epoch is None:
        return None
    if not callable(on_epoch):
        raise UsageError(f"on_epoch must be a function, not {on_epoch!r}.")
    numbers: dict[str, int] = {}

    def tell(fit_name: str, figures: dict[str, float]) -> None:
        on_epoch({"fit": numbers.setdefault(fit_name, len(numbers) + 1), **figures})

    return tell


def _warn_of_idle_validation(plan: Plan) -> None:
    if plan.validate_on:
        return
    if plan.job.options.monitor:
        logger.warning("This training validates nothing, so %s does nothing.", option("monitor"))
    if plan.job.options.validation_split:
        logger.warning(
            "This training has no validation part. %s still decides how a model such as auto cuts "
            "the log, and how any trending list is tuned.",
            option("validation_split"),
        )


def warn_unless_learned(record: RunRecord, curve: list[dict[str, Any]], role: str) -> None:
    """Say so if a model is stuck, or no better than a baseline that knows nothing of the user."""
    # The mean of one epoch may be ln 2 on its way down, so two must be.
    losses = [row.get("loss", 0) for row in curve[-2:]]
    stuck = len(losses) == 2 and all(abs(loss - math.log(2)) <= 1e-3 for loss in losses)
    if stuck and record.settings.get("loss") in ("bpr", "log"):
        logger.warning(
            "The loss is stuck at ln 2 = 0.693, that of equal scores: the model has not learned. "
            "Lower %s, or raise %s.",
            option("l2"),
            option("lr"),
        )

    metric, figure = next(iter(record.metrics.items()))
    rivals = {name: each[metric] for name, each in record.baselines.items() if metric in each}
    best = max(rivals, key=rivals.__getitem__)
    if role != "baseline" and figure <= rivals[best] and figure < 1:
        logger.warning(
            "The model's %s, %.4f, is not above %s's %.4f. It has learned too little to be of "
            "use: train for longer, or on more data.",
            metric,
            figure,
            best.replace("_", " "),
            rivals[best],
        )
