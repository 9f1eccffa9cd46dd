"""What an update brings: the checked call, and the reading of its exports, posts and tables."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from graphrec.core.ledger import UNDATED
from graphrec.data.erasures import Erasures
from graphrec.data.export_checks import faults_of
from graphrec.data.merges import Merge, Merges
from graphrec.data.read.source_kinds import parts_of
from graphrec.data.schema.feature_files import read_features
from graphrec.data.schema.log import Export, read_later
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.runs import forgetting
from graphrec.runs.growing_log import GrowingLog
from graphrec.runs.posts import Stores
from graphrec.serving.catalogue import IdsLike, id_texts
from graphrec.settings.data import DataOptions, options_taken_by
from graphrec.settings.fields import parse
from graphrec.store.contents import Contents
from graphrec.store.inputs import time_written
from graphrec.store.posted import Absorbed, PostedEvent, as_ledger, key_of

logger = logging.getLogger(__name__)

_DECLARING = ("event_weight", "reject", "listed_col")


@dataclass(frozen=True)
class UpdateJob:
    """The sources and options of one update."""

    dataset: Any
    tables: dict[str, Any]  # of features, for the side `user`, the side `item` or both
    forgotten: list[str]
    force: bool
    reading: dict[str, Any]  # the options that say how to read this update's files
    declared: DataOptions  # those that become part of the run's intake

    @classmethod
    def checked(
        cls,
        dataset: Any,
        tables: dict[str, Any],
        forget_user: IdsLike | None,
        force: bool,
        options: dict[str, Any],
    ) -> Self:
        tables = {side: table for side, table in tables.items() if table is not None}
        given = parse(DataOptions, options, "data")
        reading = {name: value for name, value in given.items() if name not in _DECLARING}
        for name in reading:
            if name not in options_taken_by("update"):
                raise UsageError(
                    f"An update keeps the run's {option(name)}. To change it, train again."
                )
            if dataset is None and not (name == "encoding" and tables):
                raise UsageError(
                    f"{option(name)} says how to read {option('dataset')}, so give that too."
                )
        if force and dataset is None:
            logger.warning("%s does nothing without %s.", option("force", True), option("dataset"))
        declared = DataOptions(**{name: given[name] for name in _DECLARING if name in given})
        declared.check()
        forgotten = [] if forget_user is None else [each.strip() for each in id_texts(forget_user)]
        return cls(dataset, tables, forgotten, force, reading, declared)

    @property
    def declares_kinds(self) -> bool:
        return bool(self.declared.event_weight or self.declared.reject)

    @property
    def is_empty(self) -> bool:
        asks = self.tables or self.forgotten or self.declares_kinds or self.declared.listed_col
        return self.dataset is None and not asks

    def require_taken_by(self, model: str, takes: Collection[str]) -> None:
        if self.tables and "features" not in takes:
            raise UsageError(f"{model} takes no features.")
        if self.declared.weighs_kinds and "weight" not in takes:
            raise UsageError(f"{model} takes no weights. Declare a kind with a weight of 1.")

    def options_for(self, contents: Contents) -> dict[str, Any]:
        """Add what is declared to a run's `data_options`. A kind that it has gets a new meaning."""
        old, new = contents.policy.options, self.declared
        redeclared = {*new.weights_by_kind, *(kind.strip().casefold() for kind in new.reject)}
        weights = zip(old.event_weight, old.weights_by_kind, strict=True)
        kept_weights = [text for text, kind in weights if kind not in redeclared]
        kept_rejects = [kind for kind in old.reject if kind.strip().casefold() not in redeclared]
        merged = {
            "event_weight": sorted({*kept_weights, *new.event_weight}),
            "reject": sorted({*kept_rejects, *new.reject}),
        }
        options = dict(contents.record.data_options)
        for name, texts in merged.items():
            if texts != sorted({*getattr(old, name)}):
                options[name] = texts
        return options | {"listed_col": new.listed_col} if new.listed_col else options


def take_in(
    before: Contents, job: UpdateJob, stores: Stores, erased: Erasures, takes_text: bool
) -> tuple[GrowingLog, list[str]]:
    """Add posts, exports and tables to a run's log, less the users who are `erased` or to be.

    Also return those of the users to forget who were found anywhere.
    """
    record = before.record.replace(data_options=job.options_for(before))
    parts = [] if job.dataset is None else parts_of(job.dataset)
    options, reading = record.data_options, record.dataset.reading
    exports = [read_later(part, before.log, options, reading, job.reading) for part in parts]
    posts, posted_items, absorbed = stores.read()
    exported = [export.ledger.rows for export in exports]
    all_rows = [before.log.rows, *exported, *([as_ledger(posts).rows] if posts else [])]
    posted_merges = stores.merges()
    merges, in_run = Merges(posted_merges), forgetting.users_in(before)
    elsewhere = stores.served_among(job.forgotten) | merges.users
    earlier = erased
    erased, forgotten = forgetting.erasures_of(job.forgotten, in_run, elsewhere, all_rows, erased)
    erased = merges.with_guests(erased)
    _warn_of_merged_guests(job.forgotten, merges, erased)

    # A run that kept no kinds admits any, until an update declares them or brings them.
    kinds = before.kinds
    if kinds is None and (job.declares_kinds or any(rows.kind is not None for rows in exported)):
        kinds = frozenset(kind for rows in all_rows for kind in rows.kinds if kind)
    absorbed = _without_erased(absorbed, posts, erased)
    absorbed = _with_merges(absorbed, posted_merges, erased)
    contents = replace(before, record=record, kinds=kinds, absorbed=absorbed)
    for export in exports:
        _require_sound(export, contents, job.force)

    log = GrowingLog(contents, adds_items=takes_text)
    log.erase(earlier)
    log.merge(merges, Merges(before.absorbed.lacking(posted_merges)))
    log.erase(erased)
    log.add_posts(posts)
    for export in exports:
        log.add_export(export)
    log.add_posted_items(posted_items)
    _add_tables(log, job, record.dataset.columns)
    return log, forgotten


def _warn_of_merged_guests(users: list[str], merges: Merges, erased: Erasures) -> None:
    for user in users:
        if (owner := merges.owner(user, UNDATED)) != user and owner not in erased:
            message = "%r was merged into %r, who keeps those events unless you forget them too."
            logger.warning(message, user, owner)


def _add_tables(log: GrowingLog, job: UpdateJob, log_columns: dict[str, str]) -> None:
    encoding = job.reading.get("encoding", DataOptions.encoding)
    for side, source in job.tables.items():
        known = {*getattr(log.known, f"{side}s"), *getattr(log.ledger.rows, f"{side}s")}
        text = side == "item" and log.side.adds_items
        in_log, missing = log_columns.get(side, ""), log.policy.options.missing
        table = read_features(source, side, encoding, in_log, None, known, text, missing)
        log.add_table(side, table, time_written(source))
    if log.policy.options.listed_col:
        log.side.require_listing_times()


def _without_erased(absorbed: Absorbed, posts: list[PostedEvent], erased: Erasures) -> Absorbed:
    """Forget the keys of the posts that an erasure deletes, lest a rollback take them as lost."""
    if absorbed.keys is None or not (posts and erased):
        return absorbed
    gone = [post.key for post in posts if post.time <= erased.instant(post.user)]
    return replace(absorbed, keys=np.setdiff1d(absorbed.keys, np.array(gone, np.int64)))


def _with_merges(absorbed: Absorbed, merges: list[Merge], erased: Erasures) -> Absorbed:
    """Add the merges' keys, less those of the merges that an erasure deletes."""
    if absorbed.keys is None or not merges:
        return absorbed
    keys = np.array([key_of(*merge) for merge in merges], np.int64)
    gone = keys[[merge.is_erased(erased) for merge in merges]]
    return replace(absorbed, keys=np.setdiff1d(np.union1d(absorbed.keys, keys), gone))


def _require_sound(export: Export, contents: Contents, force: bool) -> None:
    columns = ", ".join(f"{role} = {name!r}" for role, name in export.reading["columns"].items())
    rows = f"{export.reading['rows']:,}"
    logger.info("%s: %s rows.%s", export.name, rows, columns and f" Columns: {columns}.")
    if not (len(export.ledger) or export.unusable_rows):
        raise GraphrecError(
            f"{export.name} has no rows, which is more often a failed export than a quiet day."
        )
    trained, policy = contents.record.dataset.reading, contents.policy
    if faults := "; ".join(faults_of(export, contents.seen, contents.log.rows, trained, policy)):
        if not force:
            raise GraphrecError(
                f"{export.name} is refused, and the run is unchanged: {faults}. If the export is "
                f"right, pass {option('force', True)}."
            )
        logger.warning("%s is accepted by force, though %s.", export.name, faults)
