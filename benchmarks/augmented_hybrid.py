"""`hybrid` with a step from SaD (arXiv 2601.09286), to be tried with search.py.

    python benchmarks/search.py LOG benchmarks/augmented_hybrid.py:Augmented gowalla \\
        "added=0 / added=10 added_weight=0.3" --users 8192

Each user's best unseen items by the encoder become edges, and the filter is solved on that graph.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from graphrec import Events, FitContext, Query, Scorer, setting
from graphrec.core.query import HistoryIndex
from graphrec.data.splits import AtRandom
from graphrec.models.hybrid import Hybrid
from graphrec.models.solved.graph_filter import ChebyCF

CPU = torch.device("cpu")


class Augmented(Hybrid):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Hybrid.Settings):
        added: int = setting(0, "The encoder's best items that each user gains.")
        added_weight: float = setting(1.0, "The weight of such an edge; a real one has 1.")
        in_history: bool = setting(False, "Whether the filter also reads them as the user's own.")

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.events = events

    @classmethod
    def preset_name(cls, name: str, settings: Any) -> str:
        return "hybrid"

    def scorer(self) -> Scorer:
        blend = super().scorer()
        if self.settings.added:
            blend.filter = _AugmentedFilter(self.settings, self.events, self._best_unseen())
        return blend

    def _best_unseen(self) -> Tensor:
        encoder, past, best = self.trained.scorer(), HistoryIndex(self.events, CPU), []
        for users in torch.arange(len(self.events.users)).split(512):
            scores = encoder.scores(query := past.query(users))
            scores[query.history.pairs] = -torch.inf
            best.append(scores.topk(self.settings.added).indices)
        return torch.cat(best)


class _AugmentedFilter(ChebyCF):
    def __init__(self, settings: Augmented.Settings, events: Events, best: Tensor) -> None:
        user, item = events.graph().pairs
        gaining = torch.arange(len(best)).repeat_interleave(best.size(1))
        weight = torch.full((len(user) + len(gaining),), 2**settings.added_weight - 1)
        weight[: len(user)] = 1  # a model damps a weight w to log₂(1 + w)
        user, item = torch.cat([user, gaining]).int(), torch.cat([item, best.flatten()]).int()
        events = replace(events, user=user, item=item, weight=weight, time=None)
        super().__init__(settings, events)
        self.past = HistoryIndex(events, CPU)
        self.fit(events, FitContext(CPU, AtRandom()))

    def history_weights(self, query: Query) -> Any:
        return query  # the blend passes it on to `weigh`

    def weigh(self, owners: Tensor, items: Tensor, rows: int, query: Any = None) -> Tensor:
        if not self.settings.in_history:
            return super().weigh(owners, items, rows)
        longer = self.past.query(query.users)
        return super().weigh(*longer.history.pairs, rows, super().history_weights(longer))
