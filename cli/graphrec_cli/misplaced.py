"""Refusing a database URL that was given in the place of something else."""

import re
from collections.abc import Mapping
from typing import Any

from graphrec.errors import UsageError
from graphrec.passwords import has_password

_TAKE_URLS = ("dataset", "source", "file", "test", "valid", "events", "query")
_WEB_ADDRESS = re.compile(r"(?i)(^|=)https?://")  # which may well be an item's id


def refuse_misplaced_urls(command: Any, values: Mapping[str, Any]) -> None:
    """Stop a password before it is split at a comma, stored in a run or printed as an id."""
    for parameter in command.params:
        if parameter.name in _TAKE_URLS:
            continue
        given = values.get(parameter.name)
        for text in map(str, given if isinstance(given, list | tuple) else [given]):
            if has_password(text) and not _WEB_ADDRESS.search(text):
                flag = parameter.opts[0]
                name = flag if flag.startswith("-") else flag.upper()
                raise UsageError(
                    f"{name} takes no database URL, and got {text}. Check the order of the "
                    "arguments."
                )
