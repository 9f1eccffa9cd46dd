"""JSON as a table: an object for each row, either one on each line or all in a list."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import pandas as pd

from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.headers import ROLE_SCORE
from graphrec.data.read.table import NOT_JSON, Table, require_columns, require_filled
from graphrec.errors import GraphrecError

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # numbers may be ids, so they stay text
_SPACE = re.compile(r"\s*")
_ROWS_THAT_NAME_COLUMNS = 1000  # a key that first appears later is kept only under a usual name


def looks_like_json(text: str) -> bool:
    """Tell whether a text starts with a JSON object, or a list of objects or lists."""
    return bool(re.match(r'\s*+(?:(?:\[\s*+)?\{\s*+"|\[\s*+\[\s*+["\d]|\[\s*+\]\s*+\Z)', text))


def flat_list(text: str) -> list[str] | None:
    """Return the members of a JSON list of text and numbers, or None for any other text."""
    members = _parse(text)
    flat = isinstance(members, list) and all(isinstance(member, str) for member in members)
    return [_mended(member).strip() for member in members] if flat else None


def read_json(text: str, wanted: ColumnSpec, source: str) -> Table:
    """Read objects as rows and their keys as columns. Anything else is counted and left out."""
    is_usual = cache(lambda key: bool(wanted.header_score([key])))
    records, kind = _records(text, wanted)
    columns: dict[str, list[Any]] = {}
    rows = broken = filled = 0
    for record in records:
        if not isinstance(record, dict):
            broken += 1
            continue
        filled += len(record)
        for key, value in record.items():
            if (column := columns.get(key)) is None:
                if rows >= _ROWS_THAT_NAME_COLUMNS and not is_usual(key):
                    continue
                column = columns[key] = []
                require_columns(len(columns), source)
            if len(column) < rows:
                require_filled(rows, len(columns), filled, source)
                column.extend([None] * (rows - len(column)))
            column.append(_mended(value) if isinstance(value, str) else value)
        rows += 1
    if broken >= rows:
        raise GraphrecError(
            f"{source} should hold one JSON object on each line, or a list of them, such as "
            '[{"user": "u1", "item": "tea"}].'
        )
    require_filled(rows, len(columns), filled, source)
    cells = {n: pd.Series(values, dtype=object) for n, values in enumerate(columns.values())}
    frame = pd.DataFrame(cells).reindex(range(rows))
    return Table(frame, list(map(_mended, columns)), kind, dropped=Counter({NOT_JSON: broken}))


def _records(text: str, wanted: ColumnSpec) -> tuple[Iterable[Any], str]:
    """Return the values that should be rows, with None for a broken one, and the format's name."""
    values = _values(text)
    first = next(values, None)
    if isinstance(first, list):  # lists follow one another where exports were joined
        lists = (value if isinstance(value, list) else [value] for value in (first, *values))
        return (record for records in lists for record in records), "JSON"
    if isinstance(first, dict) and not list(islice(values, 1)):
        # A web service's answer, such as {"count": 2, "orders": [{...}, {...}]}.
        lists = (v for v in first.values() if isinstance(v, list) and v and isinstance(v[0], dict))
        if len(found := list(lists)) == 1 and wanted.header_score(list(first)) < ROLE_SCORE:
            return found[0], "JSON"
        return [first], "JSON lines"
    return map(_parse, filter(str.strip, text.split("\n"))), "JSON lines"


def _values(text: str) -> Iterator[Any]:
    """Yield the JSON values that follow one another in a text. A broken one is None, and last."""
    position = 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            yield None
            return
        yield value


def _parse(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None


def _mended(text: str) -> str:
    """Escape half of a surrogate pair, as left by text cut within an emoji. No table stores it."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
