"""The small model that orders a user's candidates, and the cases that it learns from."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphrec.evaluation.metrics import user_metrics
from graphrec.models.auto.candidates import LIST, Described
from graphrec.ops.topk import top_k

_HIDDEN = 32
_USERS_IN_A_STEP = 64
_RATE, _DECAY = 0.01, 0.1
_SAMPLED_USERS = 512  # for the features' means and spreads
_COLD_START, _NEVER = -3.0, -30.0  # the logit of a cold item, before learning and without it
_TIE_BREAK = 1e-3


class Cases(NamedTuple):
    """Users' candidates at an earlier cut, and which of them they went on to have.

    Attributes:
        wanted: How many items each user went on to have, candidates or not.
    """

    described: Described
    hits: Tensor
    wanted: Tensor

    @classmethod
    def join(cls, parts: list["Cases"]) -> "Cases":
        width = max(part.hits.size(1) for part in parts)

        def joined(tensors: list[Tensor], fill: int = 0) -> Tensor:
            whole = tensors[0].new_full(
                (sum(map(len, tensors)), width, *tensors[0].shape[2:]), fill
            )
            for rows, each in zip(whole.split([len(t) for t in tensors]), tensors, strict=True):
                rows[:, : each.size(1)] = each
            return whole

        items, features, context, cold = map(list, zip(*(p.described for p in parts), strict=True))
        described = Described(joined(items, -1), joined(features), torch.cat(context), joined(cold))
        return cls(described, joined([p.hits for p in parts]), torch.cat([p.wanted for p in parts]))

    def ndcg(self, logits: Tensor) -> float:
        ranked = logits.masked_fill(self.described.items < 0, -torch.inf)
        best = top_k(ranked.nan_to_num(), LIST)[1]
        found = user_metrics(self.hits.gather(1, best).cpu(), self.wanted.cpu(), LIST)
        return found[f"ndcg@{LIST}"].mean().item()


class Ranker(torch.nn.Module):
    """A linear term plus one hidden layer, which also sees the user's own features.

    A cold item has only its text, so its logit is a rising line in that feature. The weights are
    buffers, since their shapes follow the signals that the log has.
    """

    centre: Tensor
    spread: Tensor
    context_centre: Tensor
    context_spread: Tensor
    linear: Tensor
    inner: Tensor
    of_context: Tensor
    bias: Tensor
    outer: Tensor
    cold: Tensor  # the line's offset, and the log of its slope
    text: Tensor  # which feature that is

    def forward(self, described: Described) -> Tensor:
        return self.logits(self.standard(described.features), described)

    def standard(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread

    def logits(self, x: Tensor, described: Described) -> Tensor:
        """Score standardised features `x`, of shape (b, c, f)."""
        context = (described.context - self.context_centre) / self.context_spread
        hidden = torch.relu(x @ self.inner + (context @ self.of_context + self.bias).unsqueeze(1))
        of_cold = self.cold[0] + self.cold[1].exp() * x[..., int(self.text)]
        return torch.where(described.cold, of_cold, x @ self.linear + hidden @ self.outer)

    def start(self, like: Described, text: int) -> None:
        """Make weights that score all alike, for features that are spread as in `like`."""
        sample = torch.randperm(len(like.items))[:_SAMPLED_USERS]
        features = like.features[sample][((like.items >= 0) & ~like.cold)[sample]]
        size, context = like.features.size(2), like.context
        features = features if len(features) else features.new_zeros(1, size)
        weights = {
            "centre": features.mean(0),
            "spread": features.std(0, correction=0) + 1e-2,
            "context_centre": context.mean(0),
            "context_spread": context.std(0, correction=0) + 1e-2,
            "linear": torch.zeros(size),
            "inner": torch.randn(size, _HIDDEN) / (3 * size) ** 0.5,
            "of_context": torch.randn(context.size(1), _HIDDEN) / (3 * context.size(1)) ** 0.5,
            "bias": torch.zeros(_HIDDEN),
            "outer": torch.zeros(_HIDDEN),
            "cold": torch.tensor([_COLD_START, 0.0]),
            "text": torch.tensor(text),
        }
        for name, weight in weights.items():
            self.register_buffer(name, weight.to(context.device))

    def follow(self, member: int, tie_break: int) -> None:
        """Rank by one feature alone, with cold items last."""
        self.linear.zero_()
        self.outer.zero_()
        self.linear[tie_break] = _TIE_BREAK * self.spread[tie_break]
        self.linear[member] = self.spread[member]
        self._put_cold_items_last()

    @torch.enable_grad()
    def learn(self, cases: Cases, steps: int) -> None:
        """Minimise a softmax loss over each user's candidates. A hit weighs as it would in NDCG."""
        gains = torch.arange(2, LIST + 2, device=cases.hits.device).log2().reciprocal().cumsum(0)
        targets = cases.hits / gains[cases.wanted.clamp_max(LIST) - 1].unsqueeze(1)
        useful = cases.hits.any(1).nonzero().flatten()
        weights = [self.linear, self.inner, self.of_context, self.bias, self.outer, self.cold]
        optimizer = torch.optim.AdamW([w.requires_grad_() for w in weights], weight_decay=_DECAY)
        for step in range(steps if len(useful) else 0):
            optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / steps))
            rows = useful[torch.randint(len(useful), (_USERS_IN_A_STEP,))]
            batch = Described(*(part[rows] for part in cases.described))
            logits = self(batch).masked_fill(batch.items < 0, -1e9)
            loss = -(logits.log_softmax(1) * targets[rows]).sum() / targets[rows].sum()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        for weight in weights:
            weight.requires_grad_(False)
        # With no example of a cold item, nothing says that one is better than dead stock.
        if not (cases.described.cold & (cases.described.items >= 0))[useful].any():
            self._put_cold_items_last()

    def _put_cold_items_last(self) -> None:
        self.cold.copy_(torch.tensor([_NEVER, -2.0]))
