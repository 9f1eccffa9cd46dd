"""ItemKNN and EASE: a user's score is their row of interactions times item-to-item weights."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.core.graph import INTERACTS
from graphrec.errors import GraphrecError
from graphrec.models.base import Model, Scorer
from graphrec.ops.machine import require_memory
from graphrec.ops.pairs import PairSet
from graphrec.ops.sparse import pointers, spmm
from graphrec.ops.topk import top_k
from graphrec.progress import OnProgress, Progress
from graphrec.settings.models import EASESettings, ItemKNNSettings

_VALUES_IN_A_BLOCK = 4_000_000


class ItemWeightModel(Model):
    pairs: Tensor

    def __init__(self, graph: HeteroData) -> None:
        super().__init__()
        self.shape = (graph["user"].num_nodes, graph["item"].num_nodes)
        self.register_buffer("pairs", graph[INTERACTS].edge_index, persistent=False)

    @abstractmethod
    def weigh(self, owners: Tensor, items: Tensor, rows: int) -> Tensor:
        """The scores of `rows` histories, given as (which history, item) in that order."""

    def co_occurrence(self, progress: OnProgress) -> Iterator[tuple[slice, Tensor]]:
        """RᵀR, as dense blocks of rows."""
        user, item = self.pairs.cpu().numpy()
        by_user = scipy.sparse.csr_array((np.ones(len(user), np.float32), (user, item)), self.shape)
        by_item, items = by_user.T.tocsr(), self.shape[1]
        step = max(1, _VALUES_IN_A_BLOCK // items)
        for start in range(0, items, step):
            rows = slice(start, min(start + step, items))
            yield rows, torch.from_numpy((by_item[rows] @ by_user).toarray()).to(self.pairs.device)
            progress(Progress("Counting shared users", rows.stop, items))

    def scorer(self) -> Scorer:
        return _HistoryScorer(self)


class ItemKNN(ItemWeightModel):
    """An item scores the summed cosines of those of its nearest neighbours that the user has."""

    neighbors: Tensor
    cosines: Tensor

    def __init__(self, settings: ItemKNNSettings, graph: HeteroData) -> None:
        super().__init__(graph)
        self.shrink, items = settings.shrink, self.shape[1]
        size = (items, min(settings.neighbors, items))
        require_memory(12 * size[0] * size[1], torch.device("cpu"), "Lower --set neighbors.")
        self.register_buffer("neighbors", torch.zeros(size, dtype=torch.int32))
        self.register_buffer("cosines", torch.zeros(size))

    def solve(self, progress: OnProgress) -> None:
        norms = self.pairs[1].bincount(minlength=self.shape[1]).clamp_min(1).sqrt()
        for rows, shared in self.co_occurrence(progress):
            cosines = shared / (norms[rows].unsqueeze(1) * norms + self.shrink)
            cosines[:, rows].fill_diagonal_(0)
            self.cosines[rows], self.neighbors[rows] = top_k(cosines, self.cosines.size(1))

    def weigh(self, owners: Tensor, items: Tensor, rows: int) -> Tensor:
        histories = self.cosines.new_zeros(self.shape[1], rows)
        histories[items, owners] = 1
        rowptr = torch.arange(self.shape[1] + 1, device=items.device) * self.cosines.size(1)
        scores = spmm(rowptr.int(), self.neighbors.flatten(), self.cosines.flatten(), histories)
        return scores.T.contiguous()


class EASE(ItemWeightModel):
    """Steck (2019): C = (RᵀR + λI)⁻¹ and W_ij = -C_ij / C_jj, with a zero diagonal."""

    weights: Tensor

    def __init__(self, settings: EASESettings, graph: HeteroData) -> None:
        super().__init__(graph)
        self.l2, items = settings.l2, self.shape[1]
        cure = f"EASE grows with the square of the {items:,} items. Raise --min-count, or use als."
        require_memory(3 * 4 * items**2, torch.device("cpu"), cure)
        self.register_buffer("weights", torch.empty(items, items))

    def solve(self, progress: OnProgress) -> None:
        for rows, shared in self.co_occurrence(progress):
            self.weights[rows] = shared
        self.weights.diagonal().add_(self.l2)
        factor, failed = torch.linalg.cholesky_ex(self.weights)
        if failed:
            raise GraphrecError("EASE's matrix is singular in float32. Raise --set l2.")
        inverse = torch.cholesky_inverse(factor)
        torch.div(inverse, -inverse.diagonal(), out=self.weights).fill_diagonal_(0)

    def weigh(self, owners: Tensor, items: Tensor, rows: int) -> Tensor:
        return spmm(pointers(owners, rows), items, None, self.weights)


class _HistoryScorer(Scorer):
    """Scores depend on the history alone, so new users and explanations are exact."""

    def __init__(self, model: ItemWeightModel) -> None:
        self.model, self.histories = model, PairSet(model.pairs, *model.shape)

    def scores(self, users: Tensor) -> Tensor:
        return self.model.weigh(*self.histories.select(users), len(users))

    def history_scores(self, items: Tensor) -> Tensor:
        return self.model.weigh(torch.zeros_like(items), items, 1)[0]

    def similarities(self, item: int) -> Tensor:
        return self.history_scores(self.model.pairs.new_tensor([item]))

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        parts = history.split(max(1, _VALUES_IN_A_BLOCK // self.model.shape[1]))
        alone = (self.model.weigh(torch.arange(len(p)).to(p), p, len(p)) for p in parts)
        return torch.cat([scores[:, item].clone() for scores in alone]), True
