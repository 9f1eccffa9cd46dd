"""A blend of ChebyCF's scores and a softmax over LightGCN's.

The filter keeps detail that embeddings cannot hold, and the encoder reaches further. Each part
is divided by the mean of the user's best unseen items, so one share suits every user.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer, among
from graphrec.models.graph.lightgcn import LightGCN
from graphrec.models.ranking_model import RankingModel
from graphrec.models.solved.graph_filter import ChebyCF
from graphrec.ops.topk import top_k
from graphrec.settings.base import RankingSettings, Shape
from graphrec.settings.fields import Range, redefault, setting, specs

_BEST = 50
_LEAST_SCALE = 1e-4  # below it, a filter has nothing to say about the unseen items
_MOST_LEAD = 30.0  # of a seen item's logit over the best unseen one, to keep its exponential finite

Seen = tuple[Tensor, Tensor]  # (row, item)


class Hybrid(RankingModel):
    """A blend of chebycf and lightgcn.

    Attributes:
        trained_class: The model that learns the vectors. Yours may be a subclass of `LightGCN`.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(RankingSettings, ChebyCF.Settings):
        loss: str = redefault(RankingSettings, "loss", "softmax")
        encoder_share: tuple[float, ...] = setting(
            (0.0, 0.15, 0.3, 0.5, 0.7, 1.0),
            "The encoder's share; of several, validation picks one.",
            most=1,
        )
        sharpness: float = setting(1.0, "The encoder's logits are multiplied by this.", least=1e-3)

        @property
        def needs_validation(self) -> bool:
            return super().needs_validation or len(self.encoder_share) > 1

    role = "blend"
    half_lives = LightGCN.half_lives
    trained_class: ClassVar[type[LightGCN]] = LightGCN
    share: Tensor  # the encoder's

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.trained = self.trained_class(settings, events)
        self.filter = ChebyCF(settings, events)
        self.register_buffer("share", torch.tensor(settings.encoder_share[0]))

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        shared = {name: given[name] for name in specs(RankingSettings) if name in given}
        trained = cls.trained_class.defaults(shape, {"loss": cls.Settings.loss, **shared})
        return ChebyCF.defaults(shape, {}) | trained

    @classmethod
    def plain_defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        shared = {name: given[name] for name in specs(RankingSettings) if name in given}
        return cls.trained_class.plain_defaults(shape, {"loss": cls.Settings.loss, **shared})

    @classmethod
    def search_space(cls, settings: Any, shape: Shape | None = None) -> dict[str, Range]:
        return cls.trained_class.search_space(settings, shape)

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        for part in (cls.trained_class, ChebyCF):
            part.require_room(settings, shape, device)

    def fit(self, events: Events, context: FitContext) -> History:
        self.filter.fit(events, context)
        history = self.trained.fit(events, context)

        def with_share(share: float) -> Scorer:
            self.share.fill_(share)
            return self.scorer()

        shares = sorted(self.settings.encoder_share)
        self.share.fill_(context.choose("encoder_share", shares, with_share))
        return history

    def warm_start(self, old: Self) -> None:
        self.trained.warm_start(old.trained)

    def scorer(self) -> Scorer:
        return _BlendScorer(self)


class _BlendScorer(Scorer):
    def __init__(self, model: Hybrid) -> None:
        self.filter = model.filter
        self.encoder = model.trained.scorer()
        self.share = model.share.item()
        self.sharpness = model.settings.sharpness

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        seen = query.history.pairs
        filtered = self.filter.weigh(*seen, len(query), self.filter.history_weights(query))
        return among(self._blend(filtered, self.encoder.scores(query), seen), items)

    def similarities(self, item: int) -> Tensor:
        return self.encoder.similarities(item)

    def reasons(self, query: Query, item: int) -> Reasons:
        """Give the filter's terms. The encoder's probability is no sum: it is the remainder."""
        seen = query.history.pairs
        filtered = self.filter.weigh(*seen, 1, self.filter.history_weights(query))
        terms = self.filter.scorer().reasons(query, item).items
        return Reasons(terms * self._filter_weight(filtered, seen)[0], False, {})

    def support(self, query: Query, items: Tensor) -> Tensor:
        return self.filter.scorer().support(query, items)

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
    """Return each row's best scores among its unseen items, padded with -inf."""
    own = scores[seen]
    scores[seen] = -torch.inf
    best = top_k(scores, _BEST)[0]
    scores[seen] = own
    return best
