"""Models in which a user's score is their row of interactions times item-to-item weights."""

from abc import abstractmethod
from collections.abc import Iterator

import scipy.sparse
import torch
from torch import Tensor

from graphrec import Events, FitContext, Graph, Progress, Query, RankingModel, Reasons, Scorer
from graphrec.core.scorer import among
from graphrec.settings import base

_VALUES_IN_A_BLOCK = 4_000_000


def interaction_matrix(graph: Graph) -> scipy.sparse.csr_array:
    """Build R: users by items, with the pairs' weights."""
    user, item = graph.pairs.numpy().astype("int32")
    weight = torch.ones(len(graph)) if graph.weight is None else graph.weight
    shape = len(graph.users), len(graph.items)
    return scipy.sparse.csr_array((weight.numpy(), (user, item)), shape)


class ItemWeightModel(RankingModel):
    """Scores are R W. A subclass learns W in `fit`, and multiplies by it in `weigh`."""

    def __init__(self, settings: base.TimeSettings, events: Events) -> None:
        super().__init__(settings, events)
        self.shape = (len(events.users), len(events.items))

    @abstractmethod
    def weigh(
        self, owners: Tensor, items: Tensor, rows: int, weights: Tensor | None = None
    ) -> Tensor:
        """Score all items for `rows` histories, given as (which history, item) in that order."""

    def co_occurrence(self, context: FitContext) -> Iterator[tuple[slice, Tensor]]:
        """Compute RᵀR, as dense blocks of rows."""
        by_user = interaction_matrix(self.edges)
        by_item, items = by_user.T.tocsr(), self.shape[1]
        step = max(1, _VALUES_IN_A_BLOCK // items)
        for start in range(0, items, step):
            rows = slice(start, min(start + step, items))
            yield rows, torch.from_numpy((by_item[rows] @ by_user).toarray()).to(context.device)
            context.progress(Progress("Counting shared users", rows.stop, items))

    def scorer(self) -> Scorer:
        return _HistoryScorer(self)


class _HistoryScorer(Scorer):
    """Scores from the history alone, so new users' scores and explanations are exact."""

    def __init__(self, model: ItemWeightModel) -> None:
        self.model = model

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        weights = self.model.history_weights(query)
        return among(self.model.weigh(*query.history.pairs, len(query), weights), items)

    def similarities(self, item: int) -> Tensor:
        device = next(self.model.buffers()).device
        return self._of_each_alone(torch.tensor([item], device=device))[0]

    def reasons(self, query: Query, item: int) -> Reasons:
        return Reasons(self.support(query, query.users.new_tensor([item]))[0], True, {})

    def support(self, query: Query, items: Tensor) -> Tensor:
        blocks = query.history.of(0).split(max(1, _VALUES_IN_A_BLOCK // self.model.shape[1]))
        terms = torch.cat([self._of_each_alone(block)[:, items] for block in blocks]).T
        weights = self.model.history_weights(query)
        return terms if weights is None else terms * weights

    def _of_each_alone(self, items: Tensor) -> Tensor:
        """Return the rows of W for some items: the scores of a history of just that item."""
        return self.model.weigh(torch.arange(len(items), device=items.device), items, len(items))
