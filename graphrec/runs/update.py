"""`graphrec.update`: from a run and what has happened since, to a run that knows it."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphrec.data.logs.kinds import parts_of
from graphrec.data.logs.later import read_later
from graphrec.errors import GraphrecError, UsageError, option, require_bools
from graphrec.files import require_apart, sole_writer
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent
from graphrec.runs.change import Change, spellings
from graphrec.runs.run import Run, open_run
from graphrec.serving.catalogue import Ids, id_texts
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse
from graphrec.store import posted, workspace
from graphrec.store.contents import Contents
from graphrec.store.folder import require_free
from graphrec.store.inputs import fingerprints
from graphrec.store.record import FILES

if TYPE_CHECKING:
    from graphrec.store.event_store import EventStore

logger = logging.getLogger(__name__)

READING = (
    *("user_col", "item_col", "time_col", "rating_col", "weight_col", "event_col", "basket_col"),
    *("label_col", "format", "encoding", "time_format", "separator", "quotes", "sheet", "query"),
)
_REMEMBERED_INPUTS = 100


def update(
    run: str | Path | Run,
    dataset: Any = None,
    *,
    events: str | None = None,
    item_features: Any = None,
    user_features: Any = None,
    forget_user: Ids | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    model: ModelName | None = None,
    progress: OnProgress = silent,
    **options: Any,
) -> Run:
    """Add new rows, users and items to a run, starting from the weights that it has.

    Rows that the run already has count once, so the same update twice changes nothing. Nothing is
    measured or chosen again.

    Args:
        run: A run's folder, which is replaced whole or not at all. Or a `Run`, which is kept.
        dataset: The new rows, in any form that `train` takes but a name, or a list of such.
        events: The URL of a server's event store. By default it is the SQLite file beside the run.
        item_features: Rows that replace or add to those of the run's item table.
        user_features: The same for users.
        forget_user: One id or several, to erase from the run and the event store. The model is then
            trained afresh, so that nothing of them remains.
        out: Save the result in this folder, and leave `run` as it is.
        overwrite: Replace a run in `out`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        model: For a run of your own model, that class or its `file.py:Class`.
        progress: Called with each `(stage, done, total, note)`.
        **options: How to read `dataset`, such as `encoding`. Its columns and filters are by default
            those of the training data.

    Returns:
        The new run. Its `report["update"]` says what was added, and which figures predate that.

    Raises:
        UsageError: If there is nothing to update from, or an option does not apply.
        GraphrecError: If the rows cannot be read or lack a column that the run needs, or the
            event store cannot be reached. The run is then unchanged.

    Example:
        >>> rows = pd.DataFrame({"user": ["ann"], "item": ["tea-0"]})
        >>> graphrec.update(run, rows).report["update"]["new_users"]
        1
    """
    started, target = time.perf_counter(), pick_device(str(device))
    require_bools(overwrite=overwrite)
    _require_reading(options, dataset, item_features is not None or user_features is not None)
    source = None if isinstance(run, Run) else Path(run)
    folder = source if out is None else Path(out)
    in_place = source is not None and folder is not None and source.resolve() == folder.resolve()
    forgotten = [] if forget_user is None else [each.strip() for each in id_texts(forget_user)]
    tables = {"user": user_features, "item": item_features}
    tables = {side: table for side, table in tables.items() if table is not None}
    if overwrite and out is None:
        logger.warning("%s does nothing without %s.", option("overwrite", True), option("out"))

    with ExitStack() as held:
        if folder is not None:
            require_apart((folder / name for name in FILES), [dataset, *tables.values()])
            held.enter_context(sole_writer(folder))
            if not in_place:
                require_free(folder, overwrite)
        old = run if isinstance(run, Run) else open_run(Path(run), target, model)
        _require_updatable(old._contents)
        store = _store_of(source, events)
        if store:
            held.enter_context(closing(store))
        elif dataset is None and not (tables or forgotten):
            raise UsageError(
                f"There is nothing to update from. Give {option('dataset')}, {option('events')}, "
                f"{option('item_features')} or {option('forget_user')}."
            )

        change = Change(old._model, old._contents)
        erased = change.forget(forgotten)
        if store:
            change.add_posted_events(store)
        for part in [] if dataset is None else parts_of(dataset):
            change.log.add_log(read_later(part, old._contents.report, change.log.rows, options))
        for side, table in tables.items():
            change.describe(side, table, options.get("encoding", DataOptions.encoding))
        if store:
            change.add_posted_items(store)
        fitted, contents = change.carry_out(target, progress)
        contents.report["seconds"] = time.perf_counter() - started
        inputs = fingerprints(dataset, *tables.values())
        inputs = [each for each in contents.inputs if each not in inputs] + inputs
        new = Run(fitted, replace(contents, inputs=inputs[-_REMEMBERED_INPUTS:]), target, folder)
        moved_on = (
            contents.report["update"]["changed"] or contents.absorbed != old._contents.absorbed
        )
        if folder is not None and (moved_on or not in_place):
            new._write(folder, overwrite=True)
        if erased and folder is not None:
            workspace.discard_checkpoints(folder)
        if forgotten and store:
            erased |= store.forget(spellings(forgotten))
    _warn_of_the_forgotten(forgotten, erased, None if in_place else source)
    return new


def _require_reading(options: dict[str, Any], dataset: Any, has_tables: bool) -> None:
    for name in parse(DataOptions, options, "data"):
        if name not in READING:
            raise UsageError(
                f"An update keeps the run's {option(name)}. To change it, train again."
            )
        if dataset is None and not (name == "encoding" and has_tables):
            raise UsageError(
                f"{option(name)} says how to read {option('dataset')}, so give that too."
            )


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


def _store_of(run: Path | None, url: str | None) -> "EventStore | None":
    if url is None and not (run and posted.default_file(run).is_file()):
        return None
    store = posted.open_store(run, url)
    store.require_existing()
    return store


def _warn_of_the_forgotten(asked: list[str], erased: set[str], kept: Path | None) -> None:
    for user in asked:
        if erased.isdisjoint(spellings([user])):
            logger.warning("There is no user %r to forget.", user)
    if erased and kept:
        logger.warning("%s is unchanged, so it still holds the users that are forgotten.", kept)
