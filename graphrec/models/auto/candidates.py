"""The signals for a block of users, the candidates that they vote for, and their features."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.core.query import Query
from graphrec.models.auto.habits import Habits
from graphrec.models.auto.relations import TextMatch
from graphrec.models.auto.signals import Signals
from graphrec.ops.topk import top_k

LIST = 20  # each member's own list is among the candidates, and so are this many cold items
TEXT = "text, whole"
_LISTS = ("popularity", "trending", "own count", "own share")  # the families that rank alone
_SHARED_VOTE = 2.0  # such a list has few variants, so each counts more than a relation's
_FAVOUR = 1e3
_VALUES_AT_ONCE = 1 << 18  # for few users the time goes into calls, so members vote together


class Described(NamedTuple):
    """Some items for each of b users, with all that the ranker may know of them.

    Attributes:
        items: Of shape (b, c). -1 fills a row that has too few.
        features: Of shape (b, c, f).
        context: Features of the users, of shape (b, g).
        cold: Which of the items nobody has had.
    """

    items: Tensor
    features: Tensor
    context: Tensor
    cold: Tensor


class Reading:
    """What the signals say to the users of one query.

    Attributes:
        names: The name of each feature that `describe` gives.
        members: Those of them that are a ranking of their own.
        votes: Of shape (b, items): the sum of the members, each over the mean of its best.
    """

    def __init__(self, signals: Signals, query: Query, repeats: bool) -> None:
        self.signals, self.repeats = signals, repeats
        self.habits = habits = Habits(query.history, len(query), signals.size, signals.clock)
        self.personal: dict[str, Tensor] = {}
        for name, ways in signals.questions.items():
            relation, question = signals.relation(name), habits.question(*ways)
            if isinstance(relation, TextMatch):
                answers = relation.after(self.personal["walk, whole"], *question)
            else:
                answers = relation(*question)
            names = (f"{name}, {way}" for way in ways)
            self.personal |= zip(names, answers.tensor_split(len(ways)), strict=True)
        self.own = habits.of_pairs if repeats else {}
        self.names = [*self.personal, *signals.item_names, *self.own]
        self.members = [n for n in self.names if n in self.personal or n.startswith(_LISTS)]

        self.votes = signals.of_items.new_zeros(len(query), signals.size)
        self._barred = self.votes.masked_fill(signals.cold, -torch.inf)
        if not repeats:
            self._barred[habits.row, habits.item] = -torch.inf
        self._scales: dict[str, Tensor] = {}
        self._count_votes()

    def candidates(self, count: int) -> Tensor:
        """Pick `count` items for each user, and a few cold ones if they are described."""
        favoured = pad(self.votes + self._barred, (0, 1))  # the last column takes the filler, -1
        listed = self._listed % favoured.size(1)
        favoured.scatter_add_(1, listed, favoured.new_full(listed.shape, _FAVOUR))
        items = top_k(favoured[:, :-1], count)[1]
        if TEXT in self.personal and self.signals.cold.any():
            matches = self.personal[TEXT].masked_fill(~self.signals.cold, -torch.inf)
            items = torch.cat([items, top_k(matches, LIST)[1]], 1)
        return items

    def describe(self, items: Tensor) -> Described:
        at, columns = items.clamp_min(0), []
        in_reach = self.signals.table("ease").places[at]
        for name, values in self.personal.items():
            narrow = self._reach(name) is not None
            found = pad(values, (0, 1)).gather(1, in_reach) if narrow else values.gather(1, at)
            columns.append(torch.asinh(4 * found / self._scales[name]))
        features = [torch.stack(columns, 2), self.signals.of_items[at]]
        if self.own:
            features.append(self.habits.look_up(torch.stack([*self.own.values()], 1), at))
        strengths = (self._scales[name][:, 0].log().clamp_min(-12) for name in self.personal)
        context = torch.stack([*self.habits.of_users, *strengths], 1)
        return Described(items, torch.cat(features, 2), context, self.signals.cold[at])

    def _reach(self, name: str) -> Tensor | None:
        return self.signals.relation(name.partition(",")[0]).reach

    def _count_votes(self) -> None:
        signals, reach = self.signals, self.signals.table("ease").reach
        narrow = [name for name in self.personal if self._reach(name) is not None]
        best = self._vote(near := self.votes[:, reach], narrow, self._barred[:, reach])
        others = self._vote(self.votes, [n for n in self.members if n not in narrow], self._barred)
        self._listed = torch.cat([reach[best].where(best >= 0, -1), others], 1)
        self.votes.index_add_(1, reach, near)
        if TEXT in self.personal:  # cold items are in the order of their text alone
            self.votes = self.votes.where(~signals.cold, self.personal[TEXT] / self._scales[TEXT])

    def _vote(self, votes: Tensor, members: list[str], barred: Tensor) -> Tensor:
        """Add the members' values to `votes`, and return the best columns of each, side by side."""
        step, lists = max(1, _VALUES_AT_ONCE // votes.numel()), []
        for names in (members[start : start + step] for start in range(0, len(members), step)):
            values = torch.stack([self._values(name) for name in names], 1)
            shares = votes.new_tensor(
                [[1.0 if n in self.personal else _SHARED_VOTE] for n in names]
            )
            best, columns = top_k((values + barred.unsqueeze(1)).flatten(0, 1), LIST)
            scales = best.clamp_min(0).mean(1).view(len(votes), -1, 1) + 1e-9
            self._scales |= zip(names, scales.unbind(1), strict=True)
            votes += values.mul_(shares / scales).sum(1)
            lists.append(columns.view(len(votes), -1))
        return torch.cat(lists, 1)

    def _values(self, member: str) -> Tensor:
        if member in self.personal:
            return self.personal[member]
        if member in self.own:
            pairs = self.habits.row, self.habits.item
            return torch.zeros_like(self.votes).index_put_(pairs, self.own[member])
        column = self.signals.of_items[:, self.signals.item_names.index(member)]
        return column.exp().expand_as(self.votes)
