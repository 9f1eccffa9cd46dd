"""The kinds of event in a log, such as a view and a purchase."""

import logging
import re
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.features.values import plain, texts
from graphrec.errors import option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_MOST_UNASKED = 32
_USUAL_KIND = re.compile(r"(?i)view|click|cart|buy|purchase|order|like|dislike")


def asks_for_kinds(options: DataOptions) -> bool:
    """Tell whether the user named the column of kinds, or any kind."""
    return bool(options.event_col or options.event_weight or options.reject)


def holds_kinds(column: pd.Series, title: str) -> bool:
    """Tell whether a column holds kinds of event, and not events' names or products' types."""
    names = texts(column).cat.categories
    if len(names) > _MOST_UNASKED:
        return False
    return plain(title) != "type" or any(map(_USUAL_KIND.fullmatch, names))


def kind_columns(column: pd.Series) -> dict[str, Any]:
    """Read each row's kind, whatever its letter case, as the `kind` and `kinds` of `Events`."""
    cells = texts(column)
    codes, kinds = pd.factorize(cells.cat.categories.str.casefold(), sort=True)
    kind = torch.from_numpy(codes.astype(np.int32)[cells.cat.codes])
    return {"kind": kind, "kinds": tuple(kinds)}


def tell_of_kinds(rows: Events, title: str, options: DataOptions, name: str) -> None:
    """Say which kinds get no weight, and which of those that the user named are not in the log."""
    present = [kind for kind in rows.kinds if kind]
    weights = options.weights_by_kind
    for kind in (*weights, *(each.casefold() for each in options.reject)):
        if kind not in present:
            alike = get_close_matches(kind, present, n=1)
            hint = f"Did you mean {alike[0]!r}? " if alike else ""
            hint += "" if title else f"If it has kinds, name their {option('event_col')}."
            message = f"{name} has no event of the kind {kind!r}, so that is only declared. {hint}"
            logger.warning("%s", message.strip())
    if others := [kind for kind in present if kind not in {*weights, *options.rejecting_kinds}]:
        logger.log(
            logging.WARNING if options.event_col and not weights else logging.INFO,
            "In column %r, these kinds weigh 1, as %s gives them no weight: %s.",
            *(title, option("event_weight"), ", ".join(map(repr, others[:10]))),
        )
