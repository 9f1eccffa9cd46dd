"""A step's softmax and contrastive losses against loops over the batch."""

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

import graphrec
from graphrec.data.named.synthetic import synthetic_shop
from graphrec.models.embedding.losses import base
from graphrec.nn import contrastive_loss, softmax_loss
from helpers import build

ROWS = synthetic_shop(20, 50, 150)
SEEN = set(map(tuple, ROWS.graph().pairs.T.tolist()))


def first_step(name, **given):
    model = build(name, ROWS, dim=4, batch_size=32, shared_by=8, **given)
    batch = next(model.sampler(ROWS).epoch(torch.Generator().manual_seed(0)))
    return model, batch, model.loss_and_uses(batch, torch.float32)[0]


def assert_same_loss(model, actual, expected):
    torch.testing.assert_close(actual, expected.float())
    grads = [torch.autograd.grad(loss, model.embedding) for loss in (actual, expected)]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("in_batch", [True, False])
@pytest.mark.parametrize("mask_seen", [True, False])
def test_the_softmax_loss(in_batch, mask_seen):
    given = {"in_batch": in_batch, "mask_seen": mask_seen, "second_temperature": 0.8}
    model, batch, loss = first_step("lightgcn", loss="softmax", negatives=9, **given)
    users, items = normalize(model().double()).tensor_split([model.num_users])
    costs = []
    parts = (part.tolist() for part in (batch.users, batch.positives, batch.candidates))
    for members, positives, candidates in zip(*parts, strict=True):
        assert (candidates == positives) == in_batch
        for place, (user, item) in enumerate(zip(members, positives, strict=True)):
            rivals = [
                other
                for n, other in enumerate(candidates)
                if not (in_batch and n == place) and not (mask_seen and (user, other) in SEEN)
            ]
            logits = items[[item, *rivals]] @ users[user] / 0.15
            costs.append(0.8 * logits.logsumexp(0) - logits[0])
    assert_same_loss(model, loss, torch.stack(costs).mean())


def test_the_contrastive_term_is_infonce_over_distinct_users_plus_distinct_items():
    given = {"noise": 0.0, "contrast_size": 100, "contrast_temperature": 0.3}
    model, batch, loss = first_step("xsimgcl", contrast_weight=0.5, **given)
    first, second = (normalize(view.double()) for view in model.encoded(torch.float32).views)
    term = sum(
        cross_entropy(first[nodes] @ second[nodes].T / 0.3, torch.arange(len(nodes)))
        for nodes in (batch.users.unique(), batch.positives.unique() + model.num_users)
    )
    alone = first_step("xsimgcl", contrast_weight=0.0, **given)[2]
    assert (loss - alone).item() == pytest.approx(0.5 * term.item(), abs=1e-5)


@pytest.mark.parametrize("temperature", [0.2, 0.002])
def test_the_importable_losses_equal_torchs_cross_entropy(temperature):
    torch.manual_seed(0)
    views = [torch.randn(7, 3).double().requires_grad_() for _ in range(2)]
    logits = normalize(views[0]) @ normalize(views[1]).T / temperature
    others = logits.masked_fill(torch.eye(7, dtype=torch.bool), -torch.inf)
    expected = cross_entropy(logits, torch.arange(7))
    slopes = torch.autograd.grad(expected, views, retain_graph=True)
    for loss in (contrastive_loss(*views, temperature), softmax_loss(logits.diag(), others)):
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(torch.autograd.grad(loss, views), slopes)


def test_one_node_or_a_zero_vector_gives_a_finite_contrast():
    assert contrastive_loss(torch.ones(1, 4), -torch.ones(1, 4)) == 0
    zeros = torch.zeros(2, 4, requires_grad=True)
    loss = contrastive_loss(zeros, torch.randn(2, 4))
    assert loss.item() == pytest.approx(0.693147)
    assert torch.autograd.grad(loss, zeros)[0].isfinite().all()


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("mlp", {"loss": "softmax"}, "dot product"),
        ("deepfm", {"loss": "softmax"}, "dot product"),
        ("lightgcn", {"temperature": 0.1}, "no effect with the bpr loss"),
        ("lightgcn", {"loss": "softmax", "hardest_of": 4}, "no effect"),
        ("lightgcn", {"loss": "softmax", "negatives": 4}, "in_batch=false"),
        ("lightgcn", {"loss": "softmax", "shared_by": 1}, "no other positive"),
        ("simgcl", {"hops": 0}, "between 1 and"),
        ("xsimgcl", {"hops": 1, "contrast_layer": 2}, "at most the 1 hops"),
    ],
)
def test_settings_that_make_no_sense_are_refused(model, settings, message):
    with pytest.raises(graphrec.UsageError, match=message):
        graphrec.train(model, "demo", **settings)


@pytest.mark.parametrize("loss", ["bpr", "log", "hinge", "squared"])
@pytest.mark.parametrize("name", ["mf", "lightgcn", "ngcf"])
def test_the_sparse_backward_pass_of_hard_negatives_equals_the_dense_one(name, loss, monkeypatch):
    model = build(name, ROWS, dim=4, shared_by=8, negatives=2, hardest_of=8, loss=loss).eval()
    batch = next(model.sampler(ROWS).epoch(torch.Generator().manual_seed(0)))
    sparse_passes, products = [], base.known_products
    monkeypatch.setattr(base, "known_products", lambda *a: sparse_passes.append(1) or products(*a))
    sparse, uses = model.loss_and_uses(batch, torch.float32)
    assert len(sparse_passes) == 1
    monkeypatch.setattr(base, "_SPARSE_FROM", 9)
    dense, same_uses = model.loss_and_uses(batch, torch.float32)
    assert len(sparse_passes) == 1
    assert torch.equal(uses, same_uses)
    assert_same_loss(model, sparse, dense)
