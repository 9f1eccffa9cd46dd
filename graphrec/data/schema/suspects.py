"""Warnings about a log that could be read, but may not mean what the user thinks."""

import logging
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features import values
from graphrec.core.ledger import Ledger
from graphrec.data.read.table import MALFORMED, NOT_JSON, Table
from graphrec.data.schema.content import sample
from graphrec.data.timeline import BURST, ROBOT, Settled
from graphrec.errors import option

logger = logging.getLogger(__name__)

_LARGE_SHARE = 0.2

MISSING_VALUE = (
    r"null|\\N|nan|none|nil|n/?a|#n/a|<na>|undefined|unknown|[(<](null|blank|not set)[)>]|[-?]"
    r"|#(ref|value|div/0)!|#name\?"
)

# Ids that are seldom meant as ids: their pattern, what they look like, and the cure.
_SUSPECTS = (
    (
        r"((grand|sub|overall)[ -]?)?totals?( g[eé]n[eé]ral|:.*| for .*| \(\d+ \w+\))?"
        r"|sub-?total .*|.* total|all|sum|summe|gesamt\w*|totale|totaal|итого|合[计計]|总计|総計",
        "the label of a row of totals",
        "Delete such rows",
    ),
    (
        MISSING_VALUE,
        "a missing value",
        "Leave such cells empty, or their rows all count as one",
    ),
    (
        r"\d([.,]\d+)?e\+\d\d",
        "a long number that a spreadsheet has rounded",
        "Export the column as text, or different ids count as one",
    ),
)
_ANY_SUSPECT = "(?i)(?:" + "|".join(pattern for pattern, _, _ in _SUSPECTS) + ")"

# Causes of lost rows that the user did not ask for, and where to look for each.
_LOSSES = {
    "no user": "user",
    "no item": "item",
    "no label": "label",
    "no rating": "rating",
    "negative quantity": "quantity",
    "zero quantity": "quantity",
    MALFORMED: "",
    NOT_JSON: "",
}
UNREADABLE = ("no user", "no item", "no label", "no rating", MALFORMED, NOT_JSON)
NOT_DATA = ("above the table", "empty", "repeated header")


def warn_of_ids(events: Events, columns: dict[str, str]) -> None:
    """Name the ids that look like totals, missing values, rounded numbers or whole baskets."""
    for side, ids, rows in (
        ("user", events.users, events.user),
        ("item", events.items, events.item),
    ):
        odd = ids.text[ids.text.str.fullmatch(_ANY_SUSPECT)] if len(ids) else ids.text
        found = [(odd[odd.str.fullmatch(f"(?i)(?:{p})")], *about) for p, *about in _SUSPECTS]
        if side == "item":
            baskets = _baskets(ids.text).difference(odd, sort=False)
            found.append((baskets, "several items in one cell", "Give each item a row of its own"))
        for suspects, likeness, cure in found:
            if len(suspects):
                count = np.isin(rows.numpy(), ids.text.get_indexer(suspects)).sum()
                logger.warning(
                    "Column %r has what looks like %s in %s: %s. Each is kept as an id. %s.",
                    columns.get(side, side),
                    likeness,
                    "1 row" if count == 1 else f"{count:,} rows",
                    ", ".join(repr(each[:40]) for each in suspects[:3]),
                    cure,
                )


def _baskets(ids: pd.Index) -> pd.Index:
    """Find ids such as `a,b,c`. A title may have commas too, but its parts do not recur."""
    some = ids[:: max(1, len(ids) // 1000)]
    parts = {each: re.split(r" *[,;|] *|(?<=\d) +(?=\d)", each.strip("[]{}()")) for each in some}
    several = [each for each in some if len(parts[each]) > 1]
    uses = Counter(part for each in some for part in set(parts[each]))
    recurring = [uses[part] > 1 for each in several for part in parts[each]]
    if several and np.mean(recurring) > 0.6:
        return pd.Index(several)
    plainly = r"[\[{].*,.*[\]}]|[^\s,;]+([,;][^\s,;]+)+"
    return pd.Index([each for each in several if re.fullmatch(plainly, each)])


def warn_of_malformed(table: Table, name: str) -> None:
    """Count the rows that could not be parsed."""
    if lost := table.malformed():
        logger.warning("%s: left out %d malformed rows.", name, lost)


def warn_of_losses(reading: dict[str, Any], name: str) -> None:
    """Warn if a large share of the rows was dropped for causes that the user did not ask for."""
    dropped, columns = reading["dropped"], reading["columns"]
    rows = reading["rows"] - sum(dropped.get(cause, 0) for cause in NOT_DATA)
    lost = Counter({cause: dropped[cause] for cause in _LOSSES if cause in dropped})
    if not lost or lost.total() < _LARGE_SHARE * rows:
        return
    causes = ", ".join(f"{count:,} ({cause})" for cause, count in lost.most_common())
    role = _LOSSES[lost.most_common(1)[0][0]]
    cure = f" Check column {columns[role]!r}." if role in columns else ""
    share = f"{lost.total() / rows:.0%}"
    logger.warning(
        "%s: %s of the %s rows are dropped: %s.%s", name, share, f"{rows:,}", causes, cure
    )


def warn_of_outliers(ledger: Ledger, settled: Settled, among: Tensor | None = None) -> None:
    """Say which of the rows, or of those `among` them, were kept from taking over the lists."""
    wanted = torch.ones(len(ledger), dtype=torch.bool) if among is None else among
    for cause, what in ((ROBOT, "far more rows"), (BURST, "far more repeats")):
        if cause in settled.set_aside and (marked := settled.set_aside[cause] & wanted).any():
            rows = ledger.rows.select(marked).compact()
            logger.warning(
                "No model learns from %s rows of these users, who have %s than any others: %s.",
                *(f"{len(rows):,}", what, ", ".join(map(repr, rows.users.text[:5]))),
            )
    if count := int(wanted[settled.wild_weights].sum()):
        logger.warning("%d weights are far beyond the others, and count as high ones.", count)
    if count := int(wanted[settled.stray_times].sum()):
        logger.warning("%d rows are dated long after all others, and start no trend.", count)


def warn_of_labels(table: Table, places: dict[str, int]) -> None:
    """Point out a column of 1 and 0. Only the user can say that its 0s are no interactions."""
    taken = {place for role, place in places.items() if role != "rating"}
    binary = (
        place
        for place, column in table.frame.items()
        if place not in taken and len(set(sample(column))) <= 4
        if values.labels(column.head(1000)) is not None
        if (labels := values.labels(column)) is not None and labels.nunique() == 2
    )
    for place, _ in zip(binary, range(3), strict=False):
        logger.warning(
            "Column %r looks like a label, but every row counts as an interaction. To keep only "
            "its 1s, pass %s.",
            table.names[place],
            option("label_col", str(place + 1) if table.guess else table.names[place]),
        )
