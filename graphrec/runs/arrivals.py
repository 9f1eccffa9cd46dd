"""Reading and checking all that an update brings, and adding it to the run's log."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphrec.core.events import Events
from graphrec.data.erasures import Erasures
from graphrec.data.export_checks import faults_of
from graphrec.data.intake import IntakePolicy
from graphrec.data.read.source_kinds import parts_of
from graphrec.data.schema.feature_files import read_features
from graphrec.data.schema.later import Export, read_later
from graphrec.errors import GraphrecError, option
from graphrec.runs import forgetting
from graphrec.runs.growing_log import GrowingLog
from graphrec.runs.posts import Stores
from graphrec.runs.update_job import UpdateJob
from graphrec.settings.data import DataOptions
from graphrec.store.contents import Contents, options_in
from graphrec.store.inputs import time_written
from graphrec.store.posted import Absorbed, PostedEvent, as_ledger

logger = logging.getLogger(__name__)


class Grown(NamedTuple):
    """A run's log with all that has arrived.

    Attributes:
        report: The run's, with any options that were declared.
        absorbed: What the run will have read of its stores.
        found: The users to forget who were found anywhere.
    """

    log: GrowingLog
    report: dict[str, Any]
    absorbed: Absorbed
    found: list[str]


def grow(
    before: Contents, takes: Collection[str], job: UpdateJob, stores: Stores, erased: Erasures
) -> Grown:
    """Add posts, exports and tables to a run's log, less the users who are `erased` or to be."""
    report = before.report | {"data_options": job.options_for(before)}
    parts = [] if job.dataset is None else parts_of(job.dataset)
    exports = [read_later(part, report, before.log, job.reading) for part in parts]
    posts, posted_items, absorbed = stores.read()
    exported = [export.ledger.rows for export in exports]
    every = [before.log.rows, *exported, *([as_ledger(posts).rows] if posts else [])]

    # A run that kept no kinds admits any, until an update declares them or brings them.
    brings_kinds = job.declares_kinds or any(rows.kind is not None for rows in exported)
    kinds = _kinds_of(every) if before.kinds is None and brings_kinds else before.kinds
    policy = IntakePolicy(options_in(report), kinds, before.erasures)
    for export in exports:
        _require_sound(export, before, policy, job.force)

    in_run = forgetting.users_in(before)
    erased, found = forgetting.erasures_of(job.forgotten, in_run, every, erased)
    log = GrowingLog(before, policy, adds_items="text" in takes)
    log.erase(erased)
    log.add_posts(posts)
    absorbed = _without_erased(absorbed, posts, erased)
    for export in exports:
        log.add_export(export)
    log.add_posted_items(posted_items)
    columns = report["dataset"].get("reading", {}).get("columns", {})
    encoding = job.reading.get("encoding", DataOptions.encoding)
    for side, source in job.tables.items():
        known = {*getattr(log.known, f"{side}s"), *getattr(log.ledger.rows, f"{side}s")}
        text = side == "item" and "text" in takes
        table = read_features(source, side, encoding, columns.get(side, ""), None, known, text)
        log.add_table(side, table, time_written(source))
    if policy.options.listed_col:
        log.side.require_listing_times()
    return Grown(log, report, absorbed, found)


def _without_erased(absorbed: Absorbed, posts: list[PostedEvent], erased: Erasures) -> Absorbed:
    """An erasure deletes these posts from the store, and a rollback must not miss them."""
    if absorbed.keys is None or not (posts and erased):
        return absorbed
    gone = [post.key for post in posts if post.time <= erased.instant(post.user)]
    return replace(absorbed, keys=np.setdiff1d(absorbed.keys, np.array(gone, np.int64)))


def _kinds_of(parts: list[Events]) -> frozenset[str]:
    return frozenset(kind for rows in parts for kind in rows.kinds if kind)


def _require_sound(export: Export, contents: Contents, policy: IntakePolicy, force: bool) -> None:
    columns = ", ".join(f"{role} = {name!r}" for role, name in export.reading["columns"].items())
    rows = f"{export.reading['rows']:,}"
    logger.info("%s: %s rows.%s", export.name, rows, columns and f" Columns: {columns}.")
    if not (len(export.ledger) or export.unusable_rows):
        raise GraphrecError(
            f"{export.name} has no rows, which is more often a failed export than a quiet day."
        )
    trained = contents.report["dataset"].get("reading", {})
    if faults := "; ".join(faults_of(export, contents.seen, contents.log.rows, trained, policy)):
        if not force:
            raise GraphrecError(
                f"{export.name} is refused, and the run is unchanged: {faults}. If the export is "
                f"right, pass {option('force', True)}."
            )
        logger.warning("%s is accepted by force, though %s.", export.name, faults)
