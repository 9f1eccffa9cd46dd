"""Models in which a user's score is their row of interactions times item-to-item weights."""

from abc import abstractmethod
from collections.abc import Iterator

import scipy.sparse
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer, among
from graphrec.models.ranking_model import RankingModel
from graphrec.progress import OnProgress, Progress
from graphrec.settings import base

_VALUES_IN_A_BLOCK = 4_000_000


class ItemWeightModel(RankingModel):
    pairs: Tensor

    def __init__(self, settings: base.TimeSettings, events: Events) -> None:
        super().__init__(settings, events)
        self.shape = (len(events.users), len(events.items))
        self.register_buffer("pairs", events.graph().pairs, persistent=False)

    @abstractmethod
    def weigh(
        self, owners: Tensor, items: Tensor, rows: int, weights: Tensor | None = None
    ) -> Tensor:
        """The scores of `rows` histories, given as (which history, item) in that order."""

    def as_matrix(self) -> scipy.sparse.csr_array:
        """R: users by items."""
        user, item = self.pairs.cpu().numpy().astype("int32")
        weight = torch.ones(len(user)) if self.edges.weight is None else self.edges.weight
        return scipy.sparse.csr_array((weight.numpy(), (user, item)), self.shape)

    def co_occurrence(self, progress: OnProgress) -> Iterator[tuple[slice, Tensor]]:
        """RᵀR, as dense blocks of rows."""
        by_user = self.as_matrix()
        by_item, items = by_user.T.tocsr(), self.shape[1]
        step = max(1, _VALUES_IN_A_BLOCK // items)
        for start in range(0, items, step):
            rows = slice(start, min(start + step, items))
            yield rows, torch.from_numpy((by_item[rows] @ by_user).toarray()).to(self.pairs.device)
            progress(Progress("Counting shared users", rows.stop, items))

    def scorer(self) -> Scorer:
        return _HistoryScorer(self)


class _HistoryScorer(Scorer):
    """Scores depend on the history alone, so new users and explanations are exact."""

    def __init__(self, model: ItemWeightModel) -> None:
        self.model = model

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        weights = self.model.history_weights(query)
        return among(self.model.weigh(*query.history.pairs, len(query), weights), items)

    def similarities(self, item: int) -> Tensor:
        owner, items = self.model.pairs.new_tensor([[0], [item]])
        return self.model.weigh(owner, items, 1)[0]

    def reasons(self, query: Query, item: int) -> Reasons:
        return Reasons(self.support(query, query.users.new_tensor([item]))[0], True, {})

    def support(self, query: Query, items: Tensor) -> Tensor:
        parts = query.history.of(0).split(max(1, _VALUES_IN_A_BLOCK // self.model.shape[1]))
        alone = (self.model.weigh(torch.arange(len(p)).to(p), p, len(p)) for p in parts)
        terms = torch.cat([scores[:, items] for scores in alone]).T
        weights = self.model.history_weights(query)
        return terms if weights is None else terms * weights
