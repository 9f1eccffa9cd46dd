"""Turning a table into labelled rows, or into rows that a click model is to score."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features import values
from graphrec.core.features.values import plain
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.table import Table
from graphrec.data.schema.roles import find_columns
from graphrec.data.schema.times import MISSING, event_times
from graphrec.errors import GraphrecError, UsageError, option, unknown_name
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_ROWS_FOR_EACH_VALUE = 10  # with fewer, a column may match the label by chance
_UNUSED_ROLES = ("label", "rating", "weight", "event", "basket")


def labelled_events(
    table: Table, wanted: ColumnSpec, options: DataOptions, name: str
) -> tuple[Events, dict[str, Any], np.ndarray]:
    """Make labelled events of a table's rows. Blank ids stay.

    Also return how they were read, and each one's place in the table.
    """
    if options.min_count > 1 or options.min_rating > -np.inf:
        raise UsageError(
            f"{option('min_count')} and {option('min_rating')} do not apply to labelled rows."
        )
    for key in ("event_col", "basket_col", "keep_returned"):
        if getattr(options, key) and not (key == "event_col" and options.ignores_kinds):
            raise UsageError(f"{option(key)} does not apply to labelled rows.")
    places = find_columns(table, wanted, options, name)
    titles = {role: table.names[place] for role, place in places.items()}
    frame = field_frame(table, places, wanted.context, options.ignore_cols, name)
    labels = read_labels(table.frame[places[wanted.required[0]]], titles, options)

    dropped, keep = Counter(table.dropped), labels.notna().to_numpy()
    dropped["no label"] = int((~keep).sum())
    columns = {}
    if "time" in places and not options.ignores_times:
        stamps = event_times(table, places["time"], options.time_format, wanted.needs_times)
        if stamps is not None and (wanted.later or len(np.unique(stamps[stamps != MISSING])) > 1):
            columns["time"] = torch.from_numpy(stamps[keep])
    if "weight" in places:
        columns["weight"] = read_weights(table.frame[places["weight"]][keep], titles["weight"])
    if "user" in frame and not ((frame["user"] != "") & (frame["item"] != "")).any():
        frame = frame.drop(columns=["user", "item"], errors="ignore")
    frame, truth = frame[keep], labels[keep].to_numpy(bool)
    if not wanted.later:
        require_both_classes(truth, name)

    if wanted.context is None:
        context = frame.columns.difference(["user", "item"], sort=False)
        leaks = [column for column in context if _gives_label_away(frame[column], truth)]
        for column in leaks:
            logger.warning("Column %r gives the label away, so it is not a feature.", column)
        frame = frame.drop(columns=leaks)
    if frame.columns.empty:
        raise GraphrecError(f"{name} has no column to predict the label from.")
    reading = table.describe(titles, dropped, merged=0)
    return (
        Events.from_frame(frame, label=torch.tensor(truth), **columns),
        reading,
        keep.nonzero()[0],
    )


def require_ignored(table: Table, ignored: tuple[str, ...]) -> None:
    """Refuse a column to ignore that the table does not have."""
    for title in ignored:
        if plain(title) not in map(plain, table.names):
            raise unknown_name("column to ignore", title, table.names)


def require_both_classes(labels: np.ndarray, name: str) -> None:
    """Refuse labels that are all 1 or all 0."""
    if labels.all() or not labels.any():
        raise GraphrecError(
            f"The labels of {name} are of one class: {labels.sum():,} of {len(labels):,} are 1. "
            f"Both classes are needed. Check {option('label_col')} or {option('positive_from')}, "
            "or give more rows."
        )


def read_labels(column: pd.Series, titles: dict[str, str], options: DataOptions) -> pd.Series:
    """Read a column of labels, or of ratings under `positive_from`, as booleans that may be NA."""
    if options.positive_from > -np.inf:
        ratings = values.numbers(column, titles.get("label") or titles["rating"], strict=True)
        labels = pd.Series(ratings >= options.positive_from, column.index, dtype="boolean")
        return labels.mask(np.isnan(ratings))
    if (labels := values.labels(column)) is None:
        found = ", ".join(map(repr, values.texts(column).unique()[:5]))
        raise GraphrecError(
            f"Column {titles['label']!r} is not binary: it holds {found}. Labels are 1 and 0; to "
            f"make them from ratings, pass {option('positive_from')}."
        )
    return labels


def read_weights(column: pd.Series, name: str) -> Tensor:
    """Read a column of weights as float32. Blank and negative ones are refused."""
    weights = values.numbers(column, name, strict=True)
    if wrong := int((~((weights >= 0) & (weights < 1e30))).sum()):
        raise GraphrecError(
            f"Column {name!r} is blank, negative or too large in {wrong:,} rows. Mend them, or "
            f"leave {option('weight_col')} out."
        )
    return torch.tensor(weights, dtype=torch.float32)


def without_seen(test: Events, trained: Tensor) -> Events:
    """Drop the test rows that were copied from training rows, whose hashes are `trained`.

    Equal rows also occur by chance, about as often as they do within the training rows. So they
    are left out only if they are clearly more common than that.
    """
    hashes = test.hashes()
    seen, repeats = torch.isin(hashes, trained), trained.unique(return_counts=True)[1]
    by_chance = (repeats[repeats > 1].sum() / len(trained)).item() + 2 / len(test) ** 0.5 + 0.02
    copied = torch.equal(hashes.sort().values, trained.sort().values)
    if not (copied or seen.double().mean() > by_chance):
        return test
    if seen.all():
        raise GraphrecError("There is nothing to score: every test row is also a training row.")
    logger.warning("%d test rows are also training rows, and are not scored.", seen.sum())
    return test.select(~seen)


def field_frame(
    table: Table,
    places: dict[str, int],
    context: tuple[str, ...] | None,
    ignored: tuple[str, ...],
    name: str,
) -> pd.DataFrame:
    """Collect a click model's columns as text: `user` and `item` if there are both, and features.

    The features are the columns named in `context`, or by default all that are not `ignored`. The
    label, the rating, the weight and the time are never among them.
    """
    paired = "user" in places and "item" in places
    columns = {
        role: values.ids(table.frame[places[role]], table.names[places[role]])
        for role in (("user", "item") if paired else ())
    }
    taken = {place for role, place in places.items() if paired or role not in ("user", "item")}
    # A column with no name is a row number, or the result of a trailing separator.
    spare = {n: title for n, title in enumerate(table.names) if n not in taken and title.strip()}
    by_name = {plain(title): place for place, title in spare.items()}
    if len(by_name) < len(spare):
        raise GraphrecError(f"Two columns of {name} have the same name. Rename one.")
    if context is None:
        require_ignored(table, ignored)
        for title in ignored:
            by_name.pop(plain(title), None)
        context = tuple(spare[place] for place in by_name.values())
    for title in context:
        if plain(title) not in by_name:
            raise GraphrecError(f"{name} has no column {title!r}, which the model was trained on.")
        key = f"{title}:token" if title in ("user", "item") else title
        columns[key] = values.feature_texts(table.frame[by_name[plain(title)]])
    return pd.DataFrame(columns, index=table.frame.index)


def unlabelled(options: DataOptions) -> DataOptions:
    """Adapt the options of a training file to rows that have no label, rating, weight or time."""
    columns: dict[str, Any] = {f"{role}_col": "" for role in _UNUSED_ROLES}
    return replace(options, **columns, time_col="none", time_format="", positive_from=-np.inf)


def _gives_label_away(column: pd.Series, labels: np.ndarray) -> bool:
    """Tell whether the label is a function of the column's value, or a threshold on its number."""
    codes = column.cat.codes.to_numpy()
    with_one, with_zero = np.unique(codes[labels]), np.unique(codes[~labels])
    if len(np.intersect1d(with_one, with_zero)):
        return False
    if len(labels) >= _ROWS_FOR_EACH_VALUE * (len(with_one) + len(with_zero)):
        return True
    numbers = np.nan_to_num(values.numbers(column, "", strict=False), nan=-np.inf)
    ones, zeros = numbers[labels], numbers[~labels]
    apart = ones.min() > zeros.max() or zeros.min() > ones.max()
    return bool(apart) and min(len(ones), len(zeros)) >= _ROWS_FOR_EACH_VALUE
