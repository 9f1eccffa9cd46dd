"""Wide tables, which have a row for each user and a column for each item."""

import numpy as np
import pandas as pd

from graphrec.core.features.values import NO_VALUE, numbers, texts
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.table import Table
from graphrec.errors import GraphrecError, option

_MARKS = {
    **dict.fromkeys(("x", "y", "t", "yes", "true", "✓", "✔"), 1.0),
    **dict.fromkeys(("n", "f", "no", "false", *NO_VALUE), 0.0),
}
_CELLS_AT_ONCE = 1 << 22
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 200, 200


def from_wide(table: Table, wanted: ColumnSpec, source: str) -> Table:
    """Make a row for each cell that is neither blank nor 0. Its number is the rating.

    The first column holds the users, unless `wanted` names another. If it holds marks like the
    others, each row is a basket, and they are numbered from 1. If it is named as a column of
    items is, the table is read the other way round.
    """
    side, other = "user", "item"
    if "user" in wanted.named:
        key = _named_user_column(table.names, wanted, source)
    else:
        key = next(iter(wanted.matches("user", table.names)), 0)
        if not key and wanted.matches("item", table.names[:1]):
            side, other = other, side
    places = [place for place, name in enumerate(table.names) if name.strip() and place != key]
    if not places:
        raise GraphrecError(f"{source} has no column for any item. Leave {option('format')} out.")
    owners = texts(table.frame[key]).to_numpy()
    if _is_unnamed_basket(table, key, wanted):
        side, other = "user", "item"
        places, owners = [key, *places], np.arange(1, len(owners) + 1).astype(str).astype(object)

    names = np.array([table.names[place] for place in places], object)
    rows, columns, amounts = _filled_cells(table.frame[places], names, source)
    cells = {side: owners[rows], other: names[columns], "rating": amounts}
    roles = ["user", "item", "rating"][: 2 if (amounts == 1).all() else 3]
    frame = pd.DataFrame({place: cells[role] for place, role in enumerate(roles)})
    roles[0] = wanted.named.get("user", "user")
    return Table(frame, roles, f"wide table, {table.format}", dropped=table.dropped)


def require_not_wide(table: Table, wanted: ColumnSpec, source: str) -> None:
    """Refuse a log that seems to have a column for each item, and name the format for that."""
    if wanted.required != ("user", "item") or "item" in wanted.named:
        return
    if table.labelled or len(table.names) < 3 or table.frame.shape[1] < len(table.names):
        return
    head, names = table.frame.iloc[:_SAMPLE_ROWS, :_SAMPLE_COLUMNS], table.names
    if table.guess:  # a pivot table's header may be a blank, and then items that are numbers
        if len(head) < 2 or head.iat[0, 0] != "":
            return
        head, names = head.iloc[1:], head.iloc[0].tolist()
    amounts = _amounts(head.iloc[:, 1:])
    if not amounts.size or np.isnan(amounts).any():
        return
    flags, by_user = np.isin(amounts, (0, 1)).all(), wanted.matches("user", names) == [0]
    if wanted.matches("item", names):  # an item may well be called `book`
        wide = flags and amounts.shape[1] > 3 and len(amounts) > 2
    else:
        wide = by_user or (amounts == 0).mean() >= 0.25
    if wide and (texts(head.iloc[:, 0]).is_unique or _is_unnamed_basket(table, 0, wanted)):
        raise GraphrecError(
            f"{source} seems to have a column for each item, such as {names[1]!r} and "
            f"{names[2]!r}. If so, give {option('format', 'wide')}. If one column holds "
            f"the items, name it with {option('item_col')}."
        )


def _named_user_column(names: list[str], wanted: ColumnSpec, source: str) -> int:
    place = next(iter(wanted.matches("user", names)), wanted.position("user"))
    if place is None or place not in range(len(names)):
        raise GraphrecError(
            f"{source} has no column {wanted.named['user']!r}. Choose with {option('user_col')}."
        )
    return place


def _is_unnamed_basket(table: Table, key: int, wanted: ColumnSpec) -> bool:
    """Tell whether the column that should hold users holds marks, like all the others."""
    name, column = table.names[key], table.frame[[key]].head(_SAMPLE_ROWS)
    if "user" in wanted.named or not name.strip() or wanted.matches("user", [name]):
        return False
    return bool(np.isin(_amounts(column), (0, 1)).all())


def _filled_cells(
    frame: pd.DataFrame, names: np.ndarray, source: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, the column and the number of each cell that is neither blank nor 0."""
    found, step = [], max(_CELLS_AT_ONCE // max(len(frame), 1), 1)
    for start in range(0, len(names), step):
        amounts = _amounts(frame.iloc[:, start : start + step])
        if np.isnan(amounts).any():
            row, offset = np.argwhere(np.isnan(amounts))[0]
            column = start + offset
            raise GraphrecError(
                f"Column {names[column]!r} of {source} holds {str(frame.iat[row, column])[:40]!r}, "
                "which is neither a number nor a mark such as x. Remove the columns that are no "
                f"items, and name the one of users with {option('user_col')}."
            )
        rows, columns = amounts.nonzero()
        found.append((rows, columns + start, amounts[rows, columns]))
    rows, columns, amounts = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(rows, kind="stable")
    return rows[order], columns[order], amounts[order]


def _amounts(frame: pd.DataFrame) -> np.ndarray:
    """Read cells as numbers: a mark is 1, a blank is 0, and any other text is NaN."""
    cells = texts(pd.Series(frame.to_numpy(object).ravel(), dtype=object))
    distinct = pd.Series(cells.cat.categories)
    marks = np.array([_MARKS.get(text.lower(), np.nan) for text in distinct])
    values = np.where(np.isnan(marks), numbers(distinct, "", strict=False), marks)
    return values[cells.cat.codes].reshape(frame.shape)
