"""Choosing the pairs to hold out. Each function returns a mask over the pairs."""

import numpy as np
import torch
from torch import Tensor

from graphrec.core.graph import Interactions

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
USUAL_NEGATIVES = 99


def random_fifth(interactions: Interactions, seed: int) -> Tensor:
    """A fifth of each user's items, rounded, and at least one."""
    counts = (interactions.user_degrees() * TEST_SHARE).round().clamp_min(1)
    return _last_of_each_user(interactions, counts, np.random.default_rng([seed, 0]))


def leave_one_out(interactions: Interactions, seed: int) -> Tensor:
    """Each user's latest item. Among equal times, or with none, the seed picks."""
    counts = torch.ones(len(interactions.users))
    random = np.random.default_rng([seed, 0])
    return _last_of_each_user(interactions, counts, random, interactions.times)


def from_time_cut(times: Tensor) -> Tensor:
    """Everything from the time at which the latest fifth starts. No instant is split."""
    return times >= times.kthvalue(int(len(times) * (1 - TEST_SHARE)) + 1).values


def validation_tenth(interactions: Interactions, seed: int) -> Tensor:
    """A tenth of each user's items, rounded at random so that light users lose no more."""
    random = np.random.default_rng([seed, 1])
    rounding = torch.from_numpy(random.random(len(interactions.users)))
    counts = (interactions.user_degrees() * VALIDATION_SHARE + rounding).floor()
    return _last_of_each_user(interactions, counts, random)


def random_rows(labels: Tensor, share: float, seed: int) -> Tensor:
    """That share of the rows of each class, and at least one if another can stay."""
    order = torch.from_numpy(np.random.default_rng([seed, 2]).permutation(len(labels)))
    held = torch.zeros_like(labels)
    for rows in (order[labels[order]], order[~labels[order]]):
        held[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]] = True
    return held


def _last_of_each_user(
    interactions: Interactions,
    counts: Tensor,
    random: np.random.Generator,
    times: Tensor | None = None,
) -> Tensor:
    """The last `counts` pairs of each user, by time or at random. One pair always stays."""
    user, degrees = interactions.pairs[0], interactions.user_degrees()
    order = torch.from_numpy(random.permutation(len(user)))
    for key in (user,) if times is None else (times, user):
        order = order[key[order].argsort(stable=True)]
    first_held = degrees.cumsum(0) - torch.minimum(counts.long(), degrees - 1)
    held = torch.empty(len(user), dtype=torch.bool)
    held[order] = torch.arange(len(user)) >= first_held[user[order]]
    return held
