"""Why each item is in a list. Where no reason can be shown to hold, it is blank."""

import math

import numpy as np
import torch

from graphrec.serving.links import Links
from graphrec.serving.scoring import Asker, Scoring
from graphrec.serving.text import ItemText

_POPULAR_SHARE = 0.1  # of the items that anyone has had
_FEWEST_USERS = 3  # of a popular item


class ListReasons:
    """The columns `reason` and `reason_item` of one list. Of two reasons, the later one stands."""

    def __init__(self, items: np.ndarray, ids: np.ndarray, blocked: frozenset[int]) -> None:
        self.items, self.ids, self.blocked = items, ids, list(blocked)
        self.reason, self.source = (np.full(len(items), "", object) for _ in range(2))

    def add_trending(self, popular: np.ndarray, links: Links) -> None:
        """Mark the items that stand out in `popular`: an unknown user's scores, or a trend."""
        had = popular[links.buyers.nonzero()[0]].astype(np.float64)
        if not len(had):
            return
        place = len(had) - math.ceil(len(had) * _POPULAR_SHARE)
        scores = popular[self.items]
        leading = scores >= np.partition(had, place)[place]
        # In a long tail of ties, the top tenth alone would take in items that hardly sell.
        leading &= (scores > had.mean()) & (links.buyers_of(self.items) >= _FEWEST_USERS)
        self.reason[leading] = "trending"

    def add_because(self, scoring: Scoring, asker: Asker, links: Links) -> None:
        """Name the user's item that speaks most for each item, if the log links the two."""
        rows = (links.buyers_of(self.items) > 0).nonzero()[0]
        if not len(rows):
            return
        asked = torch.from_numpy(self.items[rows]).to(scoring.past.device)
        history, support = (each.cpu().numpy() for each in scoring.support(asker, asked))
        self._trace("because", rows, history, support * links.between(self.items[rows], history))

    def add_text(
        self, scoring: Scoring, asker: Asker, text: ItemText, placed_by_text: np.ndarray
    ) -> None:
        """Name the user's item that each marked item is described most like."""
        rows = placed_by_text.nonzero()[0]
        if len(rows):
            history = scoring.history(asker)
            cosines = text.between(scoring.scorer, self.items[rows], history)
            self._trace("similar-text", rows, history, cosines)

    def add_again(self, asker: Asker) -> None:
        again = np.isin(self.items, asker.seen)
        self.reason[again], self.source[again] = "again", ""

    def columns(self) -> dict[str, np.ndarray]:
        return {"reason": self.reason, "reason_item": self.source}

    def _trace(self, name: str, rows: np.ndarray, history: np.ndarray, support: np.ndarray) -> None:
        support[:, np.isin(history, self.blocked)] = 0
        traced = (support > 0).any(1)
        if traced.any():
            self.reason[rows[traced]] = name
            self.source[rows[traced]] = self.ids[history[support[traced].argmax(1)]]
