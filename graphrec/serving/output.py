"""Rows on their way out: as a DataFrame, or streamed to a file in the format of its name."""

import logging
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TextIO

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

_BINARY = (".parquet", ".xlsx")
_AS_TEXT = {"mode": "w", "encoding": "utf-8", "newline": ""}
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


def require_format(path: Path) -> None:
    """Refuse a path whose name does not tell a format for rows."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give a file as {option('out')}.")
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"Cannot tell the format of {path}. End it in {', '.join(_WRITERS)}.")


def write_rows(blocks: Blocks, path: Path) -> int:
    """Write all blocks, and return the number of rows. The file appears whole or not at all."""
    require_format(path)
    suffix, sizes = path.suffix.lower(), []

    def counted(block: pd.DataFrame) -> pd.DataFrame:
        sizes.append(len(block))
        return block

    how: Any = {"mode": "wb"} if suffix in _BINARY else _AS_TEXT
    with writing(path), staged(path) as draft, draft.open(**how) as file:
        _WRITERS[suffix](map(counted, blocks), file)
    return sum(sizes)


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


def _write_parquet(blocks: Blocks, file: BinaryIO) -> None:
    tables = (pa.Table.from_pandas(block, preserve_index=False) for block in blocks)
    first = next(tables)
    # Before pandas 3, a column of text with no rows has no type.
    schema = pa.schema(
        [each.with_type(pa.string()) if each.type == pa.null() else each for each in first.schema]
    )
    with pq.ParquetWriter(file, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))


def _write_xlsx(blocks: Blocks, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    # Gathered first, so that what a sheet cannot hold is refused before the slow part.
    rows: list[tuple] = []
    for block in blocks:
        header = tuple(block.columns)
        rows.extend(block.itertuples(index=False, name=None))
        if len(rows) > _XLSX_ROWS:
            raise GraphrecError(f"A sheet holds {_XLSX_ROWS:,} rows. Write .csv or .parquet.")
    for text in {value for row in rows for value in row if isinstance(value, str)}:
        if ILLEGAL_CHARACTERS_RE.search(text):
            raise GraphrecError(f"A sheet cannot hold {text!r}. Write .csv or .parquet.")

    book = Workbook(write_only=True)
    sheet = book.create_sheet("recommendations")

    def text_cell(text: str) -> object:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # or "=1+1" would be stored as a formula
        return cell

    for row in (header, *rows):
        sheet.append([text_cell(value) if isinstance(value, str) else value for value in row])
    book.save(file)


_WRITERS: dict[str, Callable[[Blocks, Any], None]] = {
    ".csv": write_csv,
    ".tsv": partial(write_csv, separator="\t"),
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".json": write_json,
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
