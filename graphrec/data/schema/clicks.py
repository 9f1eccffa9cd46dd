"""Turning a table into labelled rows, or into rows that a model is to score."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features import values
from graphrec.core.features.values import plain
from graphrec.core.ledger import Ledger
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.sources import open_source
from graphrec.data.read.table import Table
from graphrec.data.schema.rows import PREVIEW_ROWS, Purpose, Rows
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions
from graphrec.wording import counted

logger = logging.getLogger(__name__)

_ROWS_FOR_EACH_VALUE = 10  # with fewer, a column may match the label by chance
_PREVIEW_COLUMNS = 8


def refuse_filters(options: DataOptions) -> None:
    """Refuse the options that apply only to interactions."""
    for key in ("min_count", "min_rating", "event_col", "basket_col", "keep_returned"):
        given = getattr(options, key) != getattr(DataOptions, key)
        if given and not (key == "event_col" and options.ignores_kinds):
            raise UsageError(f"{option(key)} does not apply to labelled rows.")


def read_labelled(rows: Rows) -> tuple[Ledger, list[dict[str, Any]]]:
    """Read rows with their labels and features. Also return the first few, to show."""
    labels = rows.labels("label" if "label" in rows.cells else "rating")
    columns = rows.times_and_weights()
    if not rows.purpose.later:
        require_both_classes(labels, rows.table.source)

    fields = _fields(rows)
    if "user" in fields and not ((fields["user"] != "") & (fields["item"] != "")).any():
        fields = fields.drop(columns=["user", "item"])
    if rows.purpose.context is None:
        for name in fields.columns.difference(["user", "item"], sort=False):
            if _gives_label_away(fields[name], labels):
                logger.warning("Column %r gives the label away, so it is not a feature.", name)
                del fields[name]
    if fields.columns.empty:
        raise GraphrecError(f"{rows.table.source} has no column to predict the label from.")

    events = Events.from_frame(fields, label=torch.tensor(labels), **columns)
    low_ratings = {"rejects": torch.tensor(~labels)} if rows.options.positive_from > -np.inf else {}
    shown = fields.iloc[:PREVIEW_ROWS, :_PREVIEW_COLUMNS].astype(str)
    shown["label"] = labels[:PREVIEW_ROWS].astype(int)
    return Ledger.of(events, **low_ratings), shown.to_dict("records")


def read_unlabelled(
    source: Any, options: DataOptions, context: tuple[str, ...], paired: bool
) -> tuple[Table, Events]:
    """Read rows that a model is to score. Return the table, and an event for each of its rows.

    `context` names the model's features. If it is `paired`, it also needs each user and item.
    """
    ids = {"user": options.user_col, "item": options.item_col}
    named = {role: name for role, name in ids.items() if name}
    options = replace(options, time_col="none", time_format="")
    wanted = ColumnSpec(tuple(ids) if paired else (), named=named, context=context)
    table = open_source(source, wanted, options, held_out=True)
    if lost := table.malformed():
        raise GraphrecError(
            f"{table.source} has {counted(lost, 'malformed row')}, so the scores would not line "
            f"up with the rows. Mend the file, or give the right {option('separator')}."
        )
    rows = Rows(table, wanted, options, Purpose(context=context))
    return table, Events.from_frame(_fields(rows))


def _fields(rows: Rows) -> pd.DataFrame:
    """Collect a model's columns as text: `user` and `item` if there are both, and the features.

    The label, the rating, the weight and the time are never features.
    """
    table, paired = rows.table, "user" in rows.cells and "item" in rows.cells
    columns = {role: rows.ids(role) for role in ("user", "item")} if paired else {}
    taken = {n for role, n in rows.places.items() if paired or role not in ("user", "item")}
    # A column with no name is a row number, or the result of a trailing separator.
    spare = [n for n, title in enumerate(table.names) if n not in taken and title.strip()]
    by_name = {plain(table.names[place]): place for place in spare}
    if len(by_name) < len(spare):
        raise GraphrecError(f"Two columns of {table.source} have the same name. Rename one.")
    features = rows.purpose.context
    if features is None:
        ignored = set(map(plain, rows.options.ignore_cols))
        features = tuple(table.names[n] for name, n in by_name.items() if name not in ignored)
    for title in features:
        if plain(title) not in by_name:
            message = f"{table.source} has no column {title!r}, which the model was trained on."
            raise GraphrecError(message)
        key = f"{title}:token" if title in ("user", "item") else title
        columns[key] = values.feature_texts(table.frame[by_name[plain(title)]])
    return pd.DataFrame(columns, index=rows.cells.index)


def require_both_classes(labels: np.ndarray, name: str) -> None:
    if labels.all() or not labels.any():
        raise GraphrecError(
            f"The labels of {name} are of one class: {labels.sum():,} of {len(labels):,} are 1. "
            f"Both classes are needed. Check {option('label_col')} or {option('positive_from')}, "
            "or give more rows."
        )


def without_seen(test: Events, trained: Tensor) -> Events:
    """Drop the test rows that were copied from training rows, whose hashes are `trained`.

    Equal rows also occur by chance, about as often as they do within the training rows. So they
    are left out only if they are clearly more common than that.
    """
    hashes = test.hashes()
    seen = torch.isin(hashes, trained)
    _, copies = trained.unique(return_counts=True)
    margin = 2 / len(test) ** 0.5 + 0.02  # for the noise of a small test part
    by_chance = int(copies[copies > 1].sum()) / len(trained) + margin
    copied = torch.equal(hashes.sort().values, trained.sort().values)
    if not (copied or seen.double().mean() > by_chance):
        return test
    if seen.all():
        raise GraphrecError("There is nothing to score: every test row is also a training row.")
    copied_rows = counted(int(seen.sum()), "test row")
    logger.warning("Not scored, as they are also training rows: %s.", copied_rows)
    return test.select(~seen)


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
