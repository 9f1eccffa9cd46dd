"""Warnings about a log that could be read, but may not mean what the user thinks."""

import logging
import re
from collections import Counter
from difflib import get_close_matches
from itertools import islice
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
from graphrec.settings.data import DataOptions
from graphrec.wording import counted

logger = logging.getLogger(__name__)

_LARGE_SHARE = 0.2

MISSING_VALUE = (
    r"null|\\N|nan|none|nil|n/?a|#n/a|<na>|undefined|unknown|[(<](null|blank|not set)[)>]|[-?]"
    r"|#(ref|value|div/0)!|#name\?"
)

_TOTAL = (
    r"((grand|sub|overall)[ -]?)?totals?( g[eé]n[eé]ral|:.*| for .*| \(\d+ \w+\))?"
    r"|sub-?total .*|.* total|all|sum|summe|gesamt\w*|totale|totaal|итого|合[计計]|总计|総計"
)

UNREADABLE = ("no user", "no item", "no label", "no rating", MALFORMED, NOT_JSON)
NOT_DATA = ("above the table", "empty", "repeated header")


def warn_of_ids(events: Events, columns: dict[str, str]) -> None:
    """Name the ids that look like totals, missing values or whole baskets. They are kept."""
    for side, ids in (("user", events.users.text), ("item", events.items.text)):
        if ids.empty:
            continue
        odd = ids[ids.str.fullmatch(f"(?i)(?:{_TOTAL}|{MISSING_VALUE})")]
        is_total = odd.str.fullmatch(f"(?i)(?:{_TOTAL})")
        totals, blanks = odd[is_total], odd[~is_total]
        baskets = _baskets(ids) if side == "item" else ids[:0]
        declare = " ".join(option("missing", each) for each in blanks[:1])
        for suspects, likeness, cure in (
            (totals, "the label of a row of totals", "Delete such rows"),
            (blanks, "a missing value", f"If it is one, pass {declare}"),
            (baskets.difference(odd, sort=False), "several items in one cell", "Give each a row"),
        ):
            if len(suspects):
                rows = np.isin(events.columns[side].numpy(), ids.get_indexer(suspects)).sum()
                examples = ", ".join(repr(each[:40]) for each in suspects[:3])
                logger.warning(
                    "Column %r has what looks like %s in %s: %s. Each is kept as an id. %s.",
                    *(columns.get(side, side), likeness, counted(rows, "row"), examples, cure),
                )


def _baskets(ids: pd.Index) -> pd.Index:
    """Find ids such as `a,b,c`. A title may have commas too, but its parts do not recur."""
    some = ids[:: max(1, len(ids) // 1000)].tolist()
    whole = set(some)
    parts = {each: _parts_of(each, whole) for each in some}
    several = [each for each in some if len(parts[each]) > 1]
    uses = Counter(part for each in some for part in set(parts[each]))
    recurring = [uses[part] > 1 for each in several for part in parts[each]]
    if several and np.mean(recurring) > 0.6:
        return pd.Index(several)
    plain_list = r"[\[{].*,.*[\]}]|[^\s,;]+([,;][^\s,;]+)+"
    return pd.Index([each for each in several if re.fullmatch(plain_list, each)])


def _parts_of(cell: str, ids: set[str]) -> list[str]:
    """Split a cell at punctuation, or else at spaces if every word is a code or one of the ids."""
    cell = cell.strip("[]{}()")
    parts, words = re.split(r" *[,;|] *", cell), cell.split()
    are_items = all(word in ids or re.search(r"\d", word) for word in words)
    return words if len(parts) == 1 and are_items else parts


def warn_of_losses(reading: dict[str, Any], name: str) -> None:
    """Warn if a large share of the rows was dropped for causes that the user did not ask for."""
    dropped, columns = reading["dropped"], reading["columns"]
    rows = reading["rows"] - sum(dropped.get(cause, 0) for cause in NOT_DATA)
    unasked = (*UNREADABLE, "negative quantity", "zero quantity")
    lost = Counter({cause: dropped[cause] for cause in unasked if cause in dropped})
    if not lost or lost.total() < _LARGE_SHARE * rows:
        return
    causes = ", ".join(f"{count:,} ({cause})" for cause, count in lost.most_common())
    role = lost.most_common(1)[0][0].split()[-1]  # a cause ends in the role, as `no item` does
    cure = f" Check column {columns[role]!r}." if role in columns else ""
    if baskets := reading.get("guest_baskets_in"):
        cure = "" if role == "user" else cure
        cure += (
            f" Most of those without a user have a value in column {baskets!r}, so they look like "
            f"guests. To learn from them too, pass {option('basket_col', baskets)}."
        )
    share = f"{lost.total() / rows:.0%} of the {counted(rows, 'row')}"
    logger.warning("%s: %s are dropped: %s.%s", name, share, causes, cure)


def warn_of_outliers(ledger: Ledger, settled: Settled, among: Tensor | None = None) -> None:
    """Report the outliers that were set aside or bounded: all, or only those `among` some rows."""
    wanted = torch.ones(len(ledger), dtype=torch.bool) if among is None else among
    for cause, what in ((ROBOT, "far more rows"), (BURST, "far more repeats")):
        if cause in settled.set_aside and (marked := settled.set_aside[cause] & wanted).any():
            rows = ledger.rows.select(marked).compact()
            logger.warning(
                "No model learns from %s of these users, who have %s than any others: %s.",
                *(counted(len(rows), "row"), what, ", ".join(map(repr, rows.users.text[:5]))),
            )
    if count := int(wanted[settled.wild_weights].sum()):
        message = "Weights far beyond the others count as high ones, in %s."
        logger.warning(message, counted(count, "row"))
    if count := int(wanted[settled.stray_times].sum()):
        message = "Rows that are dated long after all others start no trend. The log has %s."
        logger.warning(message, f"{count:,}")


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
    for place in islice(binary, 3):
        logger.warning(
            "Column %r looks like a label, but every row counts as an interaction. To keep only "
            "its 1s, pass %s.",
            *(table.names[place], table.option_for("label", place)),
        )


def tell_of_kinds(rows: Events, title: str, options: DataOptions, name: str) -> None:
    """Say which kinds get no weight, and which of those that the user named are not in the log."""
    present, weights = [kind for kind in rows.kinds if kind], options.weights_by_kind
    for kind in (*weights, *(each.casefold() for each in options.reject)):
        if kind not in present:
            hint = "".join(f" Did you mean {k!r}?" for k in get_close_matches(kind, present, n=1))
            hint += "" if title else f" If it has kinds, name their {option('event_col')}."
            message = "%s has no event of the kind %r, so that is only declared.%s"
            logger.warning(message, name, kind, hint)
    others = [kind for kind in present if kind not in {*weights, *options.rejecting_kinds}]
    if others and (weights or not options.target):
        logger.log(
            logging.WARNING if options.event_col and not weights else logging.INFO,
            "In column %r, these kinds weigh 1, as %s gives them no weight: %s.",
            *(title, option("event_weight"), ", ".join(map(repr, others[:10]))),
        )
