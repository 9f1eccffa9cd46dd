import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.functional import normalize

from graphrec.ops.dense import block_max, inner_products, join_normalized, table_dropout
from graphrec.ops.inverse import well_conditioned_inverse


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def test_join_normalized_equals_cat_and_normalize():
    tables = (random(5, 2), random(5, 3), random(5, 4))
    expected = torch.cat([tables[0], normalize(tables[1]), normalize(tables[2])], 1)
    torch.testing.assert_close(join_normalized(*tables), expected)
    assert gradcheck(join_normalized, tables)
    assert gradgradcheck(join_normalized, tables)


def test_a_zero_row_stays_zero():
    assert join_normalized(torch.ones(1, 1), torch.zeros(1, 2)).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("users", [1, 63, 200])
def test_inner_products_of_tables(users):
    left, right = torch.randn(users, 8), torch.randn(50, 8)
    expected = (left.double() @ right.double().T).float()
    torch.testing.assert_close(inner_products(left, right), expected)


def test_inner_products_of_groups():
    users, items = random(2, 3, 4), random(2, 5, 4)
    expected = torch.einsum("guf,gif->gui", users, items)
    torch.testing.assert_close(inner_products(users, items), expected)
    assert gradcheck(inner_products, (users, items))


@pytest.mark.parametrize("columns", [1, 40])
def test_block_max_equals_max(columns):
    scores = random(3, 12, columns)
    largest, rows = block_max(scores, 4)
    expected = scores.unflatten(1, (3, 4)).max(2)
    assert torch.equal(largest, expected.values)
    assert torch.equal(rows, expected.indices + torch.tensor([[0], [4], [8]]))
    assert gradcheck(lambda s: block_max(s, 4)[0], scores)


def test_dropout_drops_its_share_keeps_the_mean_and_is_fresh_each_time():
    torch.manual_seed(0)
    ones = torch.ones(20_000, 64)
    first, second = table_dropout(ones, 0.3), table_dropout(ones, 0.3)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.015)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.09, abs=0.01)


@pytest.mark.parametrize("size", [5, 37, 64])
def test_the_inverse_by_halves_is_the_float64_one(size, monkeypatch):
    monkeypatch.setattr("graphrec.ops.inverse._SMALL", 8)
    rows = torch.rand(90, size, generator=torch.Generator().manual_seed(0))
    matrix = rows.T @ rows + 3 * torch.eye(size)
    expected = torch.linalg.inv(matrix.double()).float()
    torch.testing.assert_close(well_conditioned_inverse(matrix), expected, atol=1e-4, rtol=0)
