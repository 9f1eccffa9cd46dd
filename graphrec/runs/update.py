"""`graphrec.update`: from a run and what has happened since, to a run that knows it."""

import logging
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.data.erasures import Erasures
from graphrec.data.export_checks import faults_of
from graphrec.data.intake import IntakePolicy
from graphrec.data.logs.feature_files import read_features
from graphrec.data.logs.kinds import parts_of
from graphrec.data.logs.later import Export, read_later
from graphrec.data.logs.suspects import warn_of_outliers
from graphrec.errors import GraphrecError, UsageError, option, require_bools
from graphrec.files import require_apart, sole_writer
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent
from graphrec.runs import forgetting, update_report
from graphrec.runs.growing_log import GrowingLog
from graphrec.runs.opening import rebuilt
from graphrec.runs.posts import Stores, erasures_at
from graphrec.runs.refitting import Outcome, refitted, teach_the_same
from graphrec.runs.run import Run, open_run
from graphrec.serving.catalogue import Ids, id_texts
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse
from graphrec.store import posted, workspace
from graphrec.store.contents import Contents, options_in
from graphrec.store.folder import has_previous, read_run, require_free
from graphrec.store.inputs import fingerprints, time_written
from graphrec.store.record import FILES, PREVIOUS

logger = logging.getLogger(__name__)

READING = (
    *("user_col", "item_col", "time_col", "rating_col", "weight_col", "event_col", "basket_col"),
    *("label_col", "format", "encoding", "time_format", "separator", "quotes", "sheet", "query"),
)
_DECLARING = ("event_weight", "reject", "listed_col")  # these become part of the run's policy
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
    tables = {side: table for side, table in tables.items() if table is not None}
    reading, declared = _sorted_options(options, dataset, bool(tables))
    forgotten = [] if forget_user is None else [each.strip() for each in id_texts(forget_user)]
    source = None if isinstance(run, Run) else Path(run)
    folder = source if out is None else Path(out)
    in_place = source is not None and folder is not None and source.resolve() == folder.resolve()
    if overwrite and out is None:
        logger.warning("%s does nothing without %s.", option("overwrite", True), option("out"))
    if force and dataset is None:
        logger.warning("%s does nothing without %s.", option("force", True), option("dataset"))

    with ExitStack() as held:
        if folder is not None:
            require_apart((folder / name for name in FILES), [dataset, *tables.values()])
            if not dry_run:
                held.enter_context(sole_writer(folder))
            if not in_place:
                require_free(folder, overwrite)
        old = run if isinstance(run, Run) else open_run(Path(run), target, model)
        before, takes = old._contents, old._model.needs | old._model.accepts
        _require_updatable(before)
        stores = Stores(old._home, before.absorbed, events, held, read_only=dry_run)
        if dataset is None and not (stores or tables or forgotten or declared):
            raise UsageError(
                f"There is nothing to update from. Give {option('dataset')}, {option('events')}, "
                f"{option('item_features')} or {option('forget_user')}."
            )

        report = before.report | {"data_options": _with_declared(before, declared, takes)}
        parts = [] if dataset is None else parts_of(dataset)
        exports = [read_later(part, report, before.log.rows, reading) for part in parts]
        posts, posted_items, absorbed = stores.read()
        arriving = [export.ledger.rows for export in exports]
        arriving += [posted.as_ledger(posts).rows] if posts else []
        policy = _policy(before, report, arriving, bool(declared.keys() - {"listed_col"}), exports)
        for export in exports:
            _require_sound(export, before, policy, force)

        erasures = before.erasures | stores.erasures()
        erasures |= Erasures() if in_place or folder is None else erasures_at(folder)
        erasures, found = forgetting.erasures_of(
            forgotten, forgetting.users_in(before), [before.log.rows, *arriving], erasures
        )
        log = GrowingLog(before, policy, adds_items="text" in takes)
        log.erase(erasures)
        log.add_posts(posts)
        for export in exports:
            log.add_export(export)
        log.add_posted_items(posted_items)
        for side, table in tables.items():
            _add_table(log, side, table, report, takes, reading)
        if policy.options.listed_col:
            log.side.require_listing_times()
        outcome = Outcome.of(log)
        warn_of_outliers(log.ledger, outcome.settled, among=log.is_new)

        afresh = forgetting.holds_any(before, erasures)
        refit = afresh or not teach_the_same(outcome.events, before.learned)
        changed = refit or bool(log.is_new.any() or log.counts["replaced"])
        changed = changed or report["data_options"] != before.report["data_options"]
        counts = update_report.count_rows(before.seen, outcome) | {"forgotten_users": len(found)}
        entry = update_report.check(old, outcome, counts["rows"], progress) if changed else None
        summary = update_report.summary(before.report.get("update", {}), counts, entry)
        _warn_of_the_forgotten(forgotten, found, None if in_place or dry_run else source)
        if dry_run:
            told = {"update": summary | {"dry_run": True}, "seconds": time.perf_counter() - started}
            unchanged = replace(before, report=before.report | told)
            return Run(old._model, unchanged, old._past.device, old._folder, old._home)

        contents = replace(before, report=report | {"update": summary}, absorbed=absorbed)
        fitted = _on_device(old, target)
        if refit:
            kind, start = type(fitted), None if afresh else fitted
            fitted, contents = refitted(
                kind, fitted.settings, start, contents, outcome, target, progress
            )
        inputs = fingerprints(dataset, *tables.values())
        inputs = [each for each in contents.inputs if each not in inputs] + inputs
        contents = outcome.kept_in(replace(contents, inputs=inputs[-_REMEMBERED_INPUTS:]))
        contents.report["seconds"] = time.perf_counter() - started
        new = Run(fitted, contents, target, folder, folder or old._home)

        # The stores come first, since the next update finishes an erasure that they have.
        stores.erase(erasures)
        if folder is not None:
            _save(new, old, folder, in_place, stores)
    return new


def _sorted_options(
    options: dict[str, Any], dataset: Any, has_tables: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Tell the options that say how to read an export from those that the run is to keep."""
    given = parse(DataOptions, options, "data")
    reading = {name: value for name, value in given.items() if name not in _DECLARING}
    for name in reading:
        if name not in READING:
            raise UsageError(
                f"An update keeps the run's {option(name)}. To change it, train again."
            )
        if dataset is None and not (name == "encoding" and has_tables):
            raise UsageError(
                f"{option(name)} says how to read {option('dataset')}, so give that too."
            )
    return reading, {name: given[name] for name in _DECLARING if given.get(name)}


def _with_declared(
    contents: Contents, declared: dict[str, Any], takes: Collection[str]
) -> dict[str, Any]:
    """Add newly declared kinds to a run's options. A kind that it has gets its new meaning."""
    kept, old, new = (
        contents.report["data_options"],
        contents.policy.options,
        DataOptions(**declared),
    )
    new.require_one_meaning()
    if new.weighs_kinds and "weight" not in takes:
        raise UsageError(
            f"{contents.report['model']} takes no weights. Declare a kind with a weight of 1."
        )
    if new.event_weight or new.reject:
        redeclared = {*new.weights_by_kind, *new.rejecting_kinds}
        weights = zip(old.event_weight, old.weights_by_kind, strict=True)
        rejects = (kind for kind in old.reject if kind.strip().casefold() not in redeclared)
        merged = {
            "event_weight": {
                *(text for text, kind in weights if kind not in redeclared),
                *new.event_weight,
            },
            "reject": {*rejects, *new.reject},
        }
        kept = kept | {
            name: sorted(texts) for name, texts in merged.items() if texts != {*getattr(old, name)}
        }
    return kept | ({"listed_col": new.listed_col} if new.listed_col else {})


def _policy(
    contents: Contents,
    report: dict[str, Any],
    arriving: list[Events],
    declares: bool,
    exports: list[Export],
) -> IntakePolicy:
    """A run that kept no kinds admits any, until an update declares them or brings them."""
    kinds = contents.kinds
    if kinds is None and (declares or any(each.ledger.rows.kind is not None for each in exports)):
        present = (kind for rows in (contents.log.rows, *arriving) for kind in rows.kinds)
        kinds = frozenset(filter(None, present))
    return IntakePolicy(options_in(report), kinds, contents.erasures)


def _require_sound(export: Export, contents: Contents, policy: IntakePolicy, force: bool) -> None:
    columns = ", ".join(f"{role} = {name!r}" for role, name in export.reading["columns"].items())
    logger.info(
        "%s: %s rows.%s",
        export.name,
        f"{export.reading['rows']:,}",
        columns and f" Columns: {columns}.",
    )
    if not (len(export.ledger) or export.unusable_rows):
        raise GraphrecError(
            f"{export.name} has no rows, which is more often a failed export than a quiet day."
        )
    trained = contents.report["dataset"].get("reading", {})
    if faults := "; ".join(faults_of(export, contents.seen, trained, policy)):
        if not force:
            raise GraphrecError(
                f"{export.name} is refused, and the run is unchanged: {faults}. If the export is "
                f"right, pass {option('force', True)}."
            )
        logger.warning("%s is accepted by force, though %s.", export.name, faults)


def _add_table(
    log: GrowingLog,
    side: str,
    source: Any,
    report: dict[str, Any],
    takes: Collection[str],
    reading: dict[str, Any],
) -> None:
    if "features" not in takes:
        raise UsageError(f"{report['model']} takes no features.")
    in_log = report["dataset"].get("reading", {}).get("columns", {}).get(side, "")
    known = {*getattr(log.known, f"{side}s"), *getattr(log.ledger.rows, f"{side}s")}
    encoding, text = (
        reading.get("encoding", DataOptions.encoding),
        side == "item" and "text" in takes,
    )
    table = read_features(source, side, encoding, in_log, known=known, text=text)
    log.add_table(side, table, time_written(source))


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
    read_more = (after.absorbed.marks, after.absorbed.items, after.kinds) != (
        before.absorbed.marks,
        before.absorbed.items,
        before.kinds,
    )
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
