"""What a data set holds, and whether it is enough to learn from."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from graphrec.core.graph import Graph
from graphrec.data.intake import IntakePolicy
from graphrec.data.loading import load_dataset
from graphrec.data.schema.log import read_log
from graphrec.data.sources import DataSources, entry_for
from graphrec.errors import option
from graphrec.progress import OnProgress, silent
from graphrec.settings.data import DataOptions
from graphrec.wording import counted

logger = logging.getLogger(__name__)

_THIN_INTERACTIONS = 1000
_THIN_DEGREE = 3


def inspect(source: Any, options: DataOptions, progress: OnProgress = silent) -> dict[str, Any]:
    """Describe data: how it was read, its counts, degrees, time span and connected components.

    Of a named data set, the counts cover both parts, and all else the training part.
    """
    if entry_for(source):
        takes = ("label", "features")
        data = load_dataset(DataSources(source), IntakePolicy(options), takes, progress=progress)
        found = data.train
        about = {"name": data.name, **data.facts}
    else:
        log = read_log(source, options, clicks=True)
        found = log.rows
        about = {"name": log.name, "reading": log.reading, "first_rows": log.first_rows}
    rows = found.graph()
    if found.label is not None:
        ids = ["user", "item"] if len(found.users) else []
        about |= {"labelled_rows": len(found), "fields": [*ids, *found.context_names]}
    if not len(rows):
        return about | {"users": None, "items": None, "interactions": len(found)}
    span = None
    if found.time is not None:
        span = [str(pd.Timestamp(int(time))) for time in found.time.aminmax()]
    if guests := int(rows.users.guests.sum()):
        about["guest_baskets"] = guests
    return {
        "users": len(rows.users) - guests,
        "items": len(rows.items),
        "interactions": len(rows),
        "density": len(rows) / (len(rows.users) * len(rows.items)),
        "user_degree": _spread(rows.user_degrees()),
        "item_degree": _spread(rows.item_degrees()),
        "time_span": span,
        "components": _components(found.select(found.positive).compact().graph()),
        "thin": warn_if_thin(rows),
    } | about


def warn_if_thin(rows: Graph) -> bool:
    """Warn if users overlap too little for any model to learn. Return whether it warned."""
    users, items = (int(degrees.median()) for degrees in (rows.user_degrees(), rows.item_degrees()))
    alone = int((rows.item_degrees() == 1).sum())
    if len(rows) < _THIN_INTERACTIONS:
        reason = f"it has only {counted(len(rows), 'interaction')}"
    elif users < _THIN_DEGREE:
        cure = option("min_count", _THIN_DEGREE)
        reason = f"half of the users have at most {counted(users, 'item')}, which {cure} would drop"
    elif alone > len(rows) / 2:
        reason = f"most interactions are with items that have one user (the median has {items})"
    else:
        return False
    logger.warning("The data may be too thin to learn from: %s.", reason)
    return True


def _spread(degrees: Tensor) -> dict[str, float]:
    return {
        "min": int(degrees.min()),
        "median": int(degrees.median()),
        "mean": degrees.double().mean().item(),
        "max": int(degrees.max()),
    }


def _components(rows: Graph) -> dict[str, Any]:
    user, item = (side.numpy() for side in rows.pairs)
    nodes = len(rows.users) + len(rows.items)
    edges = coo_array((np.ones(len(user), bool), (user, len(rows.users) + item)), (nodes, nodes))
    count, component = connected_components(edges, directed=False)
    return {"count": int(count), "largest_share": int(np.bincount(component).max()) / nodes}
