"""`graphrec.update`: from a run and what has happened since, to a run that knows it."""

import logging
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from graphrec.core.model import Model
from graphrec.data.erasures import Erasures
from graphrec.data.schema.suspects import warn_of_outliers
from graphrec.errors import GraphrecError, UsageError, option, require_bools
from graphrec.files import require_apart, sole_writer
from graphrec.models.own_code import with_loss_again
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent
from graphrec.runs import forgetting
from graphrec.runs.arrivals import take_in
from graphrec.runs.opening import rebuilt
from graphrec.runs.posts import Stores
from graphrec.runs.refitting import Refit, UpdatedLog, are_the_same
from graphrec.runs.run import Run, open_run
from graphrec.runs.update_job import UpdateJob
from graphrec.runs.update_report import describe_update
from graphrec.serving.catalogue import IdsLike
from graphrec.store import workspace
from graphrec.store.contents import Contents
from graphrec.store.folder import has_previous, read_erasures, read_run, require_free
from graphrec.store.inputs import fingerprints
from graphrec.store.record import FILES, PREVIOUS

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
    folders = _Folders.of(run, out)
    if overwrite and out is None:
        logger.warning("%s does nothing without %s.", option("overwrite", True), option("out"))

    with ExitStack() as held:
        if folders.target is not None:
            require_apart((folders.target / name for name in FILES), job.sources)
            if not dry_run:
                held.enter_context(sole_writer(folders.target))
            if not folders.in_place:
                require_free(folders.target, overwrite)
        old = run if isinstance(run, Run) else open_run(Path(run), target, model)
        before = old._contents
        takes = old._model.needs | old._model.accepts
        _require_updatable(before)
        job.require_taken_by(before.record.model, takes)
        stores = Stores([old._home, folders.target], before.absorbed, events, held, dry_run)
        if job.is_empty and not stores:
            raise UsageError(
                f"There is nothing to update from. Give {option('dataset')}, {option('events')}, "
                f"{option('item_features')} or {option('forget_user')}."
            )

        erased = before.erasures | stores.erasures() | folders.erasures_at_target()
        arrivals = take_in(before, job, stores, erased, takes_text="text" in takes)
        log, updated = arrivals.log, UpdatedLog.of(arrivals.log)
        warn_of_outliers(log.ledger, updated.settled, among=log.is_new)
        untouched = None if folders.in_place or dry_run else folders.source
        _warn_of_the_forgotten(job.forgotten, arrivals.forgotten, untouched)

        # The old weights remember an erased user, so no new model may start from them.
        starts_afresh = forgetting.holds_any(before, log.policy.erasures)
        refits = starts_afresh or not are_the_same(updated.events, before.learned)
        declares = arrivals.data_options != before.record.data_options
        changed = refits or declares or bool(log.is_new.any() or log.counts["replaced"])
        settings = old._model.settings
        if refits or loss is not None:
            settings = with_loss_again(settings, loss)
        summary = describe_update(old, updated, changed, progress)
        summary = summary.replace(forgotten_users=len(arrivals.forgotten))
        if dry_run:
            told = before.record.replace(update=summary.replace(dry_run=True))
            unchanged = _timed(replace(before, record=told), started)
            return Run(old._model, unchanged, old._past.device, old._folder, old._home)

        contents = replace(
            before,
            record=before.record.replace(data_options=arrivals.data_options, update=summary),
            absorbed=arrivals.absorbed,
            provenance=before.provenance.with_inputs(fingerprints(*job.sources)),
        )
        fitted = _on_device(old, target)
        if refits:
            start = None if starts_afresh else fitted
            refit = Refit(type(fitted), settings, target, start)
            fitted, contents = refit.on(updated, contents, progress)
        contents = _timed(updated.stored_in(contents), started)
        new = Run(fitted, contents, target, folders.target, folders.target or old._home)

        # The stores come first, since the next update finishes an erasure that they have.
        stores.erase(log.policy.erasures)
        if folders.target is not None:
            _save(new, old, folders.target, folders.in_place, stores)
    return new


class _Folders(NamedTuple):
    """Where an update reads its run, and where it saves the result. Either may be memory alone."""

    source: Path | None
    target: Path | None
    in_place: bool

    @classmethod
    def of(cls, run: str | Path | Run, out: str | Path | None) -> "_Folders":
        source = None if isinstance(run, Run) else Path(run)
        target = source if out is None else Path(out)
        in_place = bool(source and target and source.resolve() == target.resolve())
        return cls(source, target, in_place)

    def erasures_at_target(self) -> Erasures:
        """Read who was forgotten in a run that the result replaces, since they stay forgotten."""
        return Erasures() if self.in_place or self.target is None else read_erasures(self.target)


def _timed(contents: Contents, started: float) -> Contents:
    return replace(contents, record=contents.record.replace(seconds=time.perf_counter() - started))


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
    if previous and stores.lost:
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
    if erases:
        workspace.discard_checkpoints(folder)


def _require_updatable(contents: Contents) -> None:
    if contents.record.training.interrupted:
        raise GraphrecError(
            f"This run was interrupted. Finish its training with {option('resume', True)} first."
        )
    if contents.unkept_hashes is not None:
        raise GraphrecError(
            "This run is in an earlier format, which kept neither the rows labelled 0 nor the "
            "values of their other columns. An update needs both, so train it again."
        )
    if "time" in contents.record.dataset.columns and contents.log.rows.time is None:
        logger.info("This run kept no times, so the update uses none.")


def _warn_of_the_forgotten(asked: list[str], found: list[str], kept: Path | None) -> None:
    for user in asked:
        if user not in found:
            logger.warning("There is no user %r to forget. Earlier rows of theirs stay out.", user)
    if found and kept:
        logger.warning("%s is unchanged, so it still holds the users that are forgotten.", kept)
