"""Why each item is in a list. Where no reason can be shown to hold, it is blank."""

import math

import numpy as np
import torch

from graphrec.serving.components import Components
from graphrec.serving.item_text import cosines
from graphrec.serving.recommender import Recommender, ScoreSource
from graphrec.serving.users import UserProfile

_POPULAR_SHARE = 0.1  # of the items that anyone has had
_FEWEST_USERS = 3  # of a popular item


def reasons_for(
    recommender: Recommender,
    user: UserProfile,
    items: np.ndarray,
    source: ScoreSource,
    blocked: list[int],
) -> dict[str, np.ndarray]:
    """Make the columns `reason` and `reason_item`. Of two reasons below, the later one stands."""
    scoring, components = recommender.scoring, recommender.components
    reason, reason_item = np.full((2, len(items)), "", object)
    by_model, has_users = source == "model", components.degrees_of(items) > 0

    def trace(name: str, rows: np.ndarray, history: np.ndarray, support: np.ndarray) -> None:
        """Give some rows a reason, with the item of the history that supports each most."""
        support[:, np.isin(history, blocked)] = 0
        if (traced := (support > 0).any(1)).any():
            strongest = history[support[traced].argmax(1)]
            reason[rows[traced]] = name
            reason_item[rows[traced]] = recommender.catalogue.items[strongest]

    segment = () if by_model else recommender.users.segment_of(user.id)
    reason[_stand_out(items, recommender.popular(segment), components)] = "trending"
    if by_model and scoring.trend is not None:
        reason[_stand_out(items, scoring.trend, components)] = "trending"

    if by_model and len(rows := np.flatnonzero(has_users)):
        asked = torch.from_numpy(items[rows]).to(scoring.past.device)
        history, support = (each.cpu().numpy() for each in scoring.support(user, asked))
        trace("because", rows, history, support * components.linked(items[rows], history))

    placed_by_text = (source == "text") | (~has_users & (by_model and not recommender.is_baseline))
    if len(rows := np.flatnonzero(placed_by_text)):
        history = scoring.history(user)
        trace("similar-text", rows, history, cosines(recommender.terms, items[rows], history))

    again = np.isin(items, user.seen)
    reason[again], reason_item[again] = "again", ""
    return {"reason": reason, "reason_item": reason_item}


def _stand_out(items: np.ndarray, popularity: np.ndarray, components: Components) -> np.ndarray:
    """Mark the items that lead in `popularity`: an unknown user's scores, or a trend."""
    had = popularity[np.flatnonzero(components.degrees)].astype(np.float64)
    if not len(had):
        return np.zeros(len(items), bool)
    place = len(had) - math.ceil(len(had) * _POPULAR_SHARE)
    scores = popularity[items]
    leading = scores >= np.partition(had, place)[place]
    # In a long tail of ties, the top tenth alone would take in items that hardly sell.
    return leading & (scores > had.mean()) & (components.degrees_of(items) >= _FEWEST_USERS)
