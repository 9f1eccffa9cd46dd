"""Wide tables, which have a row for each user and a column for each item."""

from dataclasses import replace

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
_SAMPLE = 200  # rows, and columns


def from_wide(table: Table, wanted: ColumnSpec) -> Table:
    """Make a row for each cell that is neither blank nor 0. Its number is the rating."""
    users = wanted.places("user", table.names)
    if "user" in wanted.named and not users:
        raise wanted.question("user", [], table.names, table.source)
    key, roles = users[0] if users else 0, [wanted.named.get("user", "user"), "item", "rating"]
    places = [place for place, name in enumerate(table.names) if name.strip() and place != key]
    if not places:
        message = f"{table.source} has no column for any item. Leave {option('format')} out."
        raise GraphrecError(message)
    owners, order = texts(table.frame[key]).to_numpy(), [0, 1, 2]
    if not users and table.names[0].strip() and _are_marks(table.frame[[0]]):  # rows are baskets
        places, owners = [key, *places], np.arange(1, len(owners) + 1).astype(str).astype(object)
    elif not users and wanted.matches("item", table.names[:1]):  # rows are items
        order = [1, 0, 2]

    rows, columns, amounts = _filled_cells(table, places)
    cells = [owners[rows], np.array(table.names, object)[places][columns], amounts]
    width = 2 if (amounts == 1).all() else 3
    frame = pd.DataFrame({place: cells[order[place]] for place in range(width)})
    return replace(table, frame=frame, names=roles[:width], format=f"wide table, {table.format}")


def require_not_wide(table: Table, wanted: ColumnSpec) -> None:
    """Refuse a log in which a column of marks, under a name such as `book`, would be the items."""
    head = table.frame.iloc[:_SAMPLE, 1:_SAMPLE]
    is_whole = table.frame.shape[1] == len(table.names)
    may_be_wide = is_whole and head.shape[1] > 3 and len(head) > 2 and not table.labelled
    if may_be_wide and wanted.matches("item", table.names) and _are_marks(head):
        raise GraphrecError(
            f"{table.source} seems to have a column for each item, such as {table.names[1]!r}. If "
            f"so, give {option('format', 'wide')}. If one column holds the items, name it with "
            f"{option('item_col')}."
        )


def _filled_cells(table: Table, places: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, the column and the number of each cell that is neither blank nor 0."""
    found, step = [], max(_CELLS_AT_ONCE // max(len(table.frame), 1), 1)
    for start in range(0, len(places), step):
        amounts = _amounts(table.frame[places[start : start + step]])
        for row, offset in np.argwhere(np.isnan(amounts))[:1]:
            place = places[start + offset]
            raise GraphrecError(
                f"Column {table.names[place]!r} of {table.source} holds "
                f"{str(table.frame[place].iat[row])[:40]!r}, which is neither a number nor a mark "
                "such as x. Remove the columns that are no items, and name the one of users with "
                f"{option('user_col')}."
            )
        rows, columns = amounts.nonzero()
        found.append((rows, columns + start, amounts[rows, columns]))
    rows, columns, amounts = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(rows, kind="stable")
    return rows[order], columns[order], amounts[order]


def _are_marks(frame: pd.DataFrame) -> bool:
    return bool(np.isin(_amounts(frame.head(_SAMPLE)), (0, 1)).all())


def _amounts(frame: pd.DataFrame) -> np.ndarray:
    """Read cells as numbers: a mark is 1, a blank is 0, and any other text is NaN."""
    cells = texts(pd.Series(frame.to_numpy(object).ravel(), dtype=object))
    distinct = pd.Series(cells.cat.categories)
    marks = np.array([_MARKS.get(text.lower(), np.nan) for text in distinct])
    values = np.where(np.isnan(marks), numbers(distinct, "", strict=False), marks)
    return values[cells.cat.codes].reshape(frame.shape)
