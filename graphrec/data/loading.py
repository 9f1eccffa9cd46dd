"""From whatever the user names as their data to a `Dataset`."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphrec.core.features.values import plain
from graphrec.data.dataset import Dataset, load_own
from graphrec.data.logs.feature_files import read_features, require_matching_ids, with_features
from graphrec.data.named.catalogue import CATALOGUE, Entry, find_entry
from graphrec.data.named.loading import load_named
from graphrec.errors import UsageError, option, unknown_name
from graphrec.progress import OnProgress, silent
from graphrec.settings.data import DataOptions


def entry_for(source: Any) -> Entry | None:
    """The catalogue's entry if `source` is a name in it, and None for a user's own data."""
    if not isinstance(source, str) or (source not in CATALOGUE and Path(source).exists()):
        return None
    looks_like_a_name = not Path(source).suffix and Path(source).name == source
    return find_entry(source) if looks_like_a_name else None


def load_dataset(
    source: Any,
    options: DataOptions,
    test: Any = None,
    *,
    takes: Collection[str] = (),
    features: dict[str, Any] | None = None,
    open_test: bool = True,
    progress: OnProgress = silent,
) -> Dataset:
    """Read and split. `takes` is what the model needs or accepts, such as `label`."""
    if entry := entry_for(source):
        if test is not None:
            raise UsageError(
                f"{entry.name} has one fixed split, so {option('test')} does not apply."
            )
        data = load_named(entry, options, takes, open_test, progress)
    else:
        data = load_own(source, options, test, takes, open_test)

    in_log = data.facts.get("reading", {}).get("columns", {})
    given = {
        side: read_features(table, side, options.encoding, in_log.get(side, ""))
        for side, table in (features or {}).items()
    }
    if given and not len(data.train.users):
        raise UsageError(f"{data.name} has no users and items for the features to describe.")
    train, whole = (
        part and replace(with_features(part, given), categorical=options.categorical_cols)
        for part in (data.train, data.whole)
    )
    data = replace(data, train=train or data.train, whole=whole)
    columns, missing = list(data.train.context_names), {}
    for side, ids in (("user", data.rows.users), ("item", data.rows.items)):
        if ids.features is not None:
            missing[side] = require_matching_ids(ids.features, side, ids.text)
            columns += list(ids.features)
    for name in options.categorical_cols:
        if plain(name) not in map(plain, columns):
            raise unknown_name("categorical column", name, columns)
    return replace(data, facts=data.facts | ({"ids_without_features": missing} if missing else {}))
