"""Scoring new rows with a click model."""

import logging
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.features.values import feature_texts
from graphrec.core.scorer import Scorer
from graphrec.data.files.columns import Wanted
from graphrec.data.logs.clicks import field_frame, unlabelled
from graphrec.data.logs.roles import find_columns
from graphrec.data.logs.sources import open_source
from graphrec.errors import GraphrecError, option
from graphrec.evaluation.ranking import require_finite
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


@torch.no_grad()
def predict(scorer: Scorer, learned: Events, source: Any, options: DataOptions) -> pd.DataFrame:
    """The rows as text, in their order, with a `score` that is the probability of a 1."""
    if type(scorer).logits is Scorer.logits:
        scorer.logits(learned)  # refuses, before the file is read
    context, paired = learned.context_names, len(learned.users) > 0
    options = unlabelled(options)
    wanted = Wanted.for_clicks(options, label=False, context=context)
    if paired:
        wanted = replace(wanted, required=("user", "item"), optional=())
    table, name = open_source(source, wanted, options, held_out=True)
    if table.malformed():
        raise GraphrecError(
            f"{table.malformed()} rows of {name} are malformed, so the scores "
            f"would not line up with the rows. Mend them, or give the right {option('separator')}."
        )
    places = find_columns(table, wanted, options, name) if paired else {}
    events = Events.from_frame(field_frame(table, places, context, (), name)).numbered_like(learned)
    logits, unknown = scorer.logits(events).cpu(), scorer.unknown_values(events)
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
