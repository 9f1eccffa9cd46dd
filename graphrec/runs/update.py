"""`graphrec.update`: from a run and what has happened since, to a run that knows it."""

import logging
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from graphrec.core.model import Model
from graphrec.data.erasures import Erasures
from graphrec.data.schema.suspects import warn_of_outliers
from graphrec.errors import GraphrecError, UsageError, option, require_bools
from graphrec.files import require_apart, sole_writer
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent
from graphrec.runs import forgetting, update_report
from graphrec.runs.arrivals import grow
from graphrec.runs.opening import rebuilt
from graphrec.runs.posts import Stores
from graphrec.runs.refitting import Outcome, refitted, teach_the_same
from graphrec.runs.run import Run, open_run
from graphrec.runs.update_job import UpdateJob
from graphrec.serving.catalogue import Ids
from graphrec.store import workspace
from graphrec.store.contents import Contents
from graphrec.store.folder import has_previous, read_erasures, read_run, require_free
from graphrec.store.inputs import Fingerprint, fingerprints
from graphrec.store.record import FILES, PREVIOUS

logger = logging.getLogger(__name__)

_REMEMBERED_INPUTS = 100


def update(
    run: str | Path | Run,
    dataset: Any = None,
    *,
    events: str | None = None,
    item_features: Any = None,
    user_features: Any = None,
    forget_user: Ids | None = None,
    dry_run: bool = False,
    force: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    model: ModelName | None = None,
    progress: OnProgress = silent,
    **options: Any,
) -> Run:
    """Add new rows, users and items to a run, starting from the weights that it has.

    Rows that the run already has count once, so the same update twice changes nothing. An export
    that is clearly broken is refused. The run is scored on the new rows before it learns them, and
    its folder keeps it for `rollback`.

    Args:
        run: A run's folder, which is replaced whole or not at all. Or a `Run`, which is kept.
        dataset: The new rows, in any form that `train` takes but a name, or a list of such.
        events: The URL of an event store, besides those that the run knows. With `"none"`, the
            run gives up any of them that cannot be reached.
        item_features: Rows that replace or add to those of the run's item table.
        user_features: The same for users.
        forget_user: One id or several, to erase from the run and the event store. The model is then
            trained afresh, so that nothing of them remains.
        dry_run: Read, check and measure, and change nothing.
        force: Accept an export that the checks refuse.
        out: Save the result in this folder, and leave `run` as it is.
        overwrite: Replace a run in `out`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        model: For a run of your own model, that class or its `file.py:Class`.
        progress: Called with each `(stage, done, total, note)`.
        **options: How to read `dataset`, such as `encoding`. Its columns and filters are by default
            those of the training data. `event_weight` and `reject` declare further kinds of event.

    Returns:
        The new run, or after a `dry_run` the present one. Its `report["update"]` says what became
            of the rows, and has in `checks` how the run did on those of each update.

    Raises:
        UsageError: If there is nothing to update from, or an option does not apply.
        GraphrecError: If an export cannot be read or is refused, or one of the run's event stores
            cannot be reached. The run is then unchanged.

    Example:
        >>> rows = pd.DataFrame({"user": ["ann"], "item": ["tea-0"]})
        >>> graphrec.update(run, rows).report["update"]["new_users"]
        1
    """
    started, target = time.perf_counter(), pick_device(str(device))
    require_bools(overwrite=overwrite, dry_run=dry_run, force=force)
    tables = {"user": user_features, "item": item_features}
    job = UpdateJob.checked(dataset, tables, forget_user, force, options)
    source = None if isinstance(run, Run) else Path(run)
    folder = source if out is None else Path(out)
    in_place = source is not None and folder is not None and source.resolve() == folder.resolve()
    if overwrite and out is None:
        logger.warning("%s does nothing without %s.", option("overwrite", True), option("out"))

    with ExitStack() as held:
        if folder is not None:
            require_apart((folder / name for name in FILES), [dataset, *job.tables.values()])
            if not dry_run:
                held.enter_context(sole_writer(folder))
            if not in_place:
                require_free(folder, overwrite)
        old = run if isinstance(run, Run) else open_run(Path(run), target, model)
        before, takes = old._contents, old._model.needs | old._model.accepts
        _require_updatable(before)
        job.require_taken_by(before.report["model"], takes)
        stores = Stores([old._home, folder], before.absorbed, events, held, read_only=dry_run)
        if job.is_empty and not stores:
            raise UsageError(
                f"There is nothing to update from. Give {option('dataset')}, {option('events')}, "
                f"{option('item_features')} or {option('forget_user')}."
            )

        erased = before.erasures | stores.erasures()
        erased |= Erasures() if in_place or folder is None else read_erasures(folder)
        log, report, absorbed, found = grow(before, takes, job, stores, erased)
        outcome = Outcome.of(log)
        warn_of_outliers(log.ledger, outcome.settled, among=log.is_new)
        _warn_of_the_forgotten(job.forgotten, found, None if in_place or dry_run else source)

        afresh = forgetting.holds_any(before, log.policy.erasures)
        refit = afresh or not teach_the_same(outcome.events, before.learned)
        declared = report["data_options"] != before.report["data_options"]
        changed = refit or declared or bool(log.is_new.any() or log.counts["replaced"])
        counts = update_report.count_rows(before.seen, outcome) | {"forgotten_users": len(found)}
        entry = update_report.check(old, outcome, counts["rows"], progress) if changed else None
        summary = update_report.summary(before.report.get("update", {}), counts, entry)
        if dry_run:
            told = {"update": summary | {"dry_run": True}, "seconds": time.perf_counter() - started}
            unchanged = replace(before, report=before.report | told)
            return Run(old._model, unchanged, old._past.device, old._folder, old._home)

        contents = replace(before, report=report | {"update": summary}, absorbed=absorbed)
        fitted = _on_device(old, target)
        if refit:
            start = None if afresh else fitted
            fitted, contents = refitted(
                type(fitted), fitted.settings, start, contents, outcome, target, progress
            )
        contents = outcome.kept_in(replace(contents, inputs=_inputs(before, job)))
        contents.report["seconds"] = time.perf_counter() - started
        new = Run(fitted, contents, target, folder, folder or old._home)

        # The stores come first, since the next update finishes an erasure that they have.
        stores.erase(log.policy.erasures)
        if folder is not None:
            _save(new, old, folder, in_place, stores)
    return new


def _inputs(before: Contents, job: UpdateJob) -> list[Fingerprint]:
    """Fingerprint the files that made the run, so that no output replaces one."""
    new = fingerprints(job.dataset, *job.tables.values())
    return [*(each for each in before.inputs if each not in new), *new][-_REMEMBERED_INPUTS:]


def _on_device(run: Run, device: torch.device) -> Model:
    """Give a run's model on a device. The run itself may go on answering, so a copy is moved."""
    model = run._model
    if run._past.device == device:
        return model
    return rebuilt(type(model), run._contents, model.state_dict()).to(device).eval()


def _save(new: Run, old: Run, folder: Path, in_place: bool, stores: Stores) -> None:
    """Write the run, and the one that a rollback returns to. Neither holds an erased user."""
    before, after = old._contents, new._contents
    changed, erases = after.report["update"]["changed"], after.erasures != before.erasures
    previous = None
    if changed:
        previous = forgetting.scrubbed(old._stored(), after.erasures)
    elif in_place and erases and has_previous(folder):
        previous = forgetting.scrubbed(read_run(folder, PREVIOUS), after.erasures)
    if previous and stores.lost:
        absorbed = previous.contents.absorbed
        marks = {name: mark for name, mark in absorbed.marks.items() if name not in stores.lost}
        kept = replace(previous.contents, absorbed=replace(absorbed, marks=marks))
        previous = previous._replace(contents=kept)
    read_more = after.absorbed.marks != before.absorbed.marks or after.kinds != before.kinds
    read_more = read_more or after.absorbed.items != before.absorbed.items
    if changed or erases or read_more or not in_place:
        new._write(folder, True, previous, keep_previous=in_place and previous is None)
    stores.link_to(folder)
    if erases:
        workspace.discard_checkpoints(folder)


def _require_updatable(contents: Contents) -> None:
    if contents.report["training"]["interrupted"]:
        raise GraphrecError(
            f"This run was interrupted. Finish its training with {option('resume', True)} first."
        )
    if contents.merged and contents.row_hashes is not None:
        raise GraphrecError(
            "This run is from format 1, which kept neither the rows labelled 0 nor the values of "
            "their other columns, and an update needs both. Train it again from the whole log."
        )
    if contents.merged:
        logger.info("This run is from format 1, which kept no times, so the update uses none.")


def _warn_of_the_forgotten(asked: list[str], found: list[str], kept: Path | None) -> None:
    for user in asked:
        if user not in found:
            logger.warning("There is no user %r to forget. Earlier rows of theirs stay out.", user)
    if found and kept:
        logger.warning("%s is unchanged, so it still holds the users that are forgotten.", kept)
