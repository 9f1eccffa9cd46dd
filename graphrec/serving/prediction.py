"""Scoring new rows with a click model."""

import logging
from dataclasses import replace
from typing import Any

import pandas as pd

from graphrec.core.features.values import feature_texts
from graphrec.data.files.columns import Wanted
from graphrec.data.files.formats import open_table
from graphrec.data.logs.clicks import field_frame, unlabelled
from graphrec.errors import GraphrecError
from graphrec.evaluation.ranking import require_finite
from graphrec.models.base import Scorer
from graphrec.models.field_model import FieldScorer
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


def predict(scorer: Scorer, source: Any, options: DataOptions) -> pd.DataFrame:
    """The rows as text, in their order, with a `score` that is the probability of a 1."""
    if not isinstance(scorer, FieldScorer):
        raise GraphrecError("Only lr, fm, wide-deep and deepfm score rows. Use recommend instead.")
    context = tuple(scorer.model.schema.context)
    wanted = Wanted.for_clicks(unlabelled(options), label=False, context=context)
    if scorer.model.num_nodes:
        wanted = replace(wanted, required=("user", "item"), optional=())
    table, name = open_table(source, wanted, options)
    if table.malformed():
        raise GraphrecError(
            f"{table.malformed()} rows of {name} are malformed, so the scores "
            "would not line up with the rows. Mend them, or give the right --separator."
        )
    places = wanted.locate(table.names, name) if scorer.model.num_nodes else {}
    logits, unknown = scorer.logits(field_frame(table, places, context, (), name))
    for field, counts in unknown.items():
        logger.warning(
            "%r: {blank:,} blank, {unseen:,} unseen in training.".format(**counts), field
        )

    titles = ["score (given)" if title == "score" else title for title in table.names]
    given = {titles[n]: feature_texts(column).astype(str) for n, column in table.frame.items()}
    rows = pd.DataFrame(given).assign(score=require_finite(logits).double().sigmoid().numpy())
    if isinstance(source, pd.DataFrame):
        rows.index = source.index
    rows.attrs["unknown_values"] = unknown
    return rows
