"""What a model's lists are like, besides accurate: how novel their items are, and how unlike."""

import numpy as np
import scipy.sparse
import torch

from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.evaluation.protocol import CHECKED_USERS_IF_COSTLY, FullRanking
from graphrec.evaluation.ranking import rank
from graphrec.ops.sparse import inverse_root

_USERS = 2048  # always the same ones
_LISTS_IN_A_BLOCK = 64


def variety(
    scorer: Scorer, past: HistoryIndex, protocol: FullRanking, ks: list[int]
) -> dict[str, float]:
    """Compute `novelty@K` and `diversity@K`, as means over a sample of the counted users.

    An item's novelty is -log₂((its users + 1) / (all users + 1)). A list's diversity is 1 less the
    mean cosine, over its pairs of items, of their sets of users. Both count training rows.
    """
    users = protocol.checked_users(CHECKED_USERS_IF_COSTLY if scorer.costly else _USERS)
    blocks = rank(scorer, past, users, max(ks), protocol.barred)
    lists = torch.cat([block.items for block in blocks]).numpy()

    known = protocol.known
    user, item = known.pair_users().numpy(), known.item.numpy()
    degree = np.append(known.item_degrees().numpy(), 0)  # the last is for the filler, -1
    scale = inverse_root(torch.from_numpy(degree).double()).numpy()
    unit_rows = scipy.sparse.csr_array((scale[item], (item, user)), (len(degree), user.max() + 1))
    surprise = -np.log2((degree + 1) / (len(np.unique(user)) + 1))

    figures: dict[str, float] = {}
    for k in ks:
        listed = lists[:, :k]
        sizes = (listed >= 0).sum(1)
        novelty = (surprise[listed] * (listed >= 0)).sum(1) / sizes.clip(1)
        parts = np.array_split(listed % len(degree), 1 + len(listed) // _LISTS_IN_A_BLOCK)
        totals = np.concatenate([_summed_cosines(part, unit_rows) for part in parts])
        cosines = (totals - (degree[listed] > 0).sum(1)) / (sizes * (sizes - 1)).clip(1)
        figures[f"novelty@{k}"] = novelty.mean().item()
        figures[f"diversity@{k}"] = 1 - cosines.mean().item()
    return figures


def _summed_cosines(lists: np.ndarray, unit_rows: scipy.sparse.csr_array) -> np.ndarray:
    """Sum the cosines of all ordered pairs of a list, each item with itself too: ‖Σ rows‖²."""
    starts = np.arange(len(lists) + 1) * lists.shape[1]
    shape = len(lists), unit_rows.shape[0]
    sums = scipy.sparse.csr_array((np.ones(lists.size), lists.ravel(), starts), shape) @ unit_rows
    return (sums * sums).sum(1)
