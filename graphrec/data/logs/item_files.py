"""Files about items: lists to allow or block, and titles."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from graphrec.core.features.values import texts
from graphrec.data.files.columns import Wanted, key_column
from graphrec.data.files.delimited import SEPARATORS
from graphrec.data.files.formats import BINARY_SUFFIXES, open_table, read_table, require_file
from graphrec.data.files.unpack import inner_suffix, read_text
from graphrec.errors import GraphrecError
from graphrec.settings.data import DataOptions


def read_titles(source: Any, encoding: str, in_log: str) -> dict[str, str]:
    """Each item's first title: from a column named like one, or else the first other column."""
    wanted = Wanted(("item", "title"), (), {}, keyed=True, context=("id", in_log or "item"))
    table, name = open_table(source, wanted, DataOptions(encoding=encoding))
    key = key_column(table.names, "item", in_log)
    named = wanted.matches("title", table.names)
    others = [place for place in (*named, *range(len(table.names))) if place != key]
    if not others:
        raise GraphrecError(f"{name} needs a column of titles beside the items.")
    items, titles = texts(table.frame[key]), texts(table.frame[others[0]])
    titled = titles != ""
    return dict(zip(items[titled][::-1], titles[titled][::-1], strict=True))


def read_item_list(path: Path, known: Container[str], encoding: str, in_log: str) -> list[str]:
    """The ids in a file with one on each line, or in a table with a column of items."""
    require_file(path)
    wanted = Wanted(("item",), (), {}, keyed=True, context=("id", in_log or "item"))
    if inner_suffix(path) not in BINARY_SUFFIXES:
        lines = [_unquoted(line) for line in read_text(path, encoding).split("\n") if line.strip()]
        bare = [line in known or not any(s in line for s in SEPARATORS[:-1]) for line in lines]
        if 2 * sum(bare) >= len(lines) and not (lines and lines[0].startswith("{")):
            headed = lines and lines[0] not in known and wanted.header_score(lines[:1])
            return lines[1:] if headed else lines
    table = read_table(path, wanted, DataOptions(encoding=encoding))
    if table.guess and len(table.names) > 1:
        raise GraphrecError(f"{path} should have one item on each line, or a column called 'item'.")
    items = texts(table.frame[key_column(table.names, "item", in_log)])
    return items[items != ""].tolist()


def _unquoted(line: str) -> str:
    line = line.strip()
    enclosed = len(line) > 1 and line[0] == line[-1] == '"' and '","' not in line
    return line[1:-1].replace('""', '"') if enclosed else line
