from functools import partial

import torch
from torch.autograd import gradcheck, gradgradcheck

from graphrec.ops.pairs import PairSet
from graphrec.ops.sparse import Adjacency, gather_rows, known_products, spmm


def sparse_matrix():
    torch.manual_seed(0)
    dense = torch.rand(6, 4, dtype=torch.float64) * (torch.rand(6, 4) < 0.5)
    dense[2] = 0
    return dense, dense.to_sparse_csr()


def test_spmm_equals_the_dense_product_and_has_right_gradients():
    dense, matrix = sparse_matrix()
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    arrays = (matrix.crow_indices(), matrix.col_indices())
    torch.testing.assert_close(spmm(*arrays, matrix.values(), x), dense @ x)
    assert gradcheck(spmm, (*arrays, matrix.values().clone().requires_grad_(), x))


def test_spmm_has_second_derivatives_with_and_without_values():
    _, matrix = sparse_matrix()
    x = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True)
    arrays = (matrix.crow_indices().int(), matrix.col_indices().int())
    assert gradgradcheck(spmm, (*arrays, None, x), fast_mode=True)
    assert gradgradcheck(spmm, (*arrays, matrix.values().requires_grad_(), x), fast_mode=True)


def test_spmm_allows_changes_in_place_and_torch_func():
    dense, matrix = sparse_matrix()
    arrays = (matrix.crow_indices(), matrix.col_indices(), matrix.values())

    def total(x):
        return spmm(*arrays, x).mul_(2).sum()

    x = torch.randn(4, 1, dtype=torch.float64, requires_grad=True)
    for slope in (*torch.autograd.grad(total(x), x), torch.func.grad(total)(x)):
        torch.testing.assert_close(slope.flatten(), 2 * dense.sum(0))


def test_picked_rows_and_products_have_second_derivatives():
    x = torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
    left, right = torch.tensor([3, 0, 3]), torch.tensor([1, 0, 4])
    assert gradgradcheck(lambda x: gather_rows(x, left), x)
    assert gradgradcheck(
        lambda x: known_products(x, left, right, (x[left] * x[right]).sum(1).detach()), x
    )


def test_hop_goes_back_through_the_transpose():
    dense, matrix = sparse_matrix()
    transpose = dense.T.to_sparse_csr()
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    hop = partial(Adjacency(matrix, transpose).mean_of_hops, hops=1, first=1)
    torch.testing.assert_close(hop(x), dense @ x)
    assert gradcheck(hop, x)
    assert gradgradcheck(hop, x)


def test_gather_rows_sums_the_gradients_of_repeats():
    x = torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
    index = torch.tensor([3, 0, 3, 3, 1])
    assert torch.equal(gather_rows(x, index), x[index])
    assert gradcheck(lambda x: gather_rows(x, index), x)


def test_gather_rows_counts_past_what_bfloat16_can_add_one_by_one():
    x = torch.zeros(1, 4, dtype=torch.bfloat16, requires_grad=True)
    gather_rows(x, torch.zeros(1024, dtype=torch.long)).sum().backward()
    assert x.grad.tolist() == [[1024] * 4]


def test_pair_set_agrees_with_a_dense_table():
    torch.manual_seed(0)
    table = torch.rand(7, 9) < 0.3
    pairs = PairSet.of(table.nonzero().T.repeat(1, 2), 7, 9)
    assert torch.equal(pairs.contains(torch.arange(7).unsqueeze(1), torch.arange(9)), table)
    rows = torch.tensor([4, 0, 4, 6])
    assert torch.equal(torch.stack(pairs.select(rows)), table[rows].nonzero().T)


def test_the_filler_of_a_short_list_is_not_the_last_item_of_the_row_before():
    pairs = PairSet.of(torch.tensor([[0], [2]]), 2, 3)
    assert not pairs.contains(torch.tensor([1]), torch.tensor([-1]))
