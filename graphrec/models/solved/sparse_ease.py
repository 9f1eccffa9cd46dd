"""EASE's weights without its matrix of all items, after Steck's sparse Markov random field (2019).

An item's weights are a ridge regression on the other items, and those that share no users with it
hardly matter. So a group of related items is solved exactly among the items around it, and each
keeps its largest weights.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from graphrec.errors import GraphrecError, option

GROUP, AROUND = 256, 3072  # items that are solved together, and those that they may draw on


def cholesky(gram: Tensor, l2: float) -> Tensor:
    """Factor `gram` + λI, writing into it."""
    gram.diagonal().add_(l2)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise GraphrecError(f"EASE's matrix is singular in float32. Raise {option('l2')}.")
    return factor


def local_weights(
    by_user: scipy.sparse.csr_array, order: np.ndarray, l2: float, kept: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield groups of items, with the `kept` items that weigh most in each, and those weights.

    `order` lists the items so that related ones follow each other.
    """
    by_item = by_user.T.tocsr()
    norms = np.sqrt(by_item.power(2).sum(1) + l2)
    for group in np.split(order, range(GROUP, len(order), GROUP)):
        shared = (by_item[group] @ by_user).power(2)
        near = scipy.sparse.csr_array(norms[group][None] ** -2) @ shared
        others = ~np.isin(near.indices, group)
        around, closeness = near.indices[others], near.data[others]
        closest = np.argsort(-closeness / norms[around] ** 2)[: max(AROUND - GROUP, kept)]
        around = np.append(around[closest], group)
        columns = by_item[around]
        gram = torch.from_numpy((columns @ columns.T).toarray()).to(device)
        own = torch.zeros(len(around), len(group), device=device)
        own[-len(group) :].fill_diagonal_(1)
        inverse = torch.cholesky_solve(own, cholesky(gram, l2))
        weights = (inverse / -inverse[-len(group) :].diagonal()).masked_fill_(own > 0, 0).T
        largest = weights.abs().topk(min(kept, len(around)), sorted=False).indices
        sources = torch.from_numpy(around).to(device)[largest]
        yield torch.from_numpy(group).to(device), sources, weights.gather(1, largest)
