"""The report names the arithmetic that training used. The processor is a stand-in."""

import pytest
import torch

import graphrec
from graphrec.models.embedding import normalized_graph


@pytest.mark.parametrize(
    ("model", "precision", "large", "native", "reported"),
    [
        ("lightgcn", "auto", True, False, "bfloat16"),
        ("lightgcn", "auto", False, True, "bfloat16"),
        ("lightgcn", "auto", False, False, "float32"),
        ("lightgcn", "float32", True, True, "float32"),
        ("mf", "auto", True, False, "float32"),  # it has no hops
    ],
)
def test_the_report_says_whether_bfloat16_was_used(
    shop, monkeypatch, model, precision, large, native, reported
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    monkeypatch.setattr(normalized_graph, "widens_quickly", lambda: True)
    if large:
        monkeypatch.setattr(normalized_graph, "_LARGE_FROM", 0)
    run = graphrec.train(model, shop, precision=precision, epochs=1, patience=0, device="cpu")
    assert run.report["training"]["precision"] == reported
