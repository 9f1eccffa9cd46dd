"""Loading a named data set or a user's own data, with any features, as a `Dataset`."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphrec.core.features.values import plain
from graphrec.core.relations import Relations
from graphrec.data.dataset import Dataset, load_own
from graphrec.data.given_validation import require_room_for_valid, with_validation
from graphrec.data.logs.database import is_url
from graphrec.data.logs.exclusion import excluded
from graphrec.data.logs.feature_files import (
    read_features,
    require_matching_ids,
    with_described_items,
    with_features,
)
from graphrec.data.logs.kinds import options_of, parts_of
from graphrec.data.named.catalogue import CATALOGUE, Entry, find_entry
from graphrec.data.named.loading import load_named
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
        data = load_own(source, options, test, takes, open_test)
    else:
        require_room_for_valid(options, valid, needs_test=open_test and test is None)
        data = load_own(source, options, test, takes, open_test, has_valid=True)
        data = with_validation(data, valid, options_of(valid, source, options))

    in_log = data.facts.get("reading", {}).get("columns", {})
    sides = {"user": data.rows.users, "item": data.rows.items}
    given = {}
    for side, source in (features or {}).items():
        known, text = set(sides[side].tolist()), "text" in takes and side == "item"
        table = read_features(
            source, side, options.encoding, in_log.get(side, ""), None, known, text
        )
        given[side] = table[~excluded(table.index, options.exclude)] if side == "item" else table
    if given and not len(data.train.users):
        raise UsageError(f"{data.name} has no users and items for the features to describe.")
    train, whole = (
        part
        and replace(
            with_features(part, given), categorical=options.categorical_cols, relations=relations
        )
        for part in (data.train, data.whole)
    )
    data = replace(data, train=train or data.train, whole=whole)
    columns, missing = list(data.train.context_names), {}
    for side, ids in (("user", data.rows.users), ("item", data.rows.items)):
        if ids.features is not None:
            missing[side] = require_matching_ids(ids.features, side, ids.text[~ids.guests.numpy()])
            columns += list(ids.features)
    for name in options.categorical_cols:
        if plain(name) not in map(plain, columns):
            raise unknown_name("categorical column", name, columns)
    if "text" in takes and "item" in given:
        train, whole = (part and with_described_items(part) for part in (data.train, data.whole))
        data = replace(data, train=train or data.train, whole=whole)
    return replace(data, facts=data.facts | ({"ids_without_features": missing} if missing else {}))
