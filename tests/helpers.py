"""What the tests of models share, together with the small logs of `small_logs`."""

import torch

from graphrec import FitContext, Scorer
from graphrec.core.query import Fresh, HistoryIndex
from graphrec.data.splits import AtRandom
from graphrec.models.registry import find_model
from small_logs import events, frame, pairs_of, read, write

__all__ = ["events", "frame", "pairs_of", "read", "write"]

CPU = torch.device("cpu")


def build(name, rows, **settings):
    """A seeded model that has learned nothing, with its class's plain defaults."""
    torch.manual_seed(settings.get("seed", 0))
    kind = find_model(name)[1]
    return kind(kind.Settings(**settings), rows)


def fit_context(device=CPU, **given):
    return FitContext(torch.device(device), AtRandom(validation=True), **given)


def known(rows, users=None):
    """A query for some of the users of `rows`, or for all."""
    users = range(len(rows.users)) if users is None else users
    return HistoryIndex(rows, CPU).query(torch.as_tensor(users))


def newcomer(rows, items):
    """A query for someone who is not in `rows`, and has these items."""
    return HistoryIndex(rows, CPU).continued(
        -1, Fresh(items, [None] * len(items), [1.0] * len(items), [""] * len(items))
    )


def same_weights(first, second):
    one, other = first.model.state_dict(), second.model.state_dict()
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def dense_adjacency(rows):
    """S = [[0, N], [Nᵀ, 0]] in float64, straight from its definition."""
    users, items = len(rows.users), len(rows.items)
    ratings = torch.zeros(users, items, dtype=torch.float64)
    ratings[rows.user.long(), rows.item.long()] = 1
    scaled = (ratings / (ratings.sum(1, keepdim=True) * ratings.sum(0)).sqrt()).nan_to_num()
    full = torch.zeros(users + items, users + items, dtype=torch.float64)
    full[:users, users:], full[users:, :users] = scaled, scaled.T
    return full


class FixedScores(Scorer):
    def __init__(self, table):
        self.table = torch.as_tensor(table, dtype=torch.float32)

    def scores(self, query, items=None):
        rows = self.table[query.users]
        return rows if items is None else rows.gather(1, items)
