"""A table as it was read, before its rows are judged."""

from collections import Counter
from dataclasses import dataclass, field

import pandas as pd


@dataclass
class Table:
    frame: pd.DataFrame  # its columns are numbered from 0
    names: list[str]
    format: str
    guess: str | None = None  # the layout that was assumed, if there was no header
    dropped: Counter[str] = field(default_factory=Counter)  # rows left out, by cause
