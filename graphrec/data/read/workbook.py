"""Workbooks of Excel and LibreOffice, read by python-calamine."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import python_calamine as calamine

from graphrec.core.features.values import id_text
from graphrec.data.read.columns import ONE_ID, ColumnSpec
from graphrec.data.read.header import find_header, find_layout
from graphrec.data.read.lists import LIST_FORMATS, read_lists
from graphrec.data.read.table import Table, require_filled
from graphrec.data.read.unpack import DAMAGED, require_size
from graphrec.errors import GraphrecError, option, unknown_name
from graphrec.settings.data import DataOptions

_SAMPLE_ROWS = 500
_COLUMNS_KEPT_IN_PLACE = 100  # further right, empty columns are closed up
_XLSX_CELL = re.compile(  # a filled one, from its opening tag to its closing one
    rb'<(?:\w+:)?c (?:[^<>]* )?r="(?P<column>[A-Z]{1,3})(?P<row>\d{1,9})"[^<>]*(?<!/)>'
    rb"(?:[^<]++|<(?!/?(?:\w+:)?c\b))++</(?:\w+:)?c>"
)
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s/>])([^<>]*)")


def read_workbook(path: Path, wanted: ColumnSpec, options: DataOptions) -> Table:
    """Read the sheet that `options` names, or else the only one that holds a table."""
    sheets, source = _read_sheets(path, options.sheet), str(path)
    headers = {}
    for name, cells in sheets.items():
        header = find_header(cells[:_SAMPLE_ROWS].tolist(), wanted)
        if header is not None:
            headers[name] = header
    enough = ONE_ID * len(wanted.required)
    chosen = [n for n, row in headers.items() if wanted.header_score(sheets[n][row]) >= enough]
    name, *others = chosen or sheets
    if others:
        cure = "Save one as a file of its own" if wanted.keyed else f"Choose with {option('sheet')}"
        raise GraphrecError(f"{path} has tables in the sheets {[name, *others]}. {cure}.")

    cells = sheets[name]
    if options.format in LIST_FORMATS:
        lists = pa.array(cells.tolist(), pa.list_(pa.large_string()))
        return read_lists(lists, options.format, source)
    sample = cells[:_SAMPLE_ROWS].tolist()
    layout = find_layout(sample, headers.get(name), wanted, source, options.format == "wide")
    frame = pd.DataFrame(cells[layout.first_row :], dtype=str)
    return layout.table(source, frame, f"workbook, sheet {name!r}", Counter())


def _read_sheets(path: Path, only: str) -> dict[str, np.ndarray]:
    """Read each sheet that is not empty, or the one named `only`."""
    try:
        with _within_limits(path) as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            worksheet = calamine.SheetTypeEnum.WorkSheet  # and not a chart
            names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == worksheet]
            if only and only not in names:
                raise unknown_name("sheet", only, names)
            sheets = {name: _read_sheet(book, name) for name in ([only] if only else names)}
    except BaseException as error:
        # A panic in Rust arrives as a BaseException, whose class cannot be imported.
        panic = type(error).__name__ == "PanicException"
        damaged = panic or isinstance(error, (calamine.CalamineError, *DAMAGED))
        if not damaged or isinstance(error, GraphrecError):
            raise
        raise GraphrecError(
            f"Cannot read {path} as a workbook: {error}. Save it again as .xlsx, or if it is text, "
            "end its name in .csv."
        ) from None
    if not any(cells.size for cells in sheets.values()):
        raise GraphrecError(f"{path} is empty.")
    return {name: cells for name, cells in sheets.items() if cells.size}


def _read_sheet(book: calamine.CalamineWorkbook, name: str) -> np.ndarray:
    """Spell a sheet's cells as text. Of each run of empty rows, one stays."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # in .ods
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    cells = np.array(sheet.to_python(skip_empty_area=False), object, ndmin=2)
    filled = cells != ""
    cells[filled] = [_cell_text(value) for value in cells[filled]]
    filled = cells != ""  # some held only spaces
    if not filled.any():
        return cells[:0]

    # A merged cell belongs to each of its rows. Across columns it stays one cell, as a title is.
    in_use = filled.any(axis=1)
    for (first, column), (last, _) in merged:
        if first < len(cells) and column < cells.shape[1]:
            cells[first : last + 1, column][in_use[first : last + 1]] = cells[first, column]
    follows_a_row = np.append(False, in_use[:-1])
    counts = filled.sum(axis=0)
    columns = [n for n in range(_table_width(counts)) if counts[n] or n < _COLUMNS_KEPT_IN_PLACE]
    return cells[in_use | follows_a_row][:, columns]


def _table_width(counts: np.ndarray) -> int:
    """Given each column's number of cells, count the columns before any lone cells to the right."""
    last = np.flatnonzero(counts >= min(counts.max(), 2))[-1]
    return int(last + np.append(counts[last:], 0).argmin())


def _cell_text(value: Any) -> str:
    if type(value) is date:  # calamine gives a time at midnight as a day
        return f"{value} 00:00:00"
    if isinstance(value, float) and abs(value) >= 2**53:  # its last digits are lost, so show that
        return f"{value:.16E}"
    return id_text(value).strip()


def _within_limits(path: Path) -> IO[bytes]:
    """Open a workbook once it is measured, as calamine holds every cell up to the farthest."""
    if not zipfile.is_zipfile(path):  # an .xls sheet has at most 17 million cells
        return path.open("rb")
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as checked:
        require_size(path, sum(member.file_size for member in archive.infolist()))
        for name in dict.fromkeys(archive.namelist()):
            xml = archive.read(name)
            if name == "content.xml":
                _require_compact(np.fromiter(_ods_cells(xml, path), (int, 2)), path)
            checked.writestr(name, _without_lone_cells(xml, path))
    copy.seek(0)
    return copy


def _without_lone_cells(xml: bytes, path: Path) -> bytes:
    """Empty the lone cells to the right of an .xlsx sheet's table, and measure the others."""
    cells = np.fromiter(map(_xlsx_place, _XLSX_CELL.finditer(xml)), (int, 2))
    width = _table_width(np.bincount(cells[:, 1] - 1)) if len(cells) else 0
    in_table = cells[:, 1] <= width
    _require_compact(cells[in_table], path)
    if in_table.all():
        return xml
    return _XLSX_CELL.sub(lambda cell: cell[0] if _xlsx_place(cell)[1] <= width else b"", xml)


def _require_compact(cells: np.ndarray, path: Path) -> None:
    rows, columns = cells.max(axis=0, initial=0).tolist()
    require_filled(rows, columns, len(cells), f"A sheet of {path}")


def _xlsx_place(cell: re.Match[bytes]) -> tuple[int, int]:
    """Return a cell's row and column, counting from 1."""
    column = 0
    for letter in cell["column"]:
        column = 26 * column + letter - ord("A") + 1
    return int(cell["row"]), column


def _ods_cells(xml: bytes, path: Path) -> Iterator[tuple[int, int]]:
    """Yield each filled cell's row and column. A tag may stand for a run of rows or cells."""
    row = column = 0
    for tag in _ODS_TAG.finditer(xml):
        name, attributes = tag.groups()
        repeated = re.search(rb'-repeated="(\d{1,9})', attributes)
        count = int(repeated[1]) if repeated else 1
        if name == b"table":
            row = 0
        elif name == b"table-row":
            row, column = row + count, 0
        else:
            column += count
        if re.search(rb'rows-spanned="(?!1")', attributes):  # calamine does not report these
            raise GraphrecError(f"{path} has cells merged down a column. Save it as .xlsx.")
        if b"value-type" in attributes:
            yield row, column
