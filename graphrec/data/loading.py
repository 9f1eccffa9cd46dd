"""Loading a named data set or a user's own data, with any features, as a `Dataset`."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphrec.core.features.values import plain
from graphrec.core.relations import Relations
from graphrec.data.dataset import Dataset, load_own
from graphrec.data.erasures import Erasures
from graphrec.data.given_validation import require_room_for_valid, with_validation
from graphrec.data.intake import IntakePolicy
from graphrec.data.named.catalogue import CATALOGUE, Entry, find_entry
from graphrec.data.named.loading import load_named
from graphrec.data.read.database import is_url
from graphrec.data.read.source_kinds import options_of, parts_of
from graphrec.data.schema.feature_files import read_features, require_matching_ids
from graphrec.data.side_data import SideData
from graphrec.errors import UsageError, option, unknown_name
from graphrec.progress import OnProgress, silent
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


def entry_for(source: Any) -> Entry | None:
    """Look up a source in the catalogue of named data sets. Return None for a user's own data."""
    source, *others = parts_of(source)
    if others or not isinstance(source, str) or is_url(source):
        return None
    if source not in CATALOGUE and Path(source).exists():
        return None
    looks_like_a_name = not Path(source).suffix and Path(source).name == source
    return find_entry(source) if looks_like_a_name else None


def load_dataset(
    source: Any,
    options: DataOptions,
    test: Any = None,
    *,
    valid: Any = None,
    relations: Relations | None = None,
    takes: Collection[str] = (),
    features: dict[str, Any] | None = None,
    open_test: bool = True,
    erasures: Erasures | None = None,
    progress: OnProgress = silent,
) -> Dataset:
    """Read data, and split it into a training part and a test part.

    Args:
        source: The name of a data set, or anything that `read_log` takes.
        options: How to read and split it.
        test: The test part, given likewise, instead of a split.
        valid: A validation part, likewise.
        relations: The rest of the graph that `source` was taken from.
        takes: What the model needs or accepts, such as `label` and `features`.
        features: A table of features for the side `user`, the side `item` or both.
        open_test: If false, a test file is neither downloaded nor read.
        erasures: The users whose rows must stay out.
        progress: Called as a download goes on.
    """
    if entry := entry_for(source):
        if test is not None or valid is not None:
            part = option("valid" if test is None else "test")
            raise UsageError(f"{entry.name} has one fixed split, so {part} does not apply.")
        if options.encoding != DataOptions.encoding and not features:
            logger.warning("%s does not apply to %s.", option("encoding"), entry.name)
        data = load_named(entry, options, takes, open_test, progress)
    elif valid is None:
        data = load_own(source, options, test, takes, open_test, erasures=erasures)
    else:
        require_room_for_valid(options, valid, needs_test=open_test and test is None)
        data = load_own(source, options, test, takes, open_test, has_valid=True, erasures=erasures)
        data = with_validation(data, valid, options_of(valid, source, options))

    policy = IntakePolicy(options, erasures=erasures or Erasures())
    side = _read_side_data(data, features or {}, relations, policy, "text" in takes)
    missing = _count_undescribed(data, side)
    if data.timeline:
        timeline = replace(data.timeline, side=side)
        train = timeline.described(data.train, data.side_cut)
        data = replace(data, timeline=timeline, whole=data.whole and side.describe(data.whole))
    else:
        train = side.describe(data.train)
    facts = data.facts | ({"ids_without_features": missing} if missing else {})
    return replace(data, train=train, facts=facts)


def _read_side_data(
    data: Dataset,
    sources: dict[str, Any],
    relations: Relations | None,
    policy: IntakePolicy,
    takes_text: bool,
) -> SideData:
    options, in_log = policy.options, data.facts.get("reading", {}).get("columns", {})
    ids = {"user": data.rows.users, "item": data.rows.items}
    tables = {side: ids[side].features for side in ids}  # a named data set may bring its own
    if sources and not len(data.train.users):
        raise UsageError(f"{data.name} has no users and items for the features to describe.")
    for side, source in sources.items():
        known, text = set(ids[side].tolist()), takes_text and side == "item"
        table = read_features(
            source, side, options.encoding, in_log.get(side, ""), None, known, text
        )
        tables[side] = policy.admit_table(side, table)
    relations = relations and policy.admit_relations(relations)
    found = SideData(options, tables["user"], tables["item"], relations, takes_text)
    if options.listed_col:
        found.require_listing_times()
        if data.cut is None and data.train.time is None:
            logger.warning("The log has no times, so %s does nothing.", option("listed_col"))
    columns = [*data.train.context_names]
    columns += [name for table in tables.values() if table is not None for name in table]
    for name in options.categorical_cols:
        if plain(name) not in map(plain, columns):
            raise unknown_name("categorical column", name, columns)
    return found


def _count_undescribed(data: Dataset, side: SideData) -> dict[str, int]:
    """Count the log's ids that each table lacks."""
    sides = (("user", side.users, data.rows.users), ("item", side.items, data.rows.items))
    return {
        name: require_matching_ids(table, name, ids.text[~ids.guests.numpy()])
        for name, table, ids in sides
        if table is not None
    }
