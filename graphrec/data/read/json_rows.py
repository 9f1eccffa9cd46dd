"""JSON as a table: an object for each row, either one on each line or all in a list."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import pandas as pd

from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.header import ONE_ID
from graphrec.data.read.table import NOT_JSON, Table, require_columns, require_filled
from graphrec.errors import GraphrecError, option

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # numbers may be ids, so they stay text
_NOT_SPACE = re.compile(r"\S")
_ROWS_THAT_NAME_COLUMNS = 1000  # a key that first appears later is kept only under a usual name
_SURROGATES = re.compile(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")


def looks_like_json(text: str) -> bool:
    """Tell whether a text starts with a JSON object, or a list of objects or lists."""
    return bool(re.match(r'\s*+(?:(?:\[\s*+)?\{\s*+"|\[\s*+\[\s*+["\d]|\[\s*+\]\s*+\Z)', text))


def flat_list(text: str) -> list[str] | None:
    """Return the members of a JSON list of text and numbers, or None for any other text."""
    members = _parse(_without_half_characters(text))
    flat = isinstance(members, list) and all(isinstance(member, str) for member in members)
    return [member.strip() for member in members] if flat else None


def read_json(text: str, wanted: ColumnSpec, source: str, unnest: bool) -> Table:
    """Read objects as rows and their keys as columns. Anything else is counted and left out.

    With `unnest`, nested objects become columns too, if the outer keys lack a wanted column.
    """
    records, kind = _records(_without_half_characters(text), wanted)
    dropped = Counter[str]()

    def objects() -> Iterator[dict[str, Any]]:
        for record in records:
            if isinstance(record, dict):
                yield record
            else:
                dropped[NOT_JSON] += 1

    frame = _as_frame(objects(), "", wanted, source)
    if dropped[NOT_JSON] >= len(frame):
        raise GraphrecError(
            f"{source} should hold one JSON object on each line, or a list of them, such as "
            '[{"user": "u1", "item": "tea"}].'
        )
    while unnest and (key := _key_to_open(frame, wanted, source)):
        frame = _opened(frame, key, wanted, source)
    names = frame.columns.tolist()
    return Table(frame.set_axis(range(len(names)), axis=1), names, kind, dropped=dropped)


def _records(text: str, wanted: ColumnSpec) -> tuple[Iterable[Any], str]:
    """Return the values that should be rows, with None for a broken one, and the format's name."""
    values = _values(text)
    first = next(values, None)
    if isinstance(first, list):  # lists follow one another where exports were joined
        lists = (value if isinstance(value, list) else [value] for value in (first, *values))
        return (record for records in lists for record in records), "JSON"
    if isinstance(first, dict) and not list(islice(values, 1)):
        # A web service's answer, such as {"count": 2, "orders": [{...}, {...}]}.
        found = list(filter(_is_list_of_objects, first.values()))
        if len(found) == 1 and wanted.header_score(list(first)) < ONE_ID:
            return found[0], "JSON"
        return [first], "JSON lines"
    return map(_parse, filter(str.strip, text.split("\n"))), "JSON lines"


def _values(text: str) -> Iterator[Any]:
    """Yield the JSON values that follow one another in a text. A broken one is None, and last."""
    end = 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            yield None
            return
        yield value


def _parse(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None


def _without_half_characters(text: str) -> str:
    """Spell out half of a surrogate pair, as left by text cut within an emoji. Arrow refuses it."""
    return _SURROGATES.sub(lambda escape: f"\\{escape[1]}" if escape[1] else escape[0], text)


def _as_frame(
    objects: Iterator[dict[str, Any]], prefix: str, wanted: ColumnSpec, source: str
) -> pd.DataFrame:
    """Make a column for each key, with `prefix` before its name."""
    batches: list[pd.DataFrame] = []
    is_kept: dict[str, bool] = {}
    rows = filled = 0
    while batch := list(islice(objects, _ROWS_THAT_NAME_COLUMNS)):
        for key in dict.fromkeys(key for record in batch for key in record):
            if key not in is_kept:
                is_kept[key] = not batches or _is_wanted(prefix + key, wanted)
        keys = [key for key, kept in is_kept.items() if kept]
        rows, filled = rows + len(batch), filled + sum(map(len, batch))
        require_columns(len(keys), source)
        require_filled(rows, len(keys), filled, source)
        batches.append(pd.DataFrame(batch, columns=keys, dtype=object))
    return pd.concat(batches, ignore_index=True).add_prefix(prefix) if batches else pd.DataFrame()


def _is_wanted(name: str, wanted: ColumnSpec) -> bool:
    return _is_named_within(name, wanted) or bool(wanted.header_score([name]))


def _is_named_within(key: str, wanted: ColumnSpec) -> bool:
    """Tell whether the user named a column such as `key.id`."""
    return any(name.casefold().startswith(f"{key.casefold()}.") for name in wanted.named.values())


def _key_to_open(frame: pd.DataFrame, wanted: ColumnSpec, source: str) -> str | None:
    """Choose a nested key that may hold a missing column. Return None if there is no need."""
    samples = {key: _first_value(frame[key]) for key in frame}
    objects = [key for key, value in samples.items() if isinstance(value, dict)]
    lists = [key for key, value in samples.items() if _is_list_of_objects(value)]
    plain = frame.columns.drop(objects + lists).tolist()
    if wanted.keyed:
        return None if wanted.header_score(plain) else next(iter(objects), None)
    roles = (role for role in (*wanted.required, *wanted.named) if wanted.position(role) is None)
    missing = [role for role in roles if not wanted.matches(role, plain)]
    if not missing:
        return None
    if keys := [key for key in objects + lists if _is_named_within(key, wanted)] + objects:
        return keys[0]
    # Each object of a list gets a row, so a list is opened unasked only to find the items.
    if "item" in missing and len(lists) > 1:
        raise GraphrecError(
            f"{source} has lists of objects under {lists[0]!r} and {lists[1]!r}. Say which holds "
            f"the items, as in {option('item_col', f'{lists[0]}.KEY')}."
        )
    return lists[0] if lists and "item" in missing else None


def _opened(frame: pd.DataFrame, key: str, wanted: ColumnSpec, source: str) -> pd.DataFrame:
    """Replace a nested column by one for each of its keys, such as `product.id`."""
    if isinstance(_first_value(frame[key]), list):
        frame = frame.explode(key, ignore_index=True)
    holders = frame[key][[isinstance(value, dict) for value in frame[key]]]
    inner = _as_frame(iter(holders), f"{key}.", wanted, source).set_axis(holders.index)
    require_columns(frame.shape[1] + inner.shape[1], source)
    require_filled(len(frame), inner.shape[1], int(inner.count().sum()), source)
    return frame.drop(columns=key).join(inner.drop(columns=frame.columns, errors="ignore"))


def _first_value(column: pd.Series) -> Any:
    return next((value for value in column if value and value == value), None)  # skips NaN too


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
