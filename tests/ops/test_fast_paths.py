"""Each short cut for large data, held equal to the plain way on small data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphrec import Events, SharedScorer
from graphrec.core.features import values
from graphrec.core.query import HistoryIndex
from graphrec.data.named.synthetic import synthetic_shop
from graphrec.evaluation.ranking import rank
from graphrec.models.embedding import normalized_graph
from graphrec.models.embedding.losses import base
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.solved import als
from graphrec.models.solved.graph_filter import in_powers, plateau_coefficients
from graphrec.ops import machine, sorting
from graphrec.training import sampler as samplers
from helpers import CPU, build, dense_adjacency, fit_context, known

WHOLE = synthetic_shop(150, 200, 2500)
SHOP = WHOLE.select((WHOLE.user != 3) & (WHOLE.item != 5))  # two nodes have no edge
WEIGHED = replace(SHOP, weight=torch.rand(len(SHOP), generator=torch.manual_seed(0)) * 5)


@pytest.mark.parametrize("bound", [1, 50, 2**40, 2**62])
@pytest.mark.parametrize("size", [0, 9, 5000])
def test_sorting_equals_torchs(bound, size):
    keys = torch.randint(bound, (size,), generator=torch.manual_seed(0))
    for ours, theirs in zip(sorting.stable_sort(keys, bound), keys.sort(stable=True), strict=True):
        assert torch.equal(ours, theirs)
    assert torch.equal(sorting.distinct(keys.clone()), keys.unique())


def test_32_bit_keys_do_not_overflow():
    keys = torch.randint(2**31 - 1, (5000,), generator=torch.manual_seed(0), dtype=torch.int32)
    assert torch.equal(sorting.stable_sort(keys, 2**31)[1], keys.argsort(stable=True))


def test_a_long_logs_graph_equals_a_group_by():
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.integers(70, size=(6000, 4)), columns=["u", "i", "time", "weight"])
    rows = Events.from_ids(log["u"], log["i"], time=torch.tensor(log["time"].to_numpy()))
    graph = rows.graph(torch.tensor(log["weight"].to_numpy()))
    expected = log.groupby(["u", "i"]).agg({"time": "min", "weight": "sum"}).reset_index()
    found = torch.stack([*graph.pairs, graph.time, graph.weight.long()], 1)
    assert found.tolist() == expected.to_numpy().tolist()
    assert torch.equal(replace(rows, time=None).graph().pairs, graph.pairs)


@pytest.mark.parametrize(("hops", "first"), [(1, 0), (3, 0), (3, 1)])
@pytest.mark.parametrize(("rows", "loops"), [(SHOP, 0), (SHOP, 1), (WEIGHED, 0)])
def test_hops_in_another_order_equal_the_dense_powers(monkeypatch, rows, loops, hops, first):
    monkeypatch.setattr(normalized_graph, "_LARGE_FROM", 0)
    graph = NormalizedGraph(rows.graph(rows.weight), loops)
    matrix = graph.adjacency(torch.float64).matrix.to_dense()
    if rows is SHOP and not loops:
        torch.testing.assert_close(matrix, dense_adjacency(rows), atol=1e-6, rtol=0)
    mean = sum(matrix.matrix_power(k) for k in range(first, hops + 1)) / (hops + 1 - first)
    x, slope = torch.randn(2, len(matrix), 5, generator=torch.manual_seed(0))
    found = graph.mean_of_hops(x.requires_grad_(), hops, first)
    found.backward(slope)
    assert (graph._walks.graph.order.diff() != 1).any()
    torch.testing.assert_close(found, (mean @ x.double()).float())
    torch.testing.assert_close(x.grad, (mean @ slope.double()).float())


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_only_auto_rounds_the_tables_between_hops_and_only_in_training(monkeypatch, precision):
    monkeypatch.setattr(normalized_graph, "widens_quickly", lambda: True)
    model = build("lightgcn", SHOP, precision=precision)
    plain = model()
    monkeypatch.setattr(normalized_graph, "_LARGE_FROM", 0)
    error = (model.train()() - plain).norm() / plain.norm()
    assert 1e-4 < error < 1e-2 if precision == "auto" else error < 1e-6
    torch.testing.assert_close(model.eval()(), plain)


@pytest.mark.parametrize("rows", [SHOP, WEIGHED])
def test_a_huge_graph_learns_and_ranks_the_same_and_keeps_no_entries(monkeypatch, rows):
    def fitted():
        model = build("lightgcn", rows, dim=40, epochs=2, batch_size=1000, precision="float32")
        model.fit(rows, fit_context())
        return model, model.frozen()

    monkeypatch.setattr(normalized_graph, "_LARGE_FROM", 0)
    plain = fitted()[1]
    monkeypatch.setattr(normalized_graph, "_LAZY_FROM", 0)
    monkeypatch.setattr(machine, "_HUGE_FROM", 0)
    model, sparing = fitted()
    assert max(map(len, model.graph.buffers())) == model.num_nodes + 1
    torch.testing.assert_close(sparing.vectors(), plain.vectors())
    history = rows.graph().by_user().row(0)
    torch.testing.assert_close(*(each.contributions(0, history, 7) for each in (sparing, plain)))


@pytest.mark.parametrize("name", ["lightgcn", "simgcl"])
def test_a_step_in_bfloat16_and_another_order_is_close_to_the_plain_one(monkeypatch, name):
    def gradient(dtype):
        model = build(name, SHOP, dim=16)
        table = model.encoded(dtype).table
        table.backward(torch.randn(table.shape, generator=torch.manual_seed(1)).to(dtype))
        return torch.cat([table.float(), model.embedding.grad])

    plain = gradient(torch.float32)
    monkeypatch.setattr(normalized_graph, "_LARGE_FROM", 0)
    assert (gradient(torch.bfloat16) - plain).norm() < 0.02 * plain.norm()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gfcf", {"rank": 4}),
        ("chebycf", {"rank": 4, "flatness": 3.5}),
        ("chebycf", {"rank": 0, "order": 40}),
        ("als", {"dim": 8, "epochs": 3}),
        ("eals", {"dim": 8, "epochs": 3, "l2": 1.0}),
    ],
)
@pytest.mark.parametrize("rows", [SHOP, WEIGHED])
def test_solved_models_score_the_same_in_another_order(monkeypatch, rows, name, settings):
    def scored():
        (model := build(name, rows, **settings)).fit(rows, fit_context())
        return model.scorer().scores(known(rows))

    plain = scored()
    monkeypatch.setattr(normalized_graph, "_LARGE_FROM", 0)
    monkeypatch.setattr(als, "_VALUES_IN_A_BLOCK", 200)
    torch.testing.assert_close(scored(), plain, atol=2e-3 if "als" in name else 1e-5, rtol=1e-5)


def test_only_a_polynomial_that_rounds_well_is_put_in_powers():
    assert in_powers([0.5, -0.5]) == pytest.approx([0, 1])
    assert in_powers(plateau_coefficients(8, 3.5))
    assert in_powers(plateau_coefficients(40, 1.5)) is None


def test_a_step_in_blocks_equals_one_at_once(monkeypatch):
    def step():
        model = build("lightgcn", SHOP, shared_by=16, hardest_of=8, negatives=2, batch_size=200)
        batch = next(model.sampler(SHOP).epoch(torch.manual_seed(1)))
        model.loss_and_uses(batch, torch.float32)[0].backward()
        return *batch.masked, model.embedding.grad

    at_once = step()
    monkeypatch.setattr(base, "_PAIRS_IN_A_BLOCK", 48)
    monkeypatch.setattr(samplers, "_PAIRS_AT_ONCE", 80)
    assert len(at_once[0])
    torch.testing.assert_close(step(), at_once)


@given(st.integers(0, 99), st.sampled_from([1, 7, 500]), st.booleans(), st.booleans())
def test_one_list_for_all_is_ranked_as_any_scores_are(seed, k, blocking, reordered):
    class Unrecognised(SharedScorer):
        pass

    items, random = len(SHOP.items), torch.manual_seed(seed)
    row = (SHOP.graph().item_degrees() + torch.randint(9, (items,), generator=random)) // 5
    order = torch.randperm(items, generator=random)
    past, users = HistoryIndex(SHOP, CPU, tie_order=order if reordered else None), torch.arange(150)
    rules = {"ruled_out": order[:40] if blocking else None}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphrec.evaluation.ranking._SCORES_IN_A_BLOCK", 50 * items)
        ours, theirs = (
            zip(*rank(kind(row), past, users, k, SHOP.graph().by_user(), **rules), strict=True)
            for kind in (SharedScorer, Unrecognised)
        )
    for one, other in zip(ours, theirs, strict=True):
        assert torch.equal(torch.cat(one), torch.cat(other))


@pytest.mark.parametrize("odd", ["7", "007", "00", "-7", " 7", "", None, "9" * 19, "0x1F", "٧"])
def test_ids_that_are_hashed_as_numbers_keep_their_spelling(monkeypatch, odd):
    column = pd.Series([*map(str, range(150)), odd, "31", "0"], dtype="string[pyarrow]")
    plain = values.texts(column)
    monkeypatch.setattr(values, "_LONG", 0)
    assert (values.as_whole_numbers(pa.array(column)) is not None) == (odd == "7")
    assert values.texts(column).tolist() == plain.tolist()


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([5, -3, 2**63 - 1, 5], dtype="int64[pyarrow]"),
        pd.Series([3, 0, 3, 2], dtype="uint8[pyarrow]"),
        pd.Series([5, None, 0], dtype="int8[pyarrow]"),
        pd.Series([" a", "b", None, "a"], dtype="category"),
        pd.Series([7.0, 7.5, 7.0], dtype="category"),
        pd.Series(pd.Categorical(["x", "z"], categories=list("xyz"))),
    ],
)
def test_long_columns_of_numbers_or_categories_are_spelled_as_short_ones(monkeypatch, column):
    plain = values.texts(column)
    monkeypatch.setattr(values, "_LONG", 0)
    assert (long := values.texts(column)).tolist() == plain.tolist()
    assert set(long.cat.categories) == set(plain.cat.categories)
