import pytest
import torch

from graphrec.nn import DotHead, GMFHead, MLPHead, NeuMFHead, TwoTowerHead


def mlp_formula(head, p, q):
    x = head.tower.first(torch.cat([p, q]))
    for layer in head.tower.rest:
        x = layer(x.relu())
    return x[0]


def two_tower_formula(head, p, q):
    (a, _, b), (c, _, d) = head.user_tower, head.item_tower
    return b(a(p).relu()) @ d(c(q).relu())


def gmf_formula(head, p, q):
    return head.weight @ (p * q) + head.bias[0]


HEADS = {
    "dot": (DotHead, lambda head, p, q: p @ q),
    "biases": (lambda: DotHead(True), lambda h, p, q: h.bias[0] + p[5] + q[5] + p[:5] @ q[:5]),
    "gmf": (lambda: GMFHead(6), gmf_formula),
    "mlp": (lambda: MLPHead(6, (8, 4)), mlp_formula),
    "two-tower": (lambda: TwoTowerHead(6, (8, 4)), two_tower_formula),
    "neumf": (
        lambda: NeuMFHead(2, 4, (8, 4)),
        lambda h, p, q: gmf_formula(h.gmf, p[:2], q[:2]) + mlp_formula(h.mlp, p[2:], q[2:]),
    ),
}


@pytest.mark.parametrize("name", HEADS)
def test_every_way_of_scoring_equals_the_formula_forward_and_backward(name):
    torch.manual_seed(0)
    build, formula = HEADS[name]
    head = build().double()
    for weight in head.parameters():
        torch.nn.init.normal_(weight)
    users, items = (torch.randn(n, 6, dtype=torch.float64, requires_grad=True) for n in (3, 4))
    expected = torch.stack([torch.stack([formula(head, p, q) for q in items]) for p in users])
    inputs, pull = [users, items, *head.parameters()], torch.randn_like(expected)
    expected_grads = torch.autograd.grad(expected, inputs, pull)

    grouped = head.all_pairs(users.expand(2, 3, 6), items.expand(2, 4, 6))[1]
    for actual in (head(users.unsqueeze(1), items), head.all_pairs(users, items), grouped):
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(torch.autograd.grad(actual, inputs, pull), expected_grads)
