"""No tensor is left on the wrong device, in training, serving or updating."""

import pandas as pd
import pytest
import torch

import graphrec
from graphrec.models.registry import MODELS, find_model
from pretend_gpu import GPU, MixedDevices, pretending
from small_logs import seasons, titles, with_views

pytestmark = pytest.mark.devices


@pytest.fixture
def device(monkeypatch):
    """A real GPU if there is one, and otherwise the CPU in the guise of one."""
    if torch.cuda.is_available():
        yield "cuda"
        return
    monkeypatch.setattr("graphrec.ops.machine._made_current", lambda _: GPU)
    monkeypatch.setattr("graphrec.training.NegativeSampler.dense_masks", True)
    with pretending():
        yield "cpu"


def quick_options(model):
    kind = find_model(model)[1]
    options = {"epochs": 1, "dim": 4, "batch_size": 256, "patience": 0, "precision": "float32"}
    options |= {"half_life": 0, "trend": 0, "steps": 2, "cases": 10, "init_hops": 1}
    options = {name: value for name, value in options.items() if hasattr(kind.Settings, name)}
    options.pop("dim" if model == "lr" else "", None)
    options |= {"item_features": titles(1)} if "text" in kind.accepts else {}
    return options | ({"target": "buy"} if "kinds" in kind.needs else {})


QUESTIONS = [("auto", {"next": True}), ("auto", {"target": "buy"}), ("ease", {"neighbors": 32})]
QUESTIONS += [("lightgcn", {"loss": "softmax", "half_life": 9, "trend": 1})]


@pytest.mark.parametrize(("model", "given"), [*((model, {}) for model in MODELS), *QUESTIONS])
def test_a_model_trains_serves_and_updates_on_the_device(device, model, given):
    log, options = with_views(seasons(300, 20)), quick_options(model) | given
    graphrec.train(model, log, device=device, refit=False, out="run", **options)
    run = graphrec.load("run", device=device)
    assert all(each.is_cuda for each in run.model.state_dict().values())
    assert len(run.recommend(k=2)) == 40
    assert len(run.recommend("u1", k=2, history="tea-3", reasons=True, max_seen=1)) == 2
    assert len(run.recommend(history="tea-3", k=2)) == 2
    later = log[-9:].assign(user="ann", time=log["time"][-9:] + pd.Timedelta(days=9))
    assert graphrec.update("run", later, device=device).report["update"]["new_users"] == 1


@pytest.mark.parametrize(
    "fault",
    [
        lambda table: table * torch.ones(len(table), 1),
        lambda table: table + torch.ones(3, table.size(1))[table.new_zeros(1).long()],
        lambda table: table * table.detach().numpy().mean(),
    ],
)
def test_a_tensor_on_the_wrong_side_is_caught(device, fault):
    class Faulty(graphrec.EmbeddingModel):
        def encode(self, table):
            return super().encode(fault(table))

    with pytest.raises((MixedDevices, RuntimeError, TypeError), match="device"):
        graphrec.train(Faulty, seasons(300, 20), device=device, epochs=1)
