"""A table as it was read, before its rows are judged."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

MALFORMED, NOT_JSON = "wrong number of fields", "not a JSON object"


@dataclass
class Table:
    frame: pd.DataFrame  # its columns are numbered from 0
    names: list[str]
    format: str
    guess: str | None = None  # the layout that was assumed, if there was no header
    dropped: Counter[str] = field(default_factory=Counter)  # rows left out, by cause
    labelled: bool = False  # the layout itself says that the first column is a label

    def malformed(self) -> int:
        return self.dropped[MALFORMED] + self.dropped[NOT_JSON]

    def describe(
        self, columns: dict[str, str], dropped: Counter[str], merged: int
    ) -> dict[str, Any]:
        """How it was read, given all the rows that were dropped or merged in the end."""
        return {
            "format": self.format,
            "guess": self.guess,
            "columns": columns,
            "rows": len(self.frame) + self.dropped.total(),
            "dropped": dict(+dropped),
            "merged": merged,
        }
