"""Rows on their way out: as a DataFrame, or streamed to a file in the format of its name."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from graphrec.errors import GraphrecError, UsageError, option
from graphrec.files import staged, writing

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # pandas 2
    create_dataframe_from_blocks = None

logger = logging.getLogger(__name__)

Blocks = Iterable[pd.DataFrame]

_XLSX_ROWS = 1_048_575
_FORMULA = r"[=@]|[+-](?!\d+(\.\d+)?$)"  # a plain signed number is no formula
_TEXT = pd.Index(["text"]).dtype  # Arrow's strings from pandas 3 on, and objects before


def list_frame(columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Wrap columns without copying them. The usual constructor takes longer than ranking a list."""
    cells = {name: _text(each) if each.dtype == object else each for name, each in columns.items()}
    index = pd.RangeIndex(len(columns["item"]))
    if create_dataframe_from_blocks is None:
        return pd.DataFrame(cells, index, copy=False)
    blocks = [
        (each[None] if isinstance(each, np.ndarray) else each, np.array([place]))
        for place, each in enumerate(cells.values())
    ]
    return create_dataframe_from_blocks(blocks, index, _header(tuple(columns)).view())


@cache
def _header(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def _text(values: np.ndarray) -> Any:
    if not isinstance(_TEXT, pd.StringDtype) or _TEXT.storage != "pyarrow":
        return values
    return pd.arrays.ArrowStringArray(pa.array(values, pa.large_string()), dtype=_TEXT)


def writer_for(path: Path) -> Callable[[Blocks, Path], None]:
    """Choose how to write a file from its name, and refuse a name that will not do."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give a file as {option('out')}.")
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"Cannot tell the format of {path}. End it in {', '.join(_WRITERS)}.")
    return _WRITERS[path.suffix.lower()]


def write_rows(blocks: Blocks, path: Path) -> int:
    """Write all blocks, and return the number of rows. The file appears whole or not at all."""
    write, rows = writer_for(path), 0

    def counted() -> Iterator[pd.DataFrame]:
        nonlocal rows
        for block in blocks:
            rows += len(block)
            yield block

    with writing(path), staged(path) as draft:
        write(counted(), draft)
    return rows


def write_csv(blocks: Blocks, file: TextIO, separator: str = ",") -> None:
    """Write text unchanged, and warn if a spreadsheet would take some of it for a formula."""
    formula = None
    for number, block in enumerate(blocks):
        file.write(_csv_text(block, separator, header=number == 0))
        formula = formula or _first_formula(block)
    if formula:
        logger.warning(
            "A spreadsheet would open %r as a formula. Write .xlsx to keep it as text.", formula
        )


def _csv_text(block: pd.DataFrame, separator: str, header: bool) -> str:
    """Format rows that end in a line feed, with any cell that holds a line break in quotes."""
    # Before Python 3.13, `csv` quotes a carriage return only if the lines end in one.
    text = block.to_csv(sep=separator, header=header, index=False, lineterminator="\r\n")
    pieces = text.split('"')  # every other piece is outside the quotes
    pieces[::2] = [piece.replace("\r\n", "\n") for piece in pieces[::2]]
    return '"'.join(pieces)


def write_json(blocks: Blocks, file: TextIO) -> None:
    """Write all blocks as one JSON list of rows."""
    file.write("[")
    for number, block in enumerate(block for block in blocks if len(block)):
        file.write((", " if number else "") + block.to_json(orient="records")[1:-1])
    file.write("]\n")


def _write_json_lines(blocks: Blocks, file: TextIO) -> None:
    file.writelines(block.to_json(orient="records", lines=True) for block in blocks if len(block))


def _first_formula(block: pd.DataFrame) -> str | None:
    for name in block.select_dtypes(exclude=["number", "bool"]):
        texts = pd.Series(block[name].unique(), dtype=object)
        if (suspects := texts.str.match(_FORMULA)).any():
            return texts[suspects].iloc[0]
    return None


def _as_text(write: Callable[[Blocks, TextIO], None]) -> Callable[[Blocks, Path], None]:
    def write_path(blocks: Blocks, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            write(blocks, file)

    return write_path


def _write_parquet(blocks: Blocks, path: Path) -> None:
    tables = (pa.Table.from_pandas(block, preserve_index=False) for block in blocks)
    first = next(tables)
    # Before pandas 3, a column of text with no rows has no type.
    schema = pa.schema(
        [each.with_type(pa.string()) if each.type == pa.null() else each for each in first.schema]
    )
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))


def _write_xlsx(blocks: Blocks, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    # Gathered first, so that what a sheet cannot hold is refused before the slow part.
    rows: list[tuple] = []
    for block in blocks:
        header = tuple(block.columns)
        rows.extend(block.itertuples(index=False, name=None))
        if len(rows) > _XLSX_ROWS:
            raise GraphrecError(
                f"A sheet holds {_XLSX_ROWS:,} rows. Write .csv or .parquet instead."
            )
    for text in {value for row in rows for value in row if isinstance(value, str)}:
        if ILLEGAL_CHARACTERS_RE.search(text):
            raise GraphrecError(f"A sheet cannot hold {text!r}. Write .csv or .parquet instead.")

    book = Workbook(write_only=True)
    sheet = book.create_sheet("recommendations")

    def text_cell(text: str) -> object:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # or "=1+1" would be stored as a formula
        return cell

    for row in (header, *rows):
        sheet.append([text_cell(value) if isinstance(value, str) else value for value in row])
    book.save(path)


_WRITERS = {
    ".csv": _as_text(write_csv),
    ".tsv": _as_text(lambda blocks, file: write_csv(blocks, file, "\t")),
    ".jsonl": _as_text(_write_json_lines),
    ".ndjson": _as_text(_write_json_lines),
    ".json": _as_text(write_json),
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
