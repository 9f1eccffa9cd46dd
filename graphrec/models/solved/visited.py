"""What a user has looked at and not yet bought: the list to beat where there is a target kind."""

from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.core.scorer import Scorer, among

_PRIOR_BUYERS, _PRIOR_VISITORS = 0.5, 10.0


def conversion_rates(events: Events) -> Tensor:
    """Compute each item's (users of a target kind + 0.5) / (users of another kind + 10)."""
    visitors = events.select(~events.positive).all_kinds.graph().item_degrees()
    return (events.graph().item_degrees() + _PRIOR_BUYERS) / (visitors + _PRIOR_VISITORS)


class VisitedScorer(Scorer):
    """An item that the user touched by another kind scores 1 plus its rate of conversion.

    The others score up to ½, by `filling`.
    """

    def __init__(self, events: Events, filling: Tensor) -> None:
        self.rates = conversion_rates(events).to(filling.device)
        self.filling = filling / filling.max().clamp_min(1e-30) / 2

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        history = query.history
        rows, visited = history.rows[~history.is_target], history.items[~history.is_target]
        scores = self.filling.repeat(len(query), 1)
        scores[rows, visited] = 1 + self.rates[visited]
        return among(scores, items)
