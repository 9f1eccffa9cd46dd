"""The first stage: signals vote for each user's candidates, and become their features."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.core.query import Query
from graphrec.models.auto.history import UserHistoryFeatures
from graphrec.models.auto.retrievers import NeighborTable, TextMatch
from graphrec.models.auto.signals import Signals, family
from graphrec.ops.topk import top_k

TOP = 20  # each voter's best so many items are candidates, and so are this many cold items
TEXT, WALK = "text, whole", "walk, whole"

_SIMPLE_VOTERS = ("popularity", "trending", "own count", "own share")
_SIMPLE_VOTE = 2.0  # they have few variants, so each counts more than one of a retriever's
_SURE_PLACE = 1e3  # added to the votes of a voter's best items
_VALUES_AT_ONCE = 1 << 18  # for few users the time goes into calls, so voters are stacked


class CandidateFeatures(NamedTuple):
    """The ranker's input, for c candidates of each of b users."""

    items: Tensor  # (b, c), where -1 fills a row that has too few
    features: Tensor  # (b, c, f)
    user_features: Tensor  # (b, g)
    cold: Tensor  # (b, c): which of the items nobody has had


class CandidateGenerator:
    """Runs every signal for the users of one query.

    Attributes:
        retrieved: By signal, the retrievers' scores. A table's have a column for its `reach` alone.
        own: By signal, the features of the users' own items. It is empty unless repeats count.
        names: The signal behind each of the features that `features` gives.
        voters: The signals that are a ranking by themselves.
        votes: Of shape (b, items): the sum of the voters' scores, each over the mean of its best.
    """

    def __init__(self, signals: Signals, query: Query, repeats: bool) -> None:
        self.signals = signals
        self.history = UserHistoryFeatures(query, signals.clock)
        self.retrieved = self._retrieve()
        self.own = self.history.pair_features if repeats else {}
        self.names = [*self.retrieved, *signals.item_feature_names, *self.own]
        self.voters = [n for n in self.names if n in self.retrieved or family(n) in _SIMPLE_VOTERS]

        self.votes = signals.item_features.new_zeros(len(query), signals.items)
        self._barred = self.votes.masked_fill(signals.cold, -torch.inf)  # added to scores
        if not repeats:
            self._barred[self.history.row, self.history.item] = -torch.inf
        self._scales: dict[str, Tensor] = {}  # by voter, the mean of each user's best scores
        self._nominees = self._hold_vote()

    def candidates(self, count: int) -> Tensor:
        """Pick `count` items for each user, and a few cold ones if the items have text."""
        priority = pad(self.votes + self._barred, (0, 1))  # the last column takes the filler, -1
        nominees = self._nominees % priority.size(1)
        priority.scatter_add_(1, nominees, priority.new_full(nominees.shape, _SURE_PLACE))
        items = top_k(priority[:, :-1], count)[1]
        if TEXT in self.retrieved and self.signals.cold.any():
            matches = self.retrieved[TEXT].masked_fill(~self.signals.cold, -torch.inf)
            items = torch.cat([items, top_k(matches, TOP)[1]], 1)
        return items

    def features(self, items: Tensor) -> CandidateFeatures:
        """Compute the ranker's input for some items of each user, of shape (b, c)."""
        index = items.clamp_min(0)
        table_index = self.signals.table().places[index]
        columns = []
        for name, scores in self.retrieved.items():
            if self._is_table(name):
                picked = pad(scores, (0, 1)).gather(1, table_index)
            else:
                picked = scores.gather(1, index)
            columns.append(torch.asinh(4 * picked / self._scales[name]))
        features = [torch.stack(columns, 2), self.signals.item_features[index]]
        if self.own:
            features.append(self.history.features_of(index))

        # A retriever's scale tells the ranker how much that retriever knows of the user.
        scales = [self._scales[name][:, 0].log().clamp_min(-12) for name in self.retrieved]
        of_users = torch.stack([*self.history.user_features, *scales], 1)
        return CandidateFeatures(items, torch.cat(features, 2), of_users, self.signals.cold[index])

    def _retrieve(self) -> dict[str, Tensor]:
        retrieved: dict[str, Tensor] = {}
        for name, weightings in self.signals.weightings.items():
            retriever, histories = self.signals.retriever(name), self.history.weighted(weightings)
            if isinstance(retriever, TextMatch):
                stacked = retriever(histories, retrieved[WALK])
            else:
                stacked = retriever(histories)
            parts = stacked.tensor_split(len(weightings))
            for weighting, scores in zip(weightings, parts, strict=True):
                retrieved[f"{name}, {weighting}"] = scores
        return retrieved

    def _is_table(self, signal: str) -> bool:
        return isinstance(self.signals.retriever(family(signal)), NeighborTable)

    def _hold_vote(self) -> Tensor:
        """Fill in `votes`, and return the best items of all voters, side by side."""
        reach = self.signals.table().reach
        tables = [name for name in self.retrieved if self._is_table(name)]
        others = [name for name in self.voters if name not in tables]

        table_votes = self.votes[:, reach]
        best_places = self._add_votes(table_votes, tables, self._barred[:, reach])
        best_items = self._add_votes(self.votes, others, self._barred)
        self.votes.index_add_(1, reach, table_votes)
        if TEXT in self.retrieved:  # cold items are in the order of their text alone
            matches = self.retrieved[TEXT] / self._scales[TEXT]
            self.votes = torch.where(self.signals.cold, matches, self.votes)
        return torch.cat([reach[best_places].where(best_places >= 0, -1), best_items], 1)

    def _add_votes(self, votes: Tensor, voters: list[str], barred: Tensor) -> Tensor:
        """Add the voters' scaled scores to `votes`, and return the best columns of each."""
        step, best_columns = max(1, _VALUES_AT_ONCE // votes.numel()), []
        for start in range(0, len(voters), step):
            names = voters[start : start + step]
            scores = torch.stack([self._scores_of(name) for name in names], 1)
            best, columns = top_k((scores + barred.unsqueeze(1)).flatten(0, 1), TOP)
            scales = best.clamp_min(0).mean(1).view(len(votes), -1, 1) + 1e-9
            self._scales |= zip(names, scales.unbind(1), strict=True)
            weights = [[1.0 if name in self.retrieved else _SIMPLE_VOTE] for name in names]
            votes += scores.mul_(votes.new_tensor(weights) / scales).sum(1)
            best_columns.append(columns.view(len(votes), -1))
        return torch.cat(best_columns, 1)

    def _scores_of(self, voter: str) -> Tensor:
        if voter in self.retrieved:
            return self.retrieved[voter]
        if voter in self.own:
            pairs = self.history.row, self.history.item
            return torch.zeros_like(self.votes).index_put_(pairs, self.own[voter])
        log_share = self.signals.item_features[:, self.signals.item_feature_names.index(voter)]
        return log_share.exp().expand_as(self.votes)
