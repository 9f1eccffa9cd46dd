"""From a log's rows to its distinct pairs, in CSR order."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.ops.sorting import distinct, firsts, stable_sort
from graphrec.ops.team import team_in_step

Pairs = tuple[Tensor, Tensor, Tensor | None]


def distinct_pairs(
    user: Tensor, item: Tensor, time: Tensor | None, users: int, items: int
) -> Pairs:
    """Return where each user's pairs start, each pair's item, and any first time of each.

    The processes of a team that is in step each sort the rows of their own share of the users.
    """
    if (team := team_in_step()).size == 1:
        return _sorted(user, item, time, users, items)
    digest = int(_keys(user, item, 32).square_().sum())  # the rows' order does not change it
    team.require_same_data([len(user), users, items, digest, time is None])
    share = team.part(users)
    own = (user >= share.start) & (user < share.stop)
    rows = user[own] - share.start, item[own], None if time is None else time[own]
    rowptr, item, time = _sorted(*rows, share.stop - share.start, items)
    rowptr = pad(team.stacked(rowptr.diff()), (1, 0)).cumsum_(0)
    return rowptr, team.stacked(item), None if time is None else team.stacked(time)


def places_of_pairs(user: Tensor, item: Tensor, users: int, items: int) -> Tensor:
    """For each row, the place of its pair among the distinct ones."""
    bits = items.bit_length()
    keys, order = stable_sort(_keys(user, item, bits), users << bits)
    places = torch.from_numpy(firsts(keys.numpy())).cumsum(0, dtype=torch.int32).sub_(1)
    return torch.empty_like(places).scatter_(0, order, places)


def _sorted(user: Tensor, item: Tensor, time: Tensor | None, users: int, items: int) -> Pairs:
    bits = items.bit_length()
    if time is None:
        keys = distinct(_keys(user, item, bits))
    else:
        keys, order = stable_sort(_keys(user, item, bits), users << bits)
        starts = np.flatnonzero(firsts(keys.numpy()))
        time = torch.from_numpy(np.minimum.reduceat(time.numpy()[order.numpy()], starts))
        keys = torch.from_numpy(keys.numpy()[starts])
    rowptr = torch.searchsorted(keys, torch.arange(users + 1) << bits)
    return rowptr, keys.bitwise_and_((1 << bits) - 1).int(), time


def _keys(user: Tensor, item: Tensor, bits: int) -> Tensor:
    keys = np.left_shift(user.numpy(), bits, dtype=np.int64)
    return torch.from_numpy(np.add(keys, item.numpy(), out=keys))
