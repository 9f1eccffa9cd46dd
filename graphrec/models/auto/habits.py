"""What some users' own events say: how much each of their items counts, and their habits."""

import torch
from torch import Tensor

from graphrec.core.clock import Clock
from graphrec.core.query import Histories
from graphrec.ops.sparse import occurrences, pointers


class Habits:
    """The histories of a block of users, summed up for each distinct (row, item) pair.

    A visit is a user's events that share one time.

    Attributes:
        row: Each pair's row of the block. The pairs are sorted.
        item: Each pair's item.
        emphasis: Ways to weigh the pairs as a question to a graph: `whole`, `faded` and `latest`.
        of_pairs: Features of each pair, which tell whether it will be repeated.
        of_users: Features of each row.
    """

    def __init__(self, history: Histories, rows: int, items: int, clock: Clock | None) -> None:
        owner, self.rows, self.items = history.rows, rows, items
        self.keys, self._pair = (owner * items + history.items).unique(return_inverse=True)
        self.row, self.item = self.keys // items, self.keys % items
        ones = torch.ones(len(owner), device=owner.device)
        count, events = self._sum(ones), occurrences(owner, rows).float()
        amount = count if history.weights is None else self._sum(history.weights)
        whole = ones[: len(count)] if history.weights is None else torch.log2(1 + amount)
        self.emphasis = {"whole": whole}
        self.of_pairs = {"own count, ever": count.log1p(), "own amount": amount.log1p()}
        self.of_users = [events.log1p(), occurrences(self.row, rows).log1p()]
        if clock is None or history.times is None:
            return

        age, back = clock.ages(history.times), _visits_back(owner, history.times, rows)
        visits = 1 + self._of_rows(back, owner, "amax")
        self.emphasis["faded"] = whole * torch.exp2(-self._extreme(age, "amin")).clamp_min(1e-6)
        self.emphasis["latest"] = whole / (1 + self._extreme(back, "amin"))
        for name, half_life in (("1/4", 0.25), ("1", 1.0), ("4", 4.0)):
            faded = self._sum(torch.exp2(-age / half_life))
            self.of_pairs[f"own count, {name}"] = (8 * faded).log1p()
        for name, rate in (("last visits", 0.7), ("recent visits", 0.93)):
            share = self._sum(rate**back) * (1 - rate) / (1 - rate ** visits[self.row])
            self.of_pairs[f"own share, {name}"] = (50 * share).log1p()
        self.of_pairs |= {
            "own share, all visits": (50 * count / visits[self.row]).log1p(),
            "own timing, time since last": (30 * self._extreme(age, "amin")).log1p(),
            "own timing, time since first": (30 * self._extreme(age, "amax")).log1p(),
            "own timing, visits since last": self._extreme(back, "amin").log1p(),
            "own timing, visits since first": self._extreme(back, "amax").log1p(),
        }
        lately = ones.new_zeros(rows).index_add_(0, owner, torch.exp2(-age))
        spans = [(30 * self._of_rows(age, owner, end)).log1p() for end in ("amin", "amax")]
        self.of_users += [visits.log(), lately.log1p(), *spans]

    def question(self, *ways: str) -> tuple[Tensor, Tensor, Tensor, int]:
        """Return what a `Relation` takes: all rows, once for each of these ways of `emphasis`."""
        row = torch.cat([self.row + number * self.rows for number in range(len(ways))])
        weight = torch.cat([self.emphasis[way] for way in ways])
        return row, self.item.repeat(len(ways)), weight, self.rows * len(ways)

    def look_up(self, values: Tensor, items: Tensor) -> Tensor:
        """Take the pairs' `values` for `items`, of shape (rows, m). Others get 0."""
        keys = items + self.items * torch.arange(self.rows, device=items.device).unsqueeze(1)
        padded = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
        place = torch.searchsorted(self.keys, keys)
        found = torch.cat([self.keys, self.keys.new_tensor([-1])])[place] == keys
        return padded[place.where(found, len(values))]

    def _sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.keys)).index_add_(0, self._pair, values)

    def _extreme(self, values: Tensor, end: str) -> Tensor:
        found = values.new_zeros(len(self.keys))
        return found.scatter_reduce_(0, self._pair, values, end, include_self=False)

    def _of_rows(self, values: Tensor, owner: Tensor, end: str) -> Tensor:
        found = values.new_zeros(self.rows)
        return found.scatter_reduce_(0, owner, values, end, include_self=False)


def _visits_back(owner: Tensor, times: Tensor, rows: int) -> Tensor:
    """Count the visits that each event's user has made since."""
    number = (times.diff(prepend=times[:1]) != 0).cumsum(0)
    last = pointers(owner, rows)[1:][owner] - 1
    return (number[last] - number).float()
