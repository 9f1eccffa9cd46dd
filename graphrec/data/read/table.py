"""A table as it was read, before its columns get roles, and the limits on its size."""

from collections import Counter
from dataclasses import dataclass, field, replace

import pandas as pd

from graphrec.core.features import values
from graphrec.data.read.columns import ColumnSpec
from graphrec.errors import GraphrecError, TooLarge, option

MALFORMED, NOT_JSON = "wrong number of fields", "not a JSON object"
BY_POSITION = "the columns given by position"

MAX_ROWS = 500_000_000
MAX_COLUMNS = 20_000  # more than a spreadsheet can hold
_MAX_SPARSE_CELLS, _LEAST_FILLED = 20_000_000, 0.01


@dataclass
class Table:
    """The cells of a source, the names of its columns, and what was left out while reading it."""

    source: str  # its name in messages
    frame: pd.DataFrame  # its columns are numbered from 0
    names: list[str]
    format: str
    guess: str | None = None  # the layout that was assumed, if there was no header
    dropped: Counter[str] = field(default_factory=Counter)  # rows left out, by cause
    labelled: bool = False  # the layout itself says that the first column is a label
    lengths: tuple[int, ...] = ()  # the number of rows from each source, if several were joined

    def malformed(self) -> int:
        return self.dropped[MALFORMED] + self.dropped[NOT_JSON]

    def option_for(self, role: str, place: int) -> str:
        """Spell the option that gives a column a role, for a message."""
        return option(f"{role}_col", str(place + 1) if self.guess else self.names[place])


def numbered(width: int) -> list[str]:
    return [f"column {number + 1}" for number in range(width)]


def joined(tables: list[Table], wanted: ColumnSpec) -> Table:
    """Put tables below one another, matching their columns by name.

    A column that only some have is blank in the others, or an error if it is needed.
    """
    if len(tables) == 1:
        return tables[0]
    require_rows(sum(len(table.frame) for table in tables), "The data")
    layouts = [_places_by_name(table.names) for table in tables]
    titles: dict[tuple[str, int], str] = {}
    for table, layout in zip(tables, layouts, strict=True):
        for key, place in layout.items():
            titles.setdefault(key, table.names[place])

    names = list(titles.values())
    ids = {*wanted.matches("user", names), *wanted.matches("item", names)}
    times = wanted.matches("time", names) if "time" in wanted.roles else []
    needed = {n for role in (*wanted.required, *wanted.named) for n in wanted.places(role, names)}
    needed |= set(times) if wanted.is_log else set(range(len(names)))
    columns = {}
    for place, key in enumerate(titles):
        pieces = []
        for table, layout in zip(tables, layouts, strict=True):
            if key not in layout and key[0] and place in needed:
                is_time = place in times and wanted.is_log
                cure = f", or pass {option('time_col', 'none')}" if is_time else ""
                raise GraphrecError(
                    f"{table.source} has no column {names[place]!r}, unlike other parts. Give all "
                    f"the same columns{cure}."
                )
            pieces.append(table.frame.get(layout.get(key, -1)))
        if any(piece is not None for piece in pieces):  # of Parquet, only some columns are loaded
            columns[place] = _stacked(pieces, tables, names[place], place in ids)
    return replace(
        tables[0],
        frame=pd.DataFrame(columns, copy=False),
        names=names,
        format=" and ".join(dict.fromkeys(table.format for table in tables)),
        guess=next((table.guess for table in tables if table.guess), None),
        dropped=sum((table.dropped for table in tables), Counter[str]()),
    )


def _places_by_name(names: list[str]) -> dict[tuple[str, int], int]:
    """Key each column by its plain name, and the number of earlier columns with that name."""
    seen, places = Counter[str](), {}
    for place, name in enumerate(map(values.plain, names)):
        places[name, seen[name]] = place
        seen[name] += 1
    return places


def _stacked(pieces: list[pd.Series], tables: list[Table], name: str, is_id: bool) -> pd.Series:
    """Join the pieces of a column. A piece that is None is blank."""
    if len({None if piece is None else str(piece.dtype) for piece in pieces}) > 1:
        # They become text, since pandas would round whole numbers to floats.
        for number, piece in enumerate(pieces):
            cells = pd.Series("", tables[number].frame.index) if piece is None else piece
            cells = values.ids(cells, name) if is_id else values.feature_texts(cells)
            pieces[number] = cells.astype(str)
    kinds = [piece.dtype for piece in pieces]
    categorical = all(isinstance(kind, pd.CategoricalDtype) and not kind.ordered for kind in kinds)
    if categorical and len({str(kind.categories.dtype) for kind in kinds}) == 1:
        return pd.Series(pd.api.types.union_categoricals(pieces))  # `concat` would spell them out
    return pd.concat(pieces, ignore_index=True)


def require_rows(count: int, source: object) -> None:
    if count > MAX_ROWS:
        raise TooLarge(f"{source} has over {MAX_ROWS:,} rows, which is the limit. Select fewer.")


def require_columns(count: int, source: str) -> None:
    if count > MAX_COLUMNS:
        raise TooLarge(
            f"{source} has over {MAX_COLUMNS:,} columns, which is the limit. Save only the columns "
            "that are needed, with a row for each interaction."
        )


def require_filled(rows: int, columns: int, filled: int, source: str) -> None:
    """Refuse a few scattered cells that would take a huge table to hold."""
    if rows * columns > max(_MAX_SPARSE_CELLS, filled / _LEAST_FILLED):
        raise TooLarge(
            f"{source} spreads {filled:,} values over {rows:,} rows and {columns:,} columns, and "
            f"the limit is {_MAX_SPARSE_CELLS:,} cells where under {_LEAST_FILLED:.0%} are filled. "
            "Save only the table, without any cells that lie far from it."
        )
