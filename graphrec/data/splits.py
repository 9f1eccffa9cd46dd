"""The ways to hold out rows. All but the cut in time move a pair's events together."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.split import Split

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
USUAL_NEGATIVES = 99


@dataclass(frozen=True)
class ByTime:
    """Holds out every event from one instant on.

    That instant is where the latest `share` of the distinct pairs, or of the labelled rows, starts.
    """

    share: float = TEST_SHARE
    name = "time"

    def __call__(self, events: Events, seed: int) -> Split:
        times = events.graph().time if events.label is None else events.time
        assert times is not None
        cut = int(times.kthvalue(int(len(times) * (1 - self.share)) + 1).values)
        return Split(events.columns["time"] >= cut, cut)


@dataclass(frozen=True)
class AtRandom:
    """Holds out a random fifth of each user's items, or for `validation` a tenth.

    Of labelled rows, it holds out that share of the 1s and of the 0s.
    """

    validation: bool = False
    name = "random"

    def __call__(self, events: Events, seed: int) -> Split:
        share = VALIDATION_SHARE if self.validation else TEST_SHARE
        if events.label is not None:
            return Split(_of_each_class(events.label, share, seed + self.validation))
        random = np.random.default_rng([seed, int(self.validation)])
        counts = events.graph().user_degrees() * share
        if self.validation:  # rounded at random, so that light users lose no more than a tenth
            counts = (counts + torch.from_numpy(random.random(len(counts)))).floor()
        else:
            counts = counts.round().clamp_min(1)
        return _last_of_each_user(events, counts, random, timed=False)


@dataclass(frozen=True)
class LeaveOneOut:
    """Holds out each user's latest item.

    The seed picks among equal times. It picks among all items if there are no times, or `timed`
    is false.
    """

    validation: bool = False
    timed: bool = True
    name = "leave-one-out"

    def __call__(self, events: Events, seed: int) -> Split:
        random = np.random.default_rng([seed + self.validation, 0])
        return _last_of_each_user(events, torch.ones(len(events.users)), random, self.timed)


def _of_each_class(labels: Tensor, share: float, seed: int) -> Tensor:
    """Mark a share of the rows of each class: at least one row, but never all of them."""
    order = torch.from_numpy(np.random.default_rng([seed, 2]).permutation(len(labels)))
    held = torch.zeros_like(labels)
    for rows in (order[labels[order]], order[~labels[order]]):
        held[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]] = True
    return held


def _last_of_each_user(
    events: Events, counts: Tensor, random: np.random.Generator, timed: bool
) -> Split:
    """Hold out each user's last `counts` pairs, by time or at random. One pair always stays."""
    graph = events.graph()
    user, degrees = graph.pairs[0], graph.user_degrees()
    order = torch.from_numpy(random.permutation(len(user)))
    for key in (graph.time, user) if timed and graph.time is not None else (user,):
        order = order[key[order].argsort(stable=True)]
    first_held = degrees.cumsum(0) - torch.minimum(counts.long(), degrees - 1)
    held = torch.empty(len(user), dtype=torch.bool)
    held[order] = torch.arange(len(user)) >= first_held[user[order]]
    return Split(events.rows_of(held))
