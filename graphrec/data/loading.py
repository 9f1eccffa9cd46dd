"""Loading a named data set or a user's own data, with any features, as a `Dataset`."""

import logging
from collections.abc import Collection
from dataclasses import replace

from graphrec.core.features.values import plain
from graphrec.data.dataset import Dataset
from graphrec.data.intake import IntakePolicy
from graphrec.data.named.loading import load_named
from graphrec.data.own_log import load_own
from graphrec.data.schema.feature_files import read_features, require_matching_ids
from graphrec.data.side_data import SideData
from graphrec.data.sources import DataSources, entry_for
from graphrec.errors import UsageError, option, unknown_name
from graphrec.progress import OnProgress, silent
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


def load_dataset(
    sources: DataSources,
    policy: IntakePolicy,
    takes: Collection[str] = (),
    open_test: bool = True,
    progress: OnProgress = silent,
) -> Dataset:
    """Read data, and split it into a training part and a test part.

    `takes` is what the model accepts, such as `label` and `features`. Without `open_test`, a test
    file is neither downloaded nor read.
    """
    if entry := entry_for(sources.dataset):
        if sources.test is not None or sources.valid is not None:
            part = option("valid" if sources.test is None else "test")
            raise UsageError(f"{entry.name} has one fixed split, so {part} does not apply.")
        if policy.options.encoding != DataOptions.encoding and not sources.features:
            logger.warning("%s does not apply to %s.", option("encoding"), entry.name)
        data = load_named(entry, policy.options, takes, open_test, progress)
    else:
        data = load_own(sources, policy, takes, open_test)

    side = _read_side_data(data, sources, policy, takes)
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
    data: Dataset, sources: DataSources, policy: IntakePolicy, takes: Collection[str]
) -> SideData:
    """Read the tables of features and any further edges, through the same intake as the log."""
    options, takes_text = policy.options, "text" in takes
    log_columns = data.facts.get("reading", {}).get("columns", {})
    ids = {"user": data.rows.users, "item": data.rows.items}
    tables = {side: ids[side].features for side in ids}  # a named data set may bring its own
    if sources.features and not len(data.train.users):
        raise UsageError(f"{data.name} has no users and items for the features to describe.")
    for side, source in sources.features.items():
        known, text = set(ids[side].tolist()), takes_text and side == "item"
        in_log, missing = log_columns.get(side, ""), options.missing
        table = read_features(source, side, options.encoding, in_log, None, known, text, missing)
        tables[side] = policy.admit_table(side, table)
    relations = None
    if sources.relations and "relations" in takes:
        relations = policy.admit_relations(sources.relations)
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
