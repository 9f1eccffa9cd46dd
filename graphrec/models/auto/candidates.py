"""The first stage: signals vote for each user's candidates, and become their features."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.core.query import Query
from graphrec.models.auto.history import UserHistoryFeatures
from graphrec.models.auto.pool import Pool
from graphrec.models.auto.retrievers import Entries, NeighborLists, RandomWalk
from graphrec.models.auto.signals import Signals, is_simple_voter
from graphrec.ops.topk import top_k

TOP = 20  # each voter's best so many items are candidates, and so are this many cold items
TEXT, WALK = "text, whole", "walk, whole"

_SIMPLE_VOTE = 2.0  # such signals have few variants, so each counts more than one of a retriever's
_SURE_PLACE = 1e3  # added to the votes of a voter's best items

Names = tuple[str, ...]


class CandidateFeatures(NamedTuple):
    """The ranker's input, for c candidates of each of b users."""

    items: Tensor  # (b, c); -1 fills a row that has too few
    features: Tensor  # (b, c, f)
    user_features: Tensor  # (b, g)
    cold: Tensor  # (b, c): which of the items nobody has had


def text_matches(
    signals: Signals, history: UserHistoryFeatures, walked: Tensor | None = None
) -> Tensor:
    """Score every item by its text. That needs the walk's long tail, which neighbour lists lack.

    `walked` has the scores of an exact walk, if the caller has taken one.
    """
    whole, text = history.weighted(("whole",)), signals.retriever("text")
    if text.tables:
        return text.look_up(whole)
    walked = signals.exact_walk[0](whole)[0] if walked is None else walked
    return text(whole, walked)


class CandidateGenerator:
    """Runs every signal for the users of one query.

    Attributes:
        width: The number of items. A live query adds those that came after the fit.
        retrieved: By signal, the retrievers' scores of the `pool`.
        own: By signal, the features of the users' own items. It is empty unless those are offered.
        names: The signal behind each of the features that `features` gives.
        voters: The signals that are a ranking by themselves.
    """

    def __init__(
        self, signals: Signals, query: Query, repeats: bool, text: Tensor | None = None
    ) -> None:
        """`text` is what `text_matches` gives for the query, if the caller has that."""
        self.signals, self._query, self._repeats = signals, query, repeats
        self._moment = signals.live.moment(query) if signals.live else None
        self.width = self._moment.stream.items if self._moment else signals.items
        self.history = history = UserHistoryFeatures(query, signals)
        self.own = history.pair_features if repeats or signals.has_target else {}
        own_voters = tuple(filter(is_simple_voter, self.own))

        sparse, self._dense = self._retrieve(text)
        own = history.entries([history.is_target, *(self.own[name] for name in own_voters)])
        self.pool = Pool([own, *sparse.values(), *self._best_by_text()], self._shared_items())
        self.retrieved = self._on_the_pool(sparse)
        is_had, *of_own = self.pool.scores(own)

        known = self._known(self.pool.items)
        is_barred = (self.pool.items < 0) | self._is_cold(self.pool.items)
        is_barred |= (is_had > 0) & (not repeats)
        self._barred = torch.zeros_like(is_had).masked_fill_(is_barred, -torch.inf)
        voters = self.retrieved | {
            name: shares.take(known) for name, shares in signals.demand.items()
        }
        voters |= zip(own_voters, of_own, strict=True)
        self.voters = list(voters)
        self._scales, self._votes, self._nominees = self._hold_vote(voters)

        likeness = [f"likeness, {each}" for each in signals.weightings.get("likeness", ())]
        live = signals.live.names if signals.live else ()
        self.of_items = [*signals.item_feature_names, *live]
        self.names = [*self.retrieved, *likeness, *self.of_items, *self.own]

    def candidates(self, count: int) -> Tensor:
        """Pick `count` items for each user, and a few cold ones if the items have text."""
        priority = self._votes + self._barred
        nominees = self._nominees % priority.size(1)  # the last column takes the filler, -1
        priority.scatter_add_(1, nominees, priority.new_full(nominees.shape, _SURE_PLACE))
        columns = top_k(priority, count)[1] % priority.size(1)
        items = self.pool.items.gather(1, columns)
        if TEXT in self._dense and self.signals.cold.any():
            every = torch.arange(self.signals.items, device=items.device).expand(len(items), -1)
            matches = self._dense[TEXT].masked_fill(~self._is_cold(every), -torch.inf)
            items = torch.cat([items, top_k(matches, TOP)[1]], 1)
        return items

    def features(self, items: Tensor) -> CandidateFeatures:
        """Compute the ranker's input for some items of each user, of shape (b, c)."""
        signals, index = self.signals, items.clamp_min(0)
        columns, known = self.pool.columns_of(items), self._known(index)
        picked = [
            self._of_dense(name, index) if name in self._dense else scores.gather(1, columns)
            for name, scores in self.retrieved.items()
        ]
        scales = torch.stack([self._scales[name] for name in self.retrieved], 2)
        features = [torch.asinh(4 * torch.stack(picked, 2) / scales)]
        if weightings := signals.weightings.get("likeness"):
            histories, last = self.history.weighted(weightings), signals.items - 1
            cosines = signals.retriever("likeness")(histories, index.clamp_max(last))
            features.append(cosines * (index < signals.items).unsqueeze(2))
        features.append(signals.item_features[known])
        if signals.live and self._moment:
            features.append(signals.live.features(self._moment, index.cpu()).to(index.device))
        if self.own:
            features.append(self.history.features_of(index))

        # A retriever's scale tells the ranker how much that retriever knows of the user.
        of_users = torch.cat([self.history.user_features(), scales[:, 0].log().clamp_min(-12)], 1)
        return CandidateFeatures(items, torch.cat(features, 2), of_users, self._is_cold(index))

    def votes(self) -> Tensor:
        """Give every item's votes: (b, width). Outside the pool, only demand and text vote."""
        demand = self.signals.demand
        weights = _SIMPLE_VOTE / torch.cat([self._scales[name] for name in demand], 1)
        shares = torch.stack([*demand.values()])[:, :-1]
        votes = pad(weights @ shares, (0, self.width - self.signals.items + 1))
        matches = self._dense[TEXT] / self._scales[TEXT] if TEXT in self._dense else None
        if matches is not None:
            votes[:, : self.signals.items] += matches
        votes.scatter_(1, self.pool.items % votes.size(1), self._votes)
        if matches is not None:  # cold items are in the order of their text alone
            known = votes[:, : self.signals.items]
            known.copy_(torch.where(self.signals.cold, matches, known))
        return votes[:, :-1]

    def _retrieve(self, text: Tensor | None) -> tuple[dict[Names, Entries], dict[str, Tensor]]:
        """Run the retrievers. Some list a few items for each user, and others score them all."""
        signals, sparse, dense = self.signals, dict[Names, Entries](), dict[str, Tensor]()
        for name, weightings in signals.weightings.items():
            retriever = signals.retriever(name)
            names = tuple(f"{name}, {weighting}" for weighting in weightings)
            if isinstance(retriever, NeighborLists):
                sparse[names] = retriever(self.history.weighted(weightings))
            elif isinstance(retriever, RandomWalk):
                dense |= zip(names, retriever(self.history.weighted(weightings)), strict=True)
        if signals.content:
            if text is None:
                text = text_matches(signals, self.history, dense.get(WALK))
            dense[TEXT] = text
        if signals.live:
            for names, entries in signals.live.retrieve(self._query).items():
                sparse[names] = entries.to(signals.cold.device)
        return sparse, dense

    def _best_by_text(self) -> list[Entries]:
        if TEXT not in self._dense:
            return []
        matches = self._dense[TEXT].masked_fill(self.signals.cold, -torch.inf)
        items = top_k(matches, self.signals.settings.candidates // 2)[1]
        row, column = (items >= 0).nonzero().T
        return [Entries(row, items[row, column], matches[:0], len(items))]

    def _shared_items(self) -> Tensor:
        is_shared = torch.zeros(self.width, dtype=torch.bool, device=self.signals.cold.device)
        if WALK in self._dense:  # an exact walk may reach any item
            is_shared[: self.signals.items] = True
        return is_shared.index_fill_(0, self.signals.in_demand, True)

    def _on_the_pool(self, sparse: dict[Names, Entries]) -> dict[str, Tensor]:
        """Give the retrievers' scores of the pool, in the order of the signals' `weightings`."""
        found = {name: self._of_dense(name, self.pool.items) for name in self._dense}
        for names, entries in sparse.items():
            found |= zip(names, self.pool.scores(entries), strict=True)
        order = [f"{name}, {each}" for name, of in self.signals.weightings.items() for each in of]
        return {name: found[name] for name in order if name in found} | found

    def _of_dense(self, signal: str, items: Tensor) -> Tensor:
        scores = self._dense[signal].gather(1, items.clamp(0, self.signals.items - 1))
        return scores * ((items >= 0) & (items < self.signals.items))

    def _known(self, items: Tensor) -> Tensor:
        """Give each item's row in the tables of features, whose last is for all later items."""
        return items.clamp_max(self.signals.items)

    def _is_cold(self, items: Tensor) -> Tensor:
        is_cold = pad(self.signals.cold, (0, 1), value=True)[self._known(items)]
        if self._moment:
            stream, positions = self._moment
            is_to_come = stream.first_positions[items.cpu()] > positions.unsqueeze(1)
            is_cold &= is_to_come.to(items.device)
        return is_cold

    def _hold_vote(self, voters: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return each voter's scale, the sum of their scaled scores, and each one's best columns.

        A scale is the mean of a user's best scores, so that all voters have a like say.
        """
        scores = torch.stack([*voters.values()], 1)
        best, columns = top_k((scores + self._barred.unsqueeze(1)).flatten(0, 1), TOP)
        places = min(TOP, self.signals.items)
        scales = best.clamp_min(0).sum(1).view(len(scores), -1, 1) / places + 1e-9
        weights = [[1.0 if name in self.retrieved else _SIMPLE_VOTE] for name in voters]
        votes = ((scores.new_tensor(weights) / scales).mT @ scores)[:, 0]
        by_voter = dict(zip(voters, scales.unbind(1), strict=True))
        return by_voter, votes, columns.view(len(scores), -1)
