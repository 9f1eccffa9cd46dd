"""A blend of ChebyCF's scores and a softmax over LightGCN's.

The filter keeps detail that embeddings cannot hold, and the encoder reaches further. Each part
is divided by the mean of the user's best unseen items, so one share suits every user.
"""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.models.base import Model, Scorer
from graphrec.models.graph_filter import chebycf
from graphrec.models.lightgcn import lightgcn
from graphrec.ops.pairs import PairSet
from graphrec.ops.topk import top_k
from graphrec.progress import OnProgress
from graphrec.settings.models import HybridSettings

_BEST = 50
_LEAST_SCALE = 1e-4  # below it, a filter has nothing to say about the unseen items
_MOST_LEAD = 30.0  # of a seen item's logit over the best unseen one, to keep its exponential finite

Seen = tuple[Tensor, Tensor]  # (row, item)


class Hybrid(Model):
    share: Tensor  # the encoder's

    def __init__(self, settings: HybridSettings, graph: HeteroData) -> None:
        super().__init__()
        self.trained, self.filter = lightgcn(settings, graph), chebycf(settings, graph)
        self.sharpness = settings.sharpness
        self.register_buffer("share", torch.tensor(settings.encoder_share[0]))

    def solve(self, progress: OnProgress) -> None:
        self.filter.solve(progress)

    def scorer(self) -> Scorer:
        return _BlendScorer(self)


class _BlendScorer(Scorer):
    def __init__(self, model: Hybrid) -> None:
        self.filter, self.encoder = model.filter.scorer(), model.trained.scorer()
        self.histories = PairSet(model.filter.pairs, *model.filter.shape)
        self.share, self.sharpness = model.share.item(), model.sharpness

    def scores(self, users: Tensor) -> Tensor:
        seen = self.histories.select(users)
        return self._blend(self.filter.scores(users), self.encoder.scores(users), seen)

    def history_scores(self, items: Tensor) -> Tensor:
        filtered, logits = (
            part.history_scores(items)[None] for part in (self.filter, self.encoder)
        )
        return self._blend(filtered, logits, (torch.zeros_like(items), items))[0]

    def similarities(self, item: int) -> Tensor:
        return self.encoder.similarities(item)

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        """The filter's terms. The encoder's probability is no sum, and is left in the remainder."""
        filtered = self.filter.user_scores(user)[None]
        weight = self._filter_weight(filtered, (torch.zeros_like(history), history))
        return self.filter.contributions(user, history, item)[0] * weight[0], False

    def _filter_weight(self, filtered: Tensor, seen: Seen) -> Tensor:
        best = _best_unseen(filtered, seen).clamp_min(0)
        return (1 - self.share) / best.mean(1, keepdim=True).clamp_min(_LEAST_SCALE)

    def _blend(self, filtered: Tensor, logits: Tensor, seen: Seen) -> Tensor:
        best = _best_unseen(logits.mul_(self.sharpness), seen)
        level = best.logsumexp(1, keepdim=True).nan_to_num(neginf=0)
        encoded = logits.sub_(level).clamp_max_(_MOST_LEAD).exp_()
        filtered *= self._filter_weight(filtered, seen)
        return filtered.add_(encoded, alpha=self.share * best.size(1))


def _best_unseen(scores: Tensor, seen: Seen) -> Tensor:
    """Each row's best scores among its unseen items, filled with -inf."""
    own = scores[seen]
    scores[seen] = -torch.inf
    best = top_k(scores, _BEST)[0]
    scores[seen] = own
    return best
