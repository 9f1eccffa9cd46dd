"""JSON as a table: an object for each row, either one on each line or all in a list."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import pandas as pd

from graphrec.data.read.columns import ONE_ID, ColumnSpec
from graphrec.data.read.table import NOT_JSON, Table, require_columns, require_filled
from graphrec.errors import GraphrecError, option

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # numbers may be ids, so they stay text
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
    frame, others = _as_frame(iter(records), "", wanted, source)
    if others >= len(frame):
        raise GraphrecError(
            f"{source} should hold one JSON object on each line, or a list of them, such as "
            '[{"user": "u1", "item": "tea"}].'
        )
    while unnest and (key := _key_to_open(frame, wanted, source)):
        if isinstance(_first_value(frame[key]), list):
            frame = frame.explode(key, ignore_index=True)
        objects = (value if isinstance(value, dict) else {} for value in frame.pop(key))
        inner, _ = _as_frame(objects, f"{key}.", wanted, source)
        require_columns(frame.shape[1] + inner.shape[1], source)
        frame = frame.join(inner.drop(columns=frame.columns, errors="ignore"))
    names, frame = frame.columns.tolist(), frame.set_axis(range(frame.shape[1]), axis=1)
    return Table(source, frame, names, kind, dropped=Counter({NOT_JSON: others}))


def _records(text: str, wanted: ColumnSpec) -> tuple[Iterable[Any], str]:
    """Return the values that should be rows, with None for a broken one, and the format's name."""
    values = _values(text)
    first = next(values, None)
    if isinstance(first, list):  # lists follow one another where exports were joined
        lists = (value if isinstance(value, list) else [value] for value in (first, *values))
        return (record for records in lists for record in records), "JSON"
    if not isinstance(first, dict) or list(islice(values, 1)):
        return map(_parse, filter(str.strip, text.split("\n"))), "JSON lines"
    # A web service's answer, such as {"count": 2, "orders": [{...}, {...}]}.
    found = list(filter(_is_list_of_objects, first.values()))
    if len(found) == 1 and wanted.header_score(list(first)) < ONE_ID:
        return found[0], "JSON"
    return [first], "JSON lines"


def _values(text: str) -> Iterator[Any]:
    """Yield the JSON values that follow one another in a text. A broken one is None, and last."""
    end = 0
    try:
        while start := re.compile(r"\S").search(text, end):
            value, end = _DECODER.raw_decode(text, start.start())
            yield value
    except (ValueError, RecursionError):
        yield None


def _parse(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None


def _without_half_characters(text: str) -> str:
    """Spell out half of a surrogate pair, as left by text cut within an emoji. Arrow refuses it."""
    return _SURROGATES.sub(lambda escape: f"\\{escape[1]}" if escape[1] else escape[0], text)


def _as_frame(
    records: Iterator[Any], prefix: str, wanted: ColumnSpec, source: str
) -> tuple[pd.DataFrame, int]:
    """Make a column for each key, named with a `prefix`. Count the records that are no objects."""
    batches, is_kept = list[pd.DataFrame](), dict[str, bool]()
    rows = filled = others = 0
    while batch := list(islice(records, _ROWS_THAT_NAME_COLUMNS)):
        objects = [record for record in batch if isinstance(record, dict)]
        others += len(batch) - len(objects)
        is_first = not is_kept
        for key in dict.fromkeys(key for record in objects for key in record if key not in is_kept):
            name = prefix + key
            is_kept[key] = is_first or _is_named(name, wanted) or wanted.header_score([name]) > 0
        keys = [key for key, kept in is_kept.items() if kept]
        rows, filled = rows + len(objects), filled + sum(map(len, objects))
        require_columns(len(keys), source)
        require_filled(rows, len(keys), filled, source)
        batches.append(pd.DataFrame(objects, columns=keys, dtype=object))
    return pd.concat(batches or [pd.DataFrame()], ignore_index=True).add_prefix(prefix), others


def _is_named(key: str, wanted: ColumnSpec) -> bool:
    """Tell whether the user named a column within a key, such as `key.id`."""
    return any(name.casefold().startswith(f"{key.casefold()}.") for name in wanted.named.values())


def _key_to_open(frame: pd.DataFrame, wanted: ColumnSpec, source: str) -> str | None:
    """Choose a nested key that may hold a missing column. Return None if there is no need."""
    samples = {key: _first_value(frame[key]) for key in frame}
    objects = [key for key, value in samples.items() if isinstance(value, dict)]
    lists = [key for key, value in samples.items() if _is_list_of_objects(value)]
    flat = frame.columns.drop(objects + lists).tolist()
    if wanted.keyed:
        return None if wanted.header_score(flat) else next(iter(objects), None)
    roles = (role for role in (*wanted.required, *wanted.named) if wanted.position(role) is None)
    missing = [role for role in roles if not wanted.matches(role, flat)]
    keys = [key for key in objects + lists if _is_named(key, wanted)] + objects
    # Each object of a list gets a row, so a list is opened unasked only to find the items.
    if "item" in missing and not keys:
        keys = lists
        if len(lists) > 1:
            raise GraphrecError(
                f"{source} has lists of objects under {lists[0]!r} and {lists[1]!r}. Say which "
                f"holds the items, as in {option('item_col', f'{lists[0]}.KEY')}."
            )
    return keys[0] if missing and keys else None


def _first_value(column: pd.Series) -> Any:
    return next((value for value in column if value and value == value), None)  # skips NaN too


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
