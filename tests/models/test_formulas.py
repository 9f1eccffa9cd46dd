"""UltraGCN, NCL, LightGCL, CCL and SL@K, each beside its dense float64 formula."""

import inspect
import shutil

import pytest
import torch
from torch.nn.functional import logsigmoid, normalize

import graphrec
from graphrec.data.named.synthetic import synthetic_shop
from graphrec.models.registry import find_model
from graphrec.nn import contrast_with_all
from graphrec.testing import check_model
from helpers import build, dense_adjacency, fit_context, same_weights

ROWS = synthetic_shop(20, 24, 150).compact()
USERS, S = len(ROWS.users), dense_adjacency(ROWS)
R = (S[:USERS, USERS:] > 0).double()
SMALL = {"dim": 6, "batch_size": 24, "shared_by": 8, "negatives": 5, "precision": "float32"}


def fitted(name, **settings):
    """A model after one epoch, a batch, and a float64 copy of its table."""
    model = build(name, ROWS, **SMALL | {"epochs": 1, "init_std": 0.5} | settings)
    model.fit(ROWS, fit_context())
    batch = next(iter(model.sampler(ROWS).epoch(torch.Generator().manual_seed(3))))
    return model.train(), batch, model.embedding.detach().double().requires_grad_()


def assert_same(model, batch, table, expected):
    found = model.loss(batch, model.encoded(torch.float32))
    torch.testing.assert_close(found.double(), expected, atol=1e-5, rtol=1e-5)
    (ours,), (theirs,) = (
        torch.autograd.grad(found, model.embedding),
        torch.autograd.grad(expected, table),
    )
    torch.testing.assert_close(ours.double(), theirs, atol=1e-5, rtol=1e-4)


def each_pair(batch):
    for users, positives, candidates in zip(
        batch.users, batch.positives, batch.candidates, strict=True
    ):
        yield from ((u, i, candidates) for u, i in zip(users, positives, strict=True))


def bpr(vectors, batch):
    scores = vectors[:USERS] @ vectors[USERS:].T
    gaps = [scores[u, i] - scores[u, js[R[u, js] == 0]] for u, i, js in each_pair(batch)]
    return -logsigmoid(torch.cat(gaps)).mean()


def info_nce(logits, nodes, own):
    return torch.nn.functional.cross_entropy(logits[nodes.flatten()], own.flatten())


@pytest.mark.parametrize("scores_in_a_block", [80, 1 << 19])
def test_ultragcn(scores_in_a_block, monkeypatch):
    monkeypatch.setattr("graphrec.models.graph.ultragcn._SCORES_IN_A_BLOCK", scores_in_a_block)
    given = {"negative_weight": 7.0, "base_weight": 0.01, "neighbor_weight": 0.3, "neighbors": 3}
    model, batch, table = fitted("ultragcn", **given)

    def scaled(matrix):
        rows, columns = matrix.sum(1, keepdim=True), matrix.sum(0)
        return (rows + 1).sqrt() / rows / (columns + 1).sqrt()

    omega, between = 0.01 + scaled(R), (R.T @ R) * scaled(R.T @ R)
    # Ties may pick either neighbour, so the picks are checked by their values.
    torch.testing.assert_close(
        between.gather(1, model.near).sort(descending=True)[0], between.topk(3)[0]
    )
    scores = table[:USERS] @ table[USERS:].T
    costs = [
        -omega[u, i] * logsigmoid(scores[u, i])
        - 7 * (omega[u, js] * logsigmoid(-scores[u, js])).mean()
        - 0.3 * (between[i, model.near[i]] * logsigmoid(scores[u, model.near[i]])).sum()
        for u, i, js in each_pair(batch)
    ]
    assert_same(model, batch, table, torch.stack(costs).mean())


def test_ncl():
    given = {"contrast_weight": 0.3, "cluster_weight": 0.2, "contrast_temperature": 0.4}
    model, batch, table = fitted("ncl", clusters=4, clusters_after=0.0, **given)
    layers = [torch.linalg.matrix_power(S, hop) @ table for hop in range(4)]
    expected = bpr(sum(layers) / 4, batch)
    sides = [(slice(USERS), batch.users, 1), (slice(USERS, None), batch.positives, 1.5)]
    for (side, nodes, alpha), (centres, cluster) in zip(sides, model.clustered, strict=True):
        first, second = normalize(layers[0][side]), normalize(layers[2][side])
        expected += 0.3 * alpha * info_nce(second @ first.T / 0.4, nodes, nodes)
        expected += 0.2 * info_nce(first @ centres.double().T / 0.4, nodes, cluster[nodes])
    assert_same(model, batch, table, expected)


def test_ncl_finds_planted_clusters_once_they_are_due():
    model = build("ncl", ROWS, dim=2, clusters=2, epochs=6, clusters_after=0.5)
    upper = torch.arange(model.num_nodes) % 2
    model.embedding.data = torch.eye(2)[upper] + 0.01 * model.embedding.data
    model.prepare(3)
    assert not model.clustered
    model.prepare(4)
    centres, cluster = model.clustered[0]
    torch.testing.assert_close(centres[cluster], torch.eye(2)[upper[:USERS]], atol=0.01, rtol=0)


def test_lightgcl():
    model, batch, table = fitted("lightgcl", contrast_weight=0.3, contrast_temperature=0.5, rank=4)
    left, values, right = torch.linalg.svd(S[:USERS, USERS:])
    low = torch.zeros_like(S)
    low[:USERS, USERS:] = left[:, :4] * values[:4] @ right[:4]
    ranked, viewed = table + S @ table + S @ S @ table, table + (low + low.T) @ (table + S @ table)
    expected, clipped = bpr(ranked, batch), []
    for side, nodes in ((slice(USERS), batch.users), (slice(USERS, None), batch.positives)):
        logits = viewed[side] @ ranked[side].T / 0.5
        own = logits.diagonal()[nodes]
        expected += 0.3 * (logits.logsumexp(1)[nodes] - own.clamp(-5, 5)).mean()
        clipped += (own.abs() > 5).flatten().tolist()
    assert any(clipped)
    assert not all(clipped)
    assert_same(model, batch, table, expected)


def test_ccl():
    model, batch, table = fitted("mf", loss="ccl", ccl_margin=0.1, negative_weight=9.0)
    cosines = normalize(table[:USERS]) @ normalize(table[USERS:]).T
    costs = [
        1 - cosines[u, i] + 9 * ((cosines[u, js] - 0.1).relu() * (1 - R[u, js])).mean()
        for u, i, js in each_pair(batch)
    ]
    assert_same(model, batch, table, torch.stack(costs).mean())
    scores = model.frozen().vectors()
    torch.testing.assert_close((scores[0] @ scores[1].T).double(), cosines, atol=1e-6, rtol=0)


def test_ccl_drops_entries_of_the_users_unit_vectors():
    given = {"ccl_margin": 0.1, "negative_weight": 9.0, "ccl_dropout": 0.5, "mask_seen": False}
    model, batch, table = fitted("mf", loss="ccl", dim=3, **given)
    torch.manual_seed(0)
    masks = torch.nn.functional.dropout(torch.ones(batch.users.numel(), table.size(1)), 0.5)
    users, items = normalize(table).tensor_split([USERS])
    scores = (masks * users[batch.users.flatten()]) @ items.T
    pairs = [(row[i], row[js]) for row, (_, i, js) in zip(scores, each_pair(batch), strict=True)]
    assert any(positive > 1 for positive, _ in pairs)
    costs = [(1 - positive).relu() + 9 * (others - 0.1).relu().mean() for positive, others in pairs]
    torch.manual_seed(0)
    assert_same(model, batch, table, torch.stack(costs).mean())


@pytest.mark.parametrize("k", [3, 100])
def test_slk(k):
    given = {"loss": "slk", "slk_k": k, "slk_temperature": 0.7, "temperature": 0.3}
    model, batch, table = fitted("mf", negatives=len(ROWS.items), **given)
    cosines = normalize(table[:USERS]) @ normalize(table[USERS:]).T
    beta = cosines.detach().topk(min(k, len(ROWS.items))).values[:, -1]
    costs = [
        torch.sigmoid((cosines[u, i] - beta[u]) / 0.7)
        * ((cosines[u, js[R[u, js] == 0]] - cosines[u, i]) / 0.3).logsumexp(0)
        for u, i, js in each_pair(batch)
    ]
    assert_same(model, batch, table, torch.stack(costs).mean())


def test_slk_keeps_its_first_thresholds_until_they_are_due():
    assert not fitted("mf", loss="slk", slk_every=2)[0].top_k_cosine.any()
    assert fitted("mf", loss="slk", slk_every=2, epochs=2)[0].top_k_cosine.all()


def test_drawn_keys_estimate_the_whole_sum_without_bias():
    torch.manual_seed(0)
    query, keys, own = torch.randn(1, 3).double(), torch.randn(12, 3).double(), torch.tensor([4])
    logits = (query @ keys.T)[0]
    draws = torch.stack([contrast_with_all(query, keys, own, 6) for _ in range(1500)])
    assert draws.std() > 0.05
    assert (draws + logits[4]).exp().mean().item() == pytest.approx(
        logits.exp().sum().item(), rel=0.03
    )


@pytest.mark.parametrize("name", ["ultragcn", "ncl", "lightgcl"])
def test_a_copy_of_the_file_is_the_same_model(name, shop):
    kind = find_model(name)[1]
    shutil.copy(inspect.getfile(kind), "mine.py")
    runs = [
        graphrec.train(m, shop, epochs=2, refit=False) for m in (name, f"mine.py:{kind.__name__}")
    ]
    assert same_weights(*runs)


@pytest.mark.parametrize("loss", ["ccl", "slk"])
def test_a_loss_keeps_the_contract_of_seeds_saving_and_resuming(loss):
    check_model("mf", loss=loss, dim=8)
