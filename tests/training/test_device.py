"""The path that a GPU takes. As far as it can be, it is checked on the CPU too."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphrec.data.named.synthetic import synthetic_shop
from graphrec.training import NegativeSampler
from graphrec.training.trainer import Trainer
from helpers import build, fit_context

ROWS = synthetic_shop(40, 50, 400)
CASES = [
    ("lightgcn", {}),
    ("lightgcn", {"shared_by": 16, "hardest_of": 8}),
    ("lightgcn", {"shared_by": 16, "loss": "softmax"}),
    ("lightgcn", {"shared_by": 16, "loss": "softmax", "mask_seen": False}),
    ("ngcf", {"shared_by": 16, "node_dropout": 0.1, "degree_power": 0.5, "mask_seen": False}),
    ("lrgccf", {"draw": "edges"}),
    ("mf", {"shared_by": 16, "loss": "ccl"}),
    ("mf", {"shared_by": 16, "loss": "slk"}),
    ("sgl", {"shared_by": 16}),
    ("xsimgcl", {"shared_by": 16}),
    ("neumf", {"shared_by": 4, "negatives": 3}),
]


def trainer_for(name, given, device="cpu"):
    model = build(name, ROWS, dim=8, batch_size=128, lr=0.01, precision="float32", **given)
    return Trainer(model.to(device), model.sampler(ROWS), fit_context(device))


def later_steps(trainer):
    """Take an epoch's first step, which may fill caches, and give the others to be taken."""
    batches = trainer.sampler.epoch(torch.Generator(trainer.device).manual_seed(0))
    losses = (trainer.step(number, batch) for number, batch in enumerate(batches))
    next(losses)
    return losses


class Waits(TorchDispatchMode):
    """Collects the operations whose result, or its size, a GPU would have to send back."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        waits = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & {*function.tags}
        if function is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits:
            self.found.add(str(function))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("name", "given"), CASES)
def test_dense_masks_learn_the_same_and_read_nothing_back(name, given, monkeypatch):
    usual = trainer_for(name, given)
    expected = list(later_steps(usual))
    monkeypatch.setattr(NegativeSampler, "dense_masks", True)
    dense = trainer_for(name, given)
    steps = later_steps(dense)
    with Waits() as waits:
        losses = list(steps)
    assert waits.found == set()
    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close(dense.model.embedding, usual.model.embedding)


def test_the_watch_sees_a_list_of_places_being_built():
    steps = later_steps(trainer_for(*CASES[1]))
    with Waits() as waits:
        next(steps)
    assert "aten.nonzero.default" in waits.found


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("name", "given"), CASES)
def test_a_step_on_a_gpu_never_synchronises(name, given):
    steps = later_steps(trainer_for(name, given, "cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = list(steps)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()
