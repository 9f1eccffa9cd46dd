"""Reading and checking all that an update brings, and adding it to the run's log."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphrec.data.erasures import Erasures
from graphrec.data.export_checks import faults_of
from graphrec.data.intake import IntakePolicy
from graphrec.data.read.source_kinds import parts_of
from graphrec.data.schema.feature_files import read_features
from graphrec.data.schema.log import Export, read_later
from graphrec.errors import GraphrecError, option
from graphrec.runs import forgetting
from graphrec.runs.growing_log import GrowingLog
from graphrec.runs.posts import Stores
from graphrec.runs.update_job import UpdateJob
from graphrec.settings.data import DataOptions
from graphrec.store.contents import Contents
from graphrec.store.inputs import time_written
from graphrec.store.posted import Absorbed, PostedEvent, as_ledger

logger = logging.getLogger(__name__)


class Arrivals(NamedTuple):
    """A run's log with all that has arrived.

    Attributes:
        data_options: The run's, with any that the update declares.
        absorbed: What the run will have read of its stores.
        forgotten: The users to forget who were found anywhere.
    """

    log: GrowingLog
    data_options: dict[str, Any]
    absorbed: Absorbed
    forgotten: list[str]


def take_in(
    before: Contents, job: UpdateJob, stores: Stores, erased: Erasures, takes_text: bool
) -> Arrivals:
    """Add posts, exports and tables to a run's log, less the users who are `erased` or to be."""
    record = before.record.replace(data_options=job.options_for(before))
    parts = [] if job.dataset is None else parts_of(job.dataset)
    options, reading = record.data_options, record.dataset.reading
    exports = [read_later(part, before.log, options, reading, job.reading) for part in parts]
    posts, posted_items, absorbed = stores.read()
    exported = [export.ledger.rows for export in exports]
    all_rows = [before.log.rows, *exported, *([as_ledger(posts).rows] if posts else [])]

    # A run that kept no kinds admits any, until an update declares them or brings them.
    kinds = before.kinds
    if kinds is None and (job.declares_kinds or any(rows.kind is not None for rows in exported)):
        kinds = frozenset(kind for rows in all_rows for kind in rows.kinds if kind)
    policy = IntakePolicy(record.options, kinds, before.erasures)
    for export in exports:
        _require_sound(export, before, policy, job.force)

    in_run = forgetting.users_in(before)
    erased, forgotten = forgetting.erasures_of(job.forgotten, in_run, all_rows, erased)
    log = GrowingLog(before, policy, adds_items=takes_text)
    log.erase(erased)
    log.add_posts(posts)
    for export in exports:
        log.add_export(export)
    log.add_posted_items(posted_items)
    _add_tables(log, job, record.dataset.columns)
    return Arrivals(log, record.data_options, _without_erased(absorbed, posts, erased), forgotten)


def _add_tables(log: GrowingLog, job: UpdateJob, log_columns: dict[str, str]) -> None:
    encoding = job.reading.get("encoding", DataOptions.encoding)
    for side, source in job.tables.items():
        known = {*getattr(log.known, f"{side}s"), *getattr(log.ledger.rows, f"{side}s")}
        text = side == "item" and log.side.adds_items
        table = read_features(source, side, encoding, log_columns.get(side, ""), None, known, text)
        log.add_table(side, table, time_written(source))
    if log.policy.options.listed_col:
        log.side.require_listing_times()


def _without_erased(absorbed: Absorbed, posts: list[PostedEvent], erased: Erasures) -> Absorbed:
    """Forget the keys of the posts that an erasure deletes, lest a rollback take them as lost."""
    if absorbed.keys is None or not (posts and erased):
        return absorbed
    gone = [post.key for post in posts if post.time <= erased.instant(post.user)]
    return replace(absorbed, keys=np.setdiff1d(absorbed.keys, np.array(gone, np.int64)))


def _require_sound(export: Export, contents: Contents, policy: IntakePolicy, force: bool) -> None:
    columns = ", ".join(f"{role} = {name!r}" for role, name in export.reading["columns"].items())
    rows = f"{export.reading['rows']:,}"
    logger.info("%s: %s rows.%s", export.name, rows, columns and f" Columns: {columns}.")
    if not (len(export.ledger) or export.unusable_rows):
        raise GraphrecError(
            f"{export.name} has no rows, which is more often a failed export than a quiet day."
        )
    trained = contents.record.dataset.reading
    if faults := "; ".join(faults_of(export, contents.seen, contents.log.rows, trained, policy)):
        if not force:
            raise GraphrecError(
                f"{export.name} is refused, and the run is unchanged: {faults}. If the export is "
                f"right, pass {option('force', True)}."
            )
        logger.warning("%s is accepted by force, though %s.", export.name, faults)
