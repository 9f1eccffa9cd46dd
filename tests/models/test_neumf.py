import pytest
import torch

import graphrec
from graphrec.runs.train import warn_unless_learned
from helpers import build, events, known, same_weights

QUICK = {"dim": 8, "mlp_dim": 4, "epochs": 2, "batch_size": 512, "refit": False}


@pytest.mark.parametrize("hops", [{}, {"hops": 2, "encoder": "ngcf"}])
def test_the_joined_model_starts_as_the_blend_of_its_parts(hops):
    rows = events("u1:a,b,c u2:a,d u3:b,d,e")
    gmf, mlp = build("gmf", rows, dim=3, **hops), build("mlp", rows, dim=5, **hops)
    torch.nn.init.normal_(gmf.head.bias)
    joint = build("neumf", rows, dim=3, mlp_dim=5, seed=1, **hops)
    joint.join(gmf, mlp, alpha=0.3)
    first, second, both = (model.scorer().scores(known(rows)) for model in (gmf, mlp, joint))
    torch.testing.assert_close(both, 0.3 * first + 0.7 * second)


@pytest.mark.parametrize(
    ("pretrain", "stages"),
    [
        (True, ["Training GMF", "Training MLP", "Training", "Ranking"]),
        (False, ["Training", "Ranking"]),
    ],
)
def test_one_call_runs_every_stage(shop, pretrain, stages):
    events = []
    graphrec.train("neumf", shop, validate=True, pretrain=pretrain, progress=events.append, **QUICK)
    assert list(dict.fromkeys(event.stage for event in events)) == stages


@pytest.mark.parametrize("stage", ["Training GMF", "Training MLP", "Training"])
def test_ctrl_c_in_any_stage_keeps_a_model_and_resumes_to_the_same(shop, stage):
    def interrupt(event):
        if event.stage == stage and event.done == event.total - 1:
            raise KeyboardInterrupt

    partial = graphrec.train("neumf", shop, out="run", progress=interrupt, **QUICK)
    assert partial.report["training"]["interrupted"]
    resumed = graphrec.train("neumf", shop, out="run", resume=True, **QUICK)
    assert same_weights(resumed, graphrec.train("neumf", shop, **QUICK))


@pytest.mark.parametrize("losses", [[0.6931], [0.72, 0.6931]])
def test_a_loss_that_passes_ln_2_is_not_stuck(trained, caplog, losses):
    record = trained("mf")._contents.record
    caplog.clear()
    warn_unless_learned(record, [{"loss": loss} for loss in losses], "")
    assert not caplog.text


def test_a_run_stuck_at_ln_2_says_so(shop, caplog):
    graphrec.train("gmf", shop, l2=100, negative_weight=1 / 32, epochs=10, refit=False)
    assert "stuck at ln 2" in caplog.text
