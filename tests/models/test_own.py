import pytest
import torch
from torch_geometric.nn import GCNConv, LGConv, SAGEConv

import graphrec
from graphrec.nn import GMFHead
from helpers import write


class Distance(torch.nn.Module):
    def forward(self, users, items):
        return -(users - items).square().sum(1)


class Wide(torch.nn.Module):
    def forward(self, users, items):
        return users * items


@pytest.mark.parametrize("model", [SAGEConv, GCNConv, Distance, GMFHead])
def test_it_learns_and_opens_again_with_its_class(shop, model):
    run = graphrec.train(model, shop, epochs=10, dim=16, patience=0, refit=False, out="run")
    assert run.metrics["recall@20"] > 3 * run.report["baselines"]["popularity"]["recall@20"]
    assert graphrec.load("run", model=model).recommend().equals(run.recommend())
    assert len(run.recommend(history=["tea-1"], k=3)) == 3
    for wrong in (None, Wide):
        cure = f'a run of {model.__name__}. .*give that class as model="file.py:{model.__name__}"'
        with pytest.raises(graphrec.GraphrecError, match=cure):
            graphrec.load("run", model=wrong)


def test_pygs_own_layer_trains_to_the_weights_of_lightgcn(shop):
    given = {"epochs": 1, "patience": 0, "precision": "float32", "refit": False}
    own, ours = (graphrec.train(model, shop, **given) for model in (LGConv, "lightgcn"))
    torch.testing.assert_close(own.model.embedding, ours.model.embedding, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Wide, "one score for each pair"),
        (LGConv(), "the class of a model, a layer or a head"),
        ("absent.py:Layer", "no file"),
        ("mine.py:Layer", "no class 'Layer'"),
        ("absent.module:Layer", "Cannot import"),
    ],
)
def test_what_is_no_model_is_refused(shop, model, message):
    write("mine.py", "")
    with pytest.raises(graphrec.UsageError, match=message):
        graphrec.train(model, shop)
