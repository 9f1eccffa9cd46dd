"""Ranking with `auto`, and splitting one of its scores among the signals and the user's items."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer, Shortlist, among
from graphrec.models.auto.candidates import TOP, CandidateFeatures, CandidateGenerator, text_matches
from graphrec.models.auto.history import UserHistoryFeatures
from graphrec.models.auto.ranker import Ranker
from graphrec.models.auto.retrievers import Entries
from graphrec.models.auto.signals import Signals, family
from graphrec.ops.machine import block_size
from graphrec.ops.sparse import occurrences
from graphrec.ops.threads import side_by_side

_SCORES_IN_A_BLOCK = 400_000  # for each of some twenty signals
_SPARSE_GAIN = 20  # a block's marks for the whole catalogue are this much cheaper than scores
_SPARSE_GAIN_WITH_TEXT = 2
_USERS_IN_A_BLOCK = 512
_WALKED_AT_ONCE = 6_000_000  # values, of all users and items for each history
_MATCHED_AT_ONCE = 128
_MOST_TABULATED = 5000  # items, whose two tables of text take 200 MB
_ATTRIBUTION_STEPS = 64

Result = TypeVar("Result")


def in_blocks(
    query: Query,
    signals: Signals,
    repeats: bool,
    use: Callable[[Tensor, CandidateGenerator], Result],
) -> list[Result]:
    """Call `use` with each block of a query's rows and its generator, several at once.

    A block is small, so that its scores stay in the cache. Text is far cheaper for many users at
    once, so it is matched for a group of blocks together.
    """
    shares_text = bool(signals.content and signals.settings.neighbors)  # else the walk serves it

    def of_group(group: Tensor) -> list[Result]:
        together = query.select(group)
        if not shares_text:
            return [use(group, CandidateGenerator(signals, together, repeats))]
        texts = text_matches(signals, UserHistoryFeatures(together, signals))
        return [
            use(
                group[rows],
                CandidateGenerator(signals, together.select(rows), repeats, texts[rows]),
            )
            for rows in _blocks_of(together, signals)
        ]

    if shares_text:
        at_once = min(_MATCHED_AT_ONCE, max(1, _WALKED_AT_ONCE // signals.nodes))
        groups = list(_longest_first(query)[1].split(at_once))
    else:
        groups = list(_blocks_of(query, signals))
    if len(groups) > 1:  # one row builds the cached tables, or each thread would
        CandidateGenerator(signals, query.select(groups[-1][-1:]), repeats)
    return [*chain.from_iterable(side_by_side(of_group, groups, query.users.device))]


def _longest_first(query: Query) -> tuple[Tensor, Tensor]:
    """Sort the rows by their numbers of items. Give those numbers, and the rows."""
    return occurrences(query.history.pairs[0], len(query)).sort(descending=True, stable=True)


def _blocks_of(query: Query, signals: Signals) -> Iterator[Tensor]:
    """Split a query's rows into blocks of users with like numbers of items."""
    lengths, order = _longest_first(query)
    scores = block_size(_SCORES_IN_A_BLOCK, order.device)
    neighbors, start = signals.settings.neighbors, 0
    while start < len(order):
        columns = signals.items
        if neighbors:
            pool = len(signals.in_demand) + 2 * neighbors * (1 + int(lengths[start]))
            gain = _SPARSE_GAIN_WITH_TEXT if signals.content else _SPARSE_GAIN
            columns = max(min(pool, columns), columns // gain)
        size = max(1, min(_USERS_IN_A_BLOCK, scores // columns))
        yield order[start : start + size]
        start += size


class AutoScorer(Scorer):
    """A candidate scores its logit. All other items follow, in the order of their votes."""

    def __init__(
        self, signals: Signals, ranker: Ranker, candidates: int, repeats: bool, shrink: float
    ) -> None:
        self.signals, self.ranker = signals, ranker
        self.candidates, self.repeats, self.shrink = candidates, repeats, shrink
        self.live = signals.live is not None

    @torch.no_grad()
    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        if len(query) == 1:
            return among(self._scores(self._generator(query)), items)
        width = query.live.stream.items if query.live else self.signals.items
        scores = self.signals.item_features.new_empty(len(query), width)

        def fill(rows: Tensor, generator: CandidateGenerator) -> None:
            scores[rows] = self._scores(generator)

        in_blocks(query, self.signals, self.repeats, fill)
        return among(scores, items)

    @torch.no_grad()
    def shortlist(self, query: Query) -> Shortlist:
        shape = len(query), min(self.candidates, self.signals.items) + TOP  # with cold items
        items, logits = query.users.new_full(shape, -1), self.signals.item_features.new_zeros(shape)

        def fill(rows: Tensor, generator: CandidateGenerator) -> None:
            found = generator.candidates(self.candidates)
            items[rows, : found.size(1)] = found
            logits[rows, : found.size(1)] = self.ranker(generator.features(found))

        in_blocks(query, self.signals, self.repeats, fill)
        return Shortlist(items, logits)

    @torch.no_grad()
    def warm_up(self) -> None:
        signals = self.signals
        if not (signals.content and signals.settings.neighbors) or signals.items > _MOST_TABULATED:
            return
        if not (text := signals.retriever("text")).tables:
            at_once = min(_USERS_IN_A_BLOCK, max(1, _WALKED_AT_ONCE // signals.nodes))
            text.tabulate(signals.exact_walk[0], at_once)

    def similarities(self, item: int) -> Tensor:
        content = self.signals.content
        return content.similarities(item, self._walk_from) if content else self._walk_from(item)

    def reasons(self, query: Query, item: int) -> Reasons:
        """Split the score by integrated gradients, from an average candidate to this item."""
        generator, items = self._generator(query), query.users.new_tensor([item])
        candidate = generator.features(items.unsqueeze(0))
        by_feature = self._by_feature(candidate)
        parts = by_feature[0].tolist()

        by_family: dict[str, float] = defaultdict(float)
        for name, part in zip(generator.names, parts, strict=True):
            by_family[family(name)] += part
        logit = self.ranker(candidate).item()
        by_family["average candidate"] = logit - sum(parts)
        if item not in generator.candidates(self.candidates):
            by_family["no candidate"] = self._scores(generator)[0, item].item() - logit

        by_item = self._by_history_item(generator, items, by_feature)[0]
        return Reasons(by_item, False, {name: part for name, part in by_family.items() if part})

    def support(self, query: Query, items: Tensor) -> Tensor:
        """Name none of the user's items for an item that owes more to its own features."""
        generator = self._generator(query)
        by_feature = self._by_feature(generator.features(items.unsqueeze(0)))
        names, own = generator.names, generator.own
        is_shared = [name in generator.of_items or "trending" in family(name) for name in names]
        is_repeat = [name in own and not self.signals.has_target for name in names]
        from_item = by_feature[:, is_shared].sum(1)
        from_history = by_feature.sum(1) - from_item - by_feature[:, is_repeat].sum(1)
        is_personal = from_history >= from_item
        return self._by_history_item(generator, items, by_feature) * is_personal.unsqueeze(1)

    def _generator(self, query: Query) -> CandidateGenerator:
        return CandidateGenerator(self.signals, query, self.repeats)

    def _scores(self, generator: CandidateGenerator) -> Tensor:
        items = generator.candidates(self.candidates)
        logits = self.ranker(generator.features(items))
        lowest = logits.masked_fill(items < 0, 0).amin(1, keepdim=True)
        votes = generator.votes()
        scores = pad(votes.div_(votes.abs().add_(1)).add_(lowest - 2), (0, 1))  # all below `lowest`
        return scores.scatter_(1, items % scores.size(1), logits)[:, :-1]  # the last takes -1

    def _walk_from(self, item: int) -> Tensor:
        """Walk from one item, and multiply by n / (n + shrink) for an item that shares n users.

        The walk divides by degrees, so one shared user could put a rare item beside a best seller.
        """
        (walk,) = self.signals.exact_walk
        start = torch.tensor([item], device=self.signals.cold.device)
        walked = walk(Entries.of_single(start))[0, 0]
        if not self.shrink:
            return walked
        shared = walk.shared_users(item)
        return walked * shared / (shared + self.shrink)

    def _by_feature(self, candidates: CandidateFeatures) -> Tensor:
        """Split the logits of one user's k candidates among the f features: (k, f)."""
        x = self.ranker.standardize(candidates.features)
        shares = (torch.arange(_ATTRIBUTION_STEPS, device=x.device) + 0.5) / _ATTRIBUTION_STEPS
        with torch.enable_grad():
            path = (shares.view(-1, 1, 1) * x).requires_grad_()
            (slopes,) = torch.autograd.grad(self.ranker.logits(path, candidates).sum(), path)
        return slopes.mean(0) * x[0]

    def _by_history_item(
        self, generator: CandidateGenerator, items: Tensor, by_feature: Tensor
    ) -> Tensor:
        """Pass the features' parts of k scores on to the user's m items that raise them: (k, m)."""
        history = generator.history
        parts = dict(zip(generator.names, by_feature.T.unsqueeze(2), strict=True))
        is_same_item = history.item == items.unsqueeze(1)
        by_item = is_same_item * sum((parts[name] for name in generator.own), 0.0)
        last = self.signals.items - 1  # an item that came after the fit has no links
        are_known = (items <= last).unsqueeze(1) & (history.item <= last)
        sources, targets = history.item.clamp_max(last), items.clamp_max(last)
        for name, weightings in self.signals.weightings.items():
            links = self.signals.retriever(name).between(sources, targets).clamp_min(0) * are_known
            for weighting in weightings:
                shares = normalize(links * history.weightings[weighting], p=1, eps=1e-30)
                by_item += parts[f"{name}, {weighting}"] * shares
        for name in filter(lambda name: family(name) == "live follows", parts):
            by_item += parts[name] * history.weightings["last"]
        return by_item
