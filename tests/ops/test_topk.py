import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphrec.errors import UsageError
from graphrec.ops.machine import pick_device, pick_dtype
from graphrec.ops.topk import top_k, top_k_of_row


@given(
    width=st.sampled_from([1, 5, 129, 1000, 4099]),
    k=st.integers(1, 25),
    levels=st.sampled_from([1, 3, 10_000]),
    masked=st.sampled_from([0, 0.5, 0.999]),
    seed=st.integers(0, 100),
)
def test_top_k_equals_a_stable_sort(width, k, levels, masked, seed):
    torch.manual_seed(seed)
    scores = torch.randint(-levels, levels, (3, width)) / 7
    scores[torch.rand(3, width) < masked] = -torch.inf
    expected = scores.sort(descending=True, stable=True)
    values, columns = top_k(scores, k)
    assert torch.equal(values, expected.values[:, :k])
    assert torch.equal(columns, expected.indices[:, :k].masked_fill(values == -torch.inf, -1))
    assert top_k_of_row(scores[0].numpy(), k).tolist() == columns[0, columns[0] >= 0].tolist()


def test_both_zeros_tie():
    assert top_k(torch.tensor([[-0.0, 0.0]]), 2)[1].tolist() == [[0, 1]]


def test_auto_never_picks_mps(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert pick_device("auto").type == "cpu"
    with pytest.raises(UsageError, match="Choose from: cpu"):
        pick_device("mps")


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bfloat16_only_where_the_processor_has_it(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert pick_dtype("auto", torch.device("cpu")) == dtype
