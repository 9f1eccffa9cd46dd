"""Measurements of the `dot-vs-mlp` suite that need no data set (Rendle et al., 2020)."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from graphrec.nn.heads import MLPHead
from graphrec.ops.seeds import seeded

_NOISE, _SPREAD = 0.85, 1.13  # the RMSE of the exact dot product, and that of a constant
_PAIRS_OF_A_USER = 100
_QUERIES = 20


@seeded(0, torch.device("cpu"))
def learn_dot_product(
    dim: int, users: int, width: int = 2, epochs: int = 32, batch_size: int = 256
) -> dict[str, float | None]:
    """Measure how far an MLP's RMSE stays above that of the dot product which made its labels.

    The embeddings are random and fixed, and there are as many items as users. The tower is
    2h, h, h / 2 with h = `width` × `dim`. It is tested on new pairs of the same embeddings, and on
    pairs of fresh ones.
    """
    scale = ((_SPREAD**2 - _NOISE**2) / dim) ** 0.25
    count = users * _PAIRS_OF_A_USER
    left, right = scale * torch.randn(2, users, dim)
    user, item = torch.arange(count) % users, torch.randint(users, (count,))
    noise = _NOISE * torch.randn(count)
    held, learned = torch.randperm(count).tensor_split([count // 10])

    def labelled(p: Tensor, q: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return p, q, (p * q).sum(1) + noise[rows]

    hidden = width * dim
    head = MLPHead(dim, (2 * hidden, hidden, max(1, hidden // 2)))
    adam = torch.optim.Adam(head.parameters(), lr=1e-3, fused=True)
    for _ in range(epochs):
        for rows in learned[torch.randperm(len(learned))].split(batch_size):
            p, q, labels = labelled(left[user[rows]], right[item[rows]], rows)
            adam.zero_grad()
            mse_loss(head(p, q), labels).backward()
            adam.step()

    @torch.no_grad()
    def excess(p: Tensor, q: Tensor, labels: Tensor) -> float:
        return (mse_loss(head(p, q), labels).sqrt() - noise[held].square().mean().sqrt()).item()

    fresh = scale * torch.randn(2, len(held), dim)
    return {
        "excess RMSE": excess(*labelled(left[user[held]], right[item[held]], held)),
        "on fresh embeddings": excess(*labelled(fresh[0], fresh[1], held)),
    }


@seeded(0, torch.device("cpu"))
@torch.no_grad()
def cost_of_top_10(items: int, dim: int = 64) -> dict[str, float | None]:
    """Time one user's top 10 in milliseconds, over random vectors in 100 clusters.

    The MLP's first layer is applied to the items beforehand. Faiss's HNSW index is approximate, so
    its recall against the exact top 10 stands beside its time.
    """
    centres = torch.randn(100, dim)
    table, queries = (
        centres[torch.randint(len(centres), (count,))] + 0.5 * torch.randn(count, dim)
        for count in (items, _QUERIES)
    )
    tower, k = MLPHead(dim, (2 * dim, dim, max(1, dim // 2))).eval().tower, min(10, items)
    for_users, for_items = tower.first.weight.chunk(2, dim=1)
    prepared = table @ for_items.T + tower.first.bias

    def milliseconds(search: Callable[[Tensor], object]) -> float:
        times = (timeit.timeit(partial(search, query), number=1) for query in queries)
        return 1e3 * statistics.median(times)

    def by_mlp(query: Tensor) -> object:
        own = for_users @ query
        return torch.cat([tower.finish(rows + own) for rows in prepared.split(4096)]).topk(k)

    found: dict[str, float | None] = {
        "MLP, ms": milliseconds(by_mlp),
        "dot product, ms": milliseconds(lambda query: (table @ query).topk(k)),
        "Faiss, ms": None,
        "Faiss's recall": None,
    }
    if find_spec("faiss"):
        import faiss

        index = faiss.IndexHNSWFlat(dim, 32, faiss.METRIC_INNER_PRODUCT)
        index.add(table.numpy())
        index.hnsw.efSearch = 64
        exact = (queries @ table.T).topk(k).indices
        near = torch.from_numpy(index.search(queries.numpy(), k)[1])
        found["Faiss, ms"] = milliseconds(lambda query: index.search(query[None].numpy(), k))
        found["Faiss's recall"] = (exact[..., None] == near[:, None]).any(2).double().mean().item()
    return found


EXPERIMENTS: dict[str, Callable[..., dict[str, float | None]]] = {
    "learn-dot-product": learn_dot_product,
    "cost-of-top-10": cost_of_top_10,
}
