"""The weights that the user gives to kinds of event, such as a view and a purchase."""

import logging

import numpy as np
import pandas as pd

from graphrec.core.features.values import texts
from graphrec.errors import option, unknown_name
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


def weights_of_kinds(
    column: pd.Series, title: str, options: DataOptions, held_out: bool
) -> np.ndarray:
    """Give each row its kind's weight. Letter case is ignored, and a kind without one weighs 1."""
    cells, weights = texts(column), options.weights_by_kind
    kinds = cells.cat.categories.str.casefold()
    present = cells.unique().tolist()
    if not held_out:
        for name in weights.keys() - set(kinds):
            raise unknown_name(f"kind of event in column {title!r}", name, present[:30])
        if others := [kind for kind in present if kind.casefold() not in weights]:
            logger.log(
                logging.INFO if weights else logging.WARNING,
                "In column %r, these kinds weigh 1, as %s gives them no weight: %s.",
                *(title, option("event_weight"), ", ".join(map(repr, others[:10]))),
            )
    return np.array([weights.get(kind, 1) for kind in kinds], np.float32)[cells.cat.codes]
