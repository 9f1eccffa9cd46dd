"""`graphrec.update`, which adds what has happened since to a run, and `rollback`, its undo."""

import logging
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from graphrec.core.model import Model
from graphrec.data.schema.suspects import warn_of_outliers
from graphrec.errors import DamagedRun, GraphrecError, UsageError, option, require_bools
from graphrec.files import require_apart, sole_writer
from graphrec.models.own_code import with_loss_again
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent
from graphrec.runs import forgetting
from graphrec.runs.arrivals import UpdateJob, take_in
from graphrec.runs.growing_log import GrowingLog
from graphrec.runs.opening import class_of, rebuilt, stored_settings
from graphrec.runs.posts import Stores, require_still_stored
from graphrec.runs.refitting import are_the_same, describe_update, refit_run
from graphrec.runs.run import Run, open_run
from graphrec.serving.catalogue import IdsLike
from graphrec.store import migrations, workspace
from graphrec.store.contents import Contents
from graphrec.store.folder import has_previous, read_erasures, read_run, require_free, write_run
from graphrec.store.inputs import fingerprints
from graphrec.store.record import FILES, PREVIOUS, read_manifest
from graphrec.store.run_record import UpdateRecord

logger = logging.getLogger(__name__)


def update(
    run: str | Path | Run,
    dataset: Any = None,
    *,
    events: str | None = None,
    item_features: Any = None,
    user_features: Any = None,
    forget_user: IdsLike | None = None,
    dry_run: bool = False,
    force: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    model: ModelName | None = None,
    loss: str | type | None = None,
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
        loss: For a run that trained with your own loss, that class or its `file.py:Class`.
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
    inputs = [dataset, user_features, item_features]
    if overwrite and out is None:
        logger.warning("%s does nothing without %s.", option("overwrite", True), option("out"))
    # The run may come from memory, and the result may stay there.
    source = None if isinstance(run, Run) else Path(run)
    folder = source if out is None else Path(out)
    in_place = bool(source and folder and source.resolve() == folder.resolve())

    with ExitStack() as held:
        if folder:
            require_apart((folder / name for name in FILES), inputs)
            if not dry_run:
                held.enter_context(sole_writer(folder))
            if not in_place:
                require_free(folder, overwrite)
        old = run if isinstance(run, Run) else open_run(Path(run), target, model)
        before, takes = old._contents, old._model.needs | old._model.accepts
        _require_updatable(before)
        job.require_taken_by(before.record.model, takes)
        stores = Stores([old._home, folder], before.absorbed, events, held, dry_run)
        if job.is_empty and not stores:
            raise UsageError(
                f"There is nothing to update from. Give {option('dataset')}, {option('events')}, "
                f"{option('item_features')} or {option('forget_user')}."
            )

        erased = before.erasures | stores.erasures()
        if folder and not in_place:  # whoever was forgotten in a replaced run stays forgotten
            erased |= read_erasures(folder)
        log, forgotten = take_in(before, job, stores, erased, takes_text="text" in takes)
        warn_of_outliers(log.ledger, log.settled, among=log.is_new)
        _warn_of_the_forgotten(job.forgotten, forgotten, None if in_place or dry_run else source)

        # The old weights remember an erased user, so no new model may start from them.
        starts_afresh = forgetting.holds_any(before, log.policy.erasures)
        refits = starts_afresh or not are_the_same(log.events, before.learned)
        declares = log.contents.record.data_options != before.record.data_options
        changed = refits or declares or log.has_changed
        settings = old._model.settings
        if refits or loss is not None:
            settings = with_loss_again(settings, loss)
        summary = describe_update(old, log, changed, progress)
        summary = summary.replace(forgotten_users=len(forgotten))
        if dry_run:
            unchanged = _with_summary(before, summary.replace(dry_run=True), started)
            return Run(old._model, unchanged, old._past.device, old._folder, old._home)

        fitted = _on_device(old, target)
        if refits:
            start = None if starts_afresh else fitted
            fitted, contents = refit_run(type(fitted), settings, log, target, progress, start)
        else:
            contents = log.stored_in(log.contents)
        provenance = before.provenance.with_inputs(fingerprints(*inputs))
        contents = _with_summary(replace(contents, provenance=provenance), summary, started)
        new = Run(fitted, contents, target, folder, folder or old._home)

        # The stores come first, since the next update finishes an erasure that they have.
        stores.erase(log.policy.erasures)
        if folder:
            _save(new, old, folder, in_place, stores)
    return new


def rollback(
    run: str | Path,
    *,
    device: str = "auto",
    model: ModelName | None = None,
    loss: str | type | None = None,
    progress: OnProgress = silent,
) -> Run:
    """Put back the run that was in a folder before its last update.

    The rows of that update's exports go. Posted events stay in their store, so a server still
    counts them and the next update learns them again. Erasures stay too: if that update forgot a
    user, the earlier run is trained afresh without them.

    Args:
        run: A folder that `update` wrote. It is replaced whole or not at all.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        model: For a run of your own model, that class or its `file.py:Class`.
        loss: For a run that trained with your own loss, that class or its `file.py:Class`.
        progress: Called with each `(stage, done, total, note)`.

    Returns:
        The earlier run, which the folder now holds.

    Raises:
        GraphrecError: If the folder has no earlier run. It keeps one, so there is one step back.

    Example:
        >>> run.save("runs/demo")
        >>> rows = pd.DataFrame({"user": ["ann"], "item": ["tea-0"]})
        >>> _ = graphrec.update("runs/demo", rows)
        >>> graphrec.rollback("runs/demo").recommend("ann", k=1)["fallback"].tolist()
        [True]
    """
    folder, target = Path(run), pick_device(str(device))
    if not has_previous(folder):
        read_manifest(folder)  # which says so, if there is no run at all
        raise GraphrecError(
            f"{folder} has no earlier run to go back to. Only the last update can be undone, and "
            "only once."
        )
    with sole_writer(folder):
        contents, weights, _ = read_run(folder, PREVIOUS)
        with suppress(DamagedRun):  # which is a good reason to go back
            present = read_run(folder).contents
            # An erasure takes events out of the store for good.
            if contents.fitted and not present.record.update.forgotten_users:
                require_still_stored(folder, present.absorbed, contents.absorbed)
        model_class = class_of(contents.record, model, folder)
        if contents.fitted:
            fitted = rebuilt(model_class, contents, weights).to(target).eval()
            if loss is not None:
                with_loss_again(fitted.settings, loss)  # which refuses another loss than the run's
        else:
            takes_text = "text" in model_class.needs | model_class.accepts
            log = GrowingLog(contents, adds_items=takes_text)
            settings = stored_settings(model_class, contents.record, log.events)
            settings = with_loss_again(settings, loss)
            fitted, contents = refit_run(model_class, settings, log, target, progress)
        earlier = Run(fitted, contents, target, folder)
        write_run(folder, earlier._stored(), overwrite=True)
    return earlier


def _with_summary(contents: Contents, summary: UpdateRecord, started: float) -> Contents:
    record = contents.record.replace(update=summary, seconds=time.perf_counter() - started)
    return replace(contents, record=record)


def _on_device(run: Run, device: torch.device) -> Model:
    """Give a run's model on a device. The run itself may go on answering, so a copy is moved."""
    model = run._model
    if run._past.device == device:
        return model
    return rebuilt(type(model), run._contents, model.state_dict()).to(device).eval()


def _save(new: Run, old: Run, folder: Path, in_place: bool, stores: Stores) -> None:
    """Write the run, and the one that a rollback returns to. Neither holds an erased user."""
    before, after = old._contents, new._contents
    changed = after.record.update.changed
    erases = after.erasures != before.erasures
    previous = None
    if changed:
        previous = forgetting.scrubbed(old._stored(), after.erasures)
    elif in_place and erases and has_previous(folder):
        previous = forgetting.scrubbed(read_run(folder, PREVIOUS), after.erasures)
    if previous and stores.lost:  # a rollback must not ask for a store that was given up
        absorbed = previous.contents.absorbed
        marks = {name: mark for name, mark in absorbed.marks.items() if name not in stores.lost}
        kept = replace(previous.contents, absorbed=replace(absorbed, marks=marks))
        previous = previous._replace(contents=kept)

    read_more = (
        after.absorbed.marks != before.absorbed.marks
        or after.absorbed.items != before.absorbed.items
        or after.kinds != before.kinds
    )
    if changed or erases or read_more or not in_place:
        new._write(folder, True, previous, keep_previous=in_place and previous is None)
    stores.link_to(folder)
    if erases:  # checkpoints remember the user too
        workspace.discard_checkpoints(folder)


def _require_updatable(contents: Contents) -> None:
    if contents.record.training.interrupted:
        raise GraphrecError(
            f"This run was interrupted. Finish its training with {option('resume', True)} first."
        )
    migrations.require_updatable(contents)


def _warn_of_the_forgotten(asked: list[str], found: list[str], kept: Path | None) -> None:
    for user in asked:
        if user not in found:
            logger.warning("There is no user %r to forget. Earlier rows of theirs stay out.", user)
    if found and kept:
        logger.warning("%s is unchanged, so it still holds the users that are forgotten.", kept)
