"""Excel workbooks. Only filled cells are visited, so the cost follows the content."""

import warnings
import zipfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.worksheet._reader import WorkSheetParser

from graphrec.core.features.values import cell_text
from graphrec.data.read.adjacency_list import LIST_FORMATS, as_lists, read_lists
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.headers import ROLE_SCORE, find_header, without_repeated_headers
from graphrec.data.read.layouts import find_layout
from graphrec.data.read.records import SAMPLE_ROWS
from graphrec.data.read.table import Table, require_columns, require_filled
from graphrec.data.read.unpack import require_size
from graphrec.errors import GraphrecError, option, unknown_name
from graphrec.settings.data import DataOptions

_COLUMNS_THAT_KEEP_THEIR_PLACE = 100  # further right, empty columns are closed up


class _Column(NamedTuple):
    """The filled cells of one column of a sheet."""

    rows: list[int]
    texts: list[str]


class _Grid(NamedTuple):
    cells: np.ndarray  # text, with each run of empty rows shortened to one
    dropped: Counter[str]

    def head(self) -> list[list[str]]:
        return self.cells[:SAMPLE_ROWS].tolist()


def read_workbook(path: Path, wanted: ColumnSpec, options: DataOptions) -> Table:
    """Read the sheet that `options` names, or else the only one that holds a table."""
    sheets = _read_sheets(path, options.sheet)
    grids = {name: _grid(*sheet, str(path)) for name, sheet in sheets.items() if sheet[0]}
    enough = ROLE_SCORE * max(1, len(wanted.required))
    headed = [name for name, grid in grids.items() if find_header(grid.head(), wanted)[0] >= enough]
    chosen = headed or list(grids)
    if not chosen:
        raise GraphrecError(f"{path} is empty.")
    if len(chosen) > 1:
        cure = "Save one as a file of its own" if wanted.keyed else f"Choose with {option('sheet')}"
        raise GraphrecError(f"{path} has tables in the sheets {chosen}. {cure}.")

    grid = grids[chosen[0]]
    if options.format in LIST_FORMATS:
        return read_lists(as_lists(grid.cells.tolist()), options.format, wanted)
    head = grid.head()
    layout = find_layout(head, wanted, str(path), headed=options.format == "wide")
    frame = pd.DataFrame(grid.cells[layout.first_row :], dtype=str)
    kind, dropped = f"workbook, sheet {chosen[0]!r}", layout.rows_above(head) + grid.dropped
    table = Table(frame, layout.names, kind, layout.guess, dropped)
    return without_repeated_headers(table, str(path))


def _read_sheets(path: Path, only: str) -> dict[str, tuple[dict[int, _Column], list[Any]]]:
    """Return the columns and the merged ranges of each sheet, or of the one named `only`."""
    try:
        with zipfile.ZipFile(path) as archive:
            require_size(path, sum(member.file_size for member in archive.infolist()))
        # openpyxl warns of styles and extensions that it would lose if it saved the file.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                sheets = {sheet.title: sheet for sheet in book.worksheets}
                if only and only not in sheets:
                    raise unknown_name("sheet", only, sheets)
                return {name: _read_sheet(sheets[name]) for name in ([only] if only else sheets)}
    except (GraphrecError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever damaged XML happens to cause
        raise GraphrecError(
            f"Cannot read {path} as a workbook: {error}. Save it again as .xlsx, or if it is text, "
            "end its name in .csv."
        ) from None


def _read_sheet(sheet: Any) -> tuple[dict[int, _Column], list[Any]]:
    # openpyxl's public readers make an object for every empty cell, or else omit merged ranges.
    book = sheet.parent
    columns: dict[int, _Column] = defaultdict(lambda: _Column([], []))
    with sheet._get_source() as xml:
        parser = WorkSheetParser(
            xml,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        for row, cells in parser.parse():
            if not 0 < row < 2**31:
                raise ValueError(f"it has a row {row}")
            for cell in cells:
                blank = cell["value"] is None or cell["data_type"] == "e"  # an error, such as #N/A
                if not blank and (text := cell_text(cell["value"])):
                    column = columns[cell["column"]]
                    column.rows.append(row)
                    column.texts.append(text)
    return dict(columns), list(parser.merged_cells.mergeCell if parser.merged_cells else ())


def _grid(columns: dict[int, _Column], merged: list[Any], source: str) -> _Grid:
    """Lay the cells out, without notes that stand apart from the table."""
    all_rows = _rows_of(columns)
    columns = _without_strays(columns)
    rows = _rows_of(columns)
    near = min(max(columns), _COLUMNS_THAT_KEEP_THEIR_PLACE)
    numbers = sorted({*range(1, near + 1), *columns})
    require_columns(len(numbers), source)
    require_filled(len(rows), len(numbers), sum(len(c.rows) for c in columns.values()), source)

    steps = np.diff(rows, prepend=rows[0] - 1)
    lines = np.minimum(steps, 2).cumsum() - 1
    cells = np.full((lines[-1] + 1, len(numbers)), "", object)
    places = {number: place for place, number in enumerate(numbers)}
    for number, column in columns.items():
        cells[lines[rows.searchsorted(column.rows)], places[number]] = column.texts

    # A merged cell belongs to each of its rows. Across columns it stays one cell, as a title is.
    filled_to = (0, 0)
    for column, first, last in sorted(
        (area.min_col, area.min_row, area.max_row) for area in merged
    ):
        top, bottom = rows.searchsorted([first, min(last, rows[-1]) + 1])
        if (
            column in columns
            and top < bottom
            and rows[top] == first
            and (column, first) > filled_to
        ):
            cells[lines[top:bottom], places[column]] = cells[lines[top], places[column]]
            filled_to = (column, last)

    skipped = int(np.maximum(steps - 2, 0).sum())
    return _Grid(cells, Counter({"empty": skipped, "beside the table": len(all_rows) - len(rows)}))


def _rows_of(columns: dict[int, _Column]) -> np.ndarray:
    return np.unique(np.concatenate([column.rows for column in columns.values()]))


def _without_strays(columns: dict[int, _Column]) -> dict[int, _Column]:
    """Leave out each cell that is alone in its column, with a gap between it and the table."""
    edge = max((number for number, c in columns.items() if len(c.rows) > 1), default=max(columns))
    while edge + 1 in columns:
        edge += 1
    return {number: column for number, column in columns.items() if number <= edge}
