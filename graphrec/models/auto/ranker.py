"""The second stage: a small network that orders a user's candidates, and its training examples."""

from collections.abc import Callable, Iterator
from itertools import islice
from threading import Event
from typing import NamedTuple, Self

import torch
from torch import Generator, Tensor

from graphrec.evaluation.metrics import user_metrics
from graphrec.models.auto.candidates import TOP, CandidateFeatures
from graphrec.ops.topk import top_k

_HIDDEN = 32
_USERS_IN_A_STEP = 64
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.1
SAMPLED_USERS = 512  # for the features' means and spreads, and for some steps at once
_COLD_AT_START, _COLD_LAST = [-3.0, 0.0], [-30.0, -2.0]  # values of `Ranker.cold`
TIE_BREAK = 1e-3


class RankerExamples(NamedTuple):
    """Users' candidates at an earlier cut of the log, labelled by what the users had after it."""

    candidates: CandidateFeatures
    hits: Tensor  # (b, c): which candidates the user went on to have
    relevant: Tensor  # how many items each user went on to have, candidates or not
    users: int  # who were asked. Those with no hit teach nothing, and have no row

    @classmethod
    def of(cls, candidates: CandidateFeatures, hits: Tensor, relevant: Tensor) -> Self:
        """Keep the rows with a hit, and their features at half the precision."""
        every = cls(candidates._replace(features=candidates.features.half()), hits, relevant, 0)
        return every.select(hits.any(1).nonzero().flatten())._replace(users=len(hits))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        each = [part.candidates for part in parts]
        candidates = CandidateFeatures(
            _cat_padded([part.items for part in each], fill=-1),
            _cat_padded([part.features for part in each]),
            torch.cat([part.user_features for part in each]),
            _cat_padded([part.cold for part in each]),
        )
        hits = _cat_padded([part.hits for part in parts])
        relevant = torch.cat([part.relevant for part in parts])
        return cls(candidates, hits, relevant, sum(part.users for part in parts))

    @classmethod
    def draw(cls, parts: list[Self], count: int, random: Generator) -> Self:
        """Draw rows from all parts alike. Joining the parts would hold every example twice."""
        sizes = torch.tensor([len(part.hits) for part in parts], dtype=torch.float)
        drawn = torch.multinomial(sizes, count, replacement=True, generator=random)
        counts = zip(parts, drawn.bincount(minlength=len(parts)).tolist(), strict=True)
        rows = [torch.randint(len(part.hits), (n,), generator=random) for part, n in counts]
        return cls.join([part.select(own) for part, own in zip(parts, rows, strict=True)])

    def select(self, rows: Tensor) -> Self:
        rows = rows.to(self.hits.device)
        candidates = CandidateFeatures(*(part.index_select(0, rows) for part in self.candidates))
        return type(self)(candidates, self.hits[rows], self.relevant[rows], len(rows))

    def ndcg(self, rank_by: Callable[[CandidateFeatures], Tensor]) -> float:
        """Measure a way to score the candidates, over all the users who were asked."""
        total = 0.0
        for rows in torch.arange(len(self.hits)).split(SAMPLED_USERS):
            block, hits, relevant, _ = self.select(rows)
            scores = rank_by(block).float().masked_fill(block.items < 0, -torch.inf)
            hits = hits.gather(1, top_k(scores.nan_to_num(), TOP)[1]).cpu()
            total += user_metrics(hits, relevant.cpu(), TOP)[f"ndcg@{TOP}"].sum().item()
        return total / self.users


def _cat_padded(tensors: list[Tensor], fill: int = 0) -> Tensor:
    """Join tensors of shape (b, c, ...) whose c may differ, with no copy besides the result."""
    lengths, width = [len(each) for each in tensors], max(each.size(1) for each in tensors)
    whole = tensors[0].new_full((sum(lengths), width, *tensors[0].shape[2:]), fill)
    for rows, each in zip(whole.split(lengths), tensors, strict=True):
        rows[:, : each.size(1)] = each
    return whole


class Ranker(torch.nn.Module):
    """With x a candidate's standardised features and u the user's, the logit is

        x · linear + relu(x inner + u of_context + bias) · outer

    A cold item has only its text, so its logit is a rising line in that one feature. The weights
    are buffers, since their shapes follow the signals that the log has.
    """

    centre: Tensor  # of x
    spread: Tensor
    context_centre: Tensor  # of u
    context_spread: Tensor
    context_range: Tensor  # the least and the most of u, if it is bounded
    linear: Tensor
    inner: Tensor
    of_context: Tensor
    bias: Tensor
    outer: Tensor
    cold: Tensor  # the line's offset, and the log of its slope
    text: Tensor  # the number of the text's feature

    def forward(self, candidates: CandidateFeatures) -> Tensor:
        return self.logits(self.standardize(candidates.features), candidates)

    def standardize(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread

    def logits(self, x: Tensor, candidates: CandidateFeatures) -> Tensor:
        """Score the candidates, with `x` of shape (b, c, f) as their standardised features."""
        u = candidates.user_features
        if hasattr(self, "context_range"):
            u = u.clamp(*self.context_range)
        u = (u - self.context_centre) / self.context_spread
        hidden = torch.relu(x @ self.inner + (u @ self.of_context + self.bias).unsqueeze(1))
        if_cold = self.cold[0] + self.cold[1].exp() * x[..., int(self.text)]
        return torch.where(candidates.cold, if_cold, x @ self.linear + hidden @ self.outer)

    def reset(self, like: CandidateFeatures, text_feature: int) -> None:
        """Make weights that score all candidates alike, and standardise features as in `like`."""
        size, of_users = like.features.size(2), like.user_features
        features = like.features[(like.items >= 0) & ~like.cold].float()
        if not len(features):
            features = features.new_zeros(1, size)
        weights = {
            "centre": features.mean(0),
            "spread": features.std(0, correction=0) + 1e-2,
            "context_centre": of_users.mean(0),
            "context_spread": of_users.std(0, correction=0) + 1e-2,
            "linear": torch.zeros(size),
            "inner": _random_layer(size),
            "of_context": _random_layer(of_users.size(1)),
            "bias": torch.zeros(_HIDDEN),
            "outer": torch.zeros(_HIDDEN),
            "cold": torch.tensor(_COLD_AT_START),
            "text": torch.tensor(text_feature),
        }
        for name, weight in weights.items():
            self.register_buffer(name, weight.to(of_users.device))

    def bound_context(self, parts: list[RankerExamples]) -> None:
        """Let a user's feature beyond those of all examples count as the nearest that they have."""
        of_users = torch.cat([part.candidates.user_features for part in parts])
        self.register_buffer("context_range", torch.stack(of_users.aminmax(dim=0)))

    def rank_by(self, feature: int, tie_break: int) -> None:
        """Set the weights so that one feature alone ranks, with cold items last."""
        self.linear.zero_()
        self.outer.zero_()
        self.linear[tie_break] = TIE_BREAK * self.spread[tie_break]
        self.linear[feature] = self.spread[feature]
        self.cold.copy_(torch.tensor(_COLD_LAST))

    @torch.enable_grad()
    def fit(self, parts: list[RankerExamples], steps: int, random: Generator, stop: Event) -> None:
        """Minimise a softmax loss over each user's candidates. A hit weighs as it would in NDCG."""
        ranks = torch.arange(1, TOP + 1, device=self.linear.device)
        ideal_dcg = (ranks + 1).log2().reciprocal().cumsum(0)

        weights = [self.linear, self.inner, self.of_context, self.bias, self.outer, self.cold]
        for weight in weights:
            weight.requires_grad_(True)
        optimizer = torch.optim.AdamW(weights, weight_decay=_WEIGHT_DECAY)
        for step, (batch, hits, relevant, _) in enumerate(islice(_batches(parts, random), steps)):
            if stop.is_set():
                break
            # The rate is constant for half of the steps, and then falls to 0.
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 2 * (1 - step / steps))
            targets = hits / ideal_dcg[relevant.clamp_max(TOP) - 1].unsqueeze(1)
            logits = self(batch).masked_fill(batch.items < 0, -1e9)
            loss = -(logits.log_softmax(1) * targets).sum() / targets.sum()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        for weight in weights:
            weight.requires_grad_(False)

        # With no example of a cold item, nothing says that one is better than dead stock.
        if not any((part.candidates.cold & (part.candidates.items >= 0)).any() for part in parts):
            self.cold.copy_(torch.tensor(_COLD_LAST))


def _batches(parts: list[RankerExamples], random: Generator) -> Iterator[RankerExamples]:
    while True:
        drawn = RankerExamples.draw(parts, SAMPLED_USERS, random)
        order = torch.randperm(SAMPLED_USERS, generator=random)
        yield from map(drawn.select, order.split(_USERS_IN_A_STEP))


def _random_layer(inputs: int) -> Tensor:
    return torch.randn(inputs, _HIDDEN) / (3 * inputs) ** 0.5
