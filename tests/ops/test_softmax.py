import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck

from graphrec.ops import softmax
from graphrec.ops.softmax import log_partition


def inputs(seed, groups=5, rows=4, columns=6):
    torch.manual_seed(seed)
    tables = [torch.randn(groups, n, 3).double().requires_grad_() for n in (rows, columns)]
    return *tables, torch.rand(groups, rows, columns) < 0.3, torch.rand(groups, columns) < 0.8


@pytest.mark.parametrize("block", [1, 50, 10**6])
@pytest.mark.parametrize("seed", range(3))
def test_it_equals_logsumexp_of_the_masked_products(monkeypatch, block, seed):
    monkeypatch.setattr(softmax, "_SCORES_IN_A_BLOCK", block)
    left, right, masked, kept = inputs(seed)
    masked[..., 0], kept[:, 0] = False, True
    scores = (left @ right.mT).masked_fill(masked | ~kept.unsqueeze(1), -torch.inf)

    def function(left, right):
        return log_partition(left, right, masked.nonzero(as_tuple=True), kept)

    torch.testing.assert_close(function(left, right), scores.logsumexp(2))
    assert gradcheck(function, (left, right), fast_mode=True)
    assert gradgradcheck(function, (left, right), fast_mode=True)
    results = function(left, right), scores.logsumexp(2)
    torch.testing.assert_close(*(grad(y.sum(), (left, right), create_graph=True) for y in results))


def test_a_row_with_nothing_left_is_minus_infinity_and_has_no_slope():
    left, right, masked, _ = inputs(0)
    masked[2, 1] = True
    found = log_partition(left, right, masked.nonzero(as_tuple=True))
    found.backward(torch.ones_like(found))
    assert found[2, 1] == -torch.inf
    assert left.grad[2, 1].tolist() == [0, 0, 0]
    assert right.grad.isfinite().all()


def test_huge_products_and_bfloat16():
    left, right, *_ = inputs(0)
    torch.testing.assert_close(log_partition(1e4 * left, right), (1e4 * left @ right.mT).amax(2))
    rough = log_partition(left.bfloat16(), right.bfloat16())
    torch.testing.assert_close(rough, log_partition(left, right).float(), atol=0.06, rtol=0)
