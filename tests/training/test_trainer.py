import pandas as pd
import pytest
import torch
from torch.nn.functional import logsigmoid
from torch.utils._python_dispatch import TorchDispatchMode

import graphrec
from graphrec.core.query import HistoryIndex
from graphrec.evaluation.protocol import FullRanking
from graphrec.training.optimizer import Optimizer, rate_factor
from helpers import CPU, build, dense_adjacency, events, fit_context, known

ROWS = events("u1:a,b,c u2:a,d u3:b,d,e u4:e,f,g")


def lightgcn(rows=ROWS, **given):
    return build("lightgcn", rows, dim=4, precision="float32", **given)


def first_batch(model, rows=ROWS):
    return next(model.sampler(rows).epoch(torch.Generator().manual_seed(0)))


def test_steps_equal_the_papers_objective_under_plain_adam():
    model = lightgcn(l2=0.1, lr=0.05)
    table = model.embedding.detach().double().requires_grad_()
    matrix, adam = dense_adjacency(ROWS), torch.optim.Adam([table], lr=0.05)
    optimizer, batch = Optimizer(model, 5), first_batch(model)
    nodes = torch.cat([batch.users, batch.positives + 4, batch.candidates + 4], 1).T
    for step in range(5):
        loss, uses = model.loss_and_uses(batch, torch.float32)
        loss.backward()
        optimizer.step(step, uses)

        user, liked, other = (sum(matrix.matrix_power(n) for n in range(4)) @ table / 4)[nodes]
        penalty = table[nodes].square().sum() / 2 / nodes.size(1)
        adam.zero_grad()
        (0.1 * penalty - logsigmoid((user * (liked - other)).sum(1)).mean()).backward()
        adam.step()
    torch.testing.assert_close(model.embedding, table.float())


def test_hard_negatives_are_the_best_scored_unseen_candidates():
    model = lightgcn(negatives=2, hardest_of=3, shared_by=4, init_std=1.0)
    batch = first_batch(model)
    scores = model.scorer().scores(known(ROWS))
    seen = ROWS.graph().by_user().contains(torch.arange(4).unsqueeze(1), torch.arange(7))
    unseen = scores.masked_fill(seen, -torch.inf)
    hardest = (
        unseen[batch.users.unsqueeze(2), batch.candidates.unsqueeze(1)].view(3, 4, 2, 3).amax(3)
    )
    gaps = scores[batch.users, batch.positives].unsqueeze(2) - hardest
    expected = -logsigmoid(gaps[gaps.isfinite()]).mean()
    torch.testing.assert_close(model.loss_and_uses(batch, torch.float32)[0], expected)


@pytest.mark.parametrize("loss", ["bpr", "log", "hinge", "squared"])
@pytest.mark.parametrize("shared_by", [1, 4])
def test_a_user_who_has_every_item_keeps_their_edges_and_adds_no_loss(loss, shared_by):
    rows = events("u1:a,b,c u2:a")
    model = lightgcn(rows, hops=0, draw="edges", loss=loss, shared_by=shared_by, negatives=9)
    model.loss_and_uses(first_batch(model, rows), torch.float32)[0].backward()
    assert model.graph.degree[0] == 3
    assert not model.embedding.grad[0].any()
    assert model.embedding.grad[1].any()


def test_updates_scale_with_degree():
    moves = []
    for power in (0.0, 0.5):
        model = lightgcn(degree_power=power, epochs=1, lr=0.1)
        before = model.embedding.detach().clone()
        model.fit(ROWS, fit_context())
        moves.append(model.embedding.detach() - before)
    degree = torch.cat([ROWS.graph().user_degrees(), ROWS.graph().item_degrees()]).unsqueeze(1)
    torch.testing.assert_close(moves[1], moves[0] * (degree / 2).sqrt())


def test_the_rate_rises_stays_and_falls():
    settings = graphrec.EmbeddingSettings(warmup=2, decay=0.5)
    factors = [rate_factor(step, 8, settings) for step in range(8)]
    assert factors == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def fit_with_figures(figures, interrupt_at=None, **given):
    model = lightgcn(check_every=1, lr=0.1, **given)
    weights, figures = [], iter(figures)

    def validate(scorer):
        weights.append(model.embedding.detach().clone())
        return {"recall@20": next(figures)}

    def progress(event):
        if event.done == interrupt_at:
            raise KeyboardInterrupt

    history = model.fit(ROWS, fit_context(validate=validate, progress=progress))
    assert torch.equal(model.embedding, weights[history.kept_epoch - 1])
    return history


def test_early_stopping_keeps_the_best_epoch():
    history = fit_with_figures([0.1, 0.3, 0.2, 0.3, 0.9], epochs=9, patience=2)
    assert (len(history.curve), history.kept_epoch) == (4, 2)


def test_a_fixed_schedule_keeps_the_last_epoch():
    assert fit_with_figures([0.1, 0.3, 0.2], epochs=3).kept_epoch == 3


def test_ctrl_c_keeps_the_best_epoch_so_far():
    history = fit_with_figures([0.1, 0.3, 0.2], interrupt_at=4, epochs=9)
    assert (history.interrupted, history.kept_epoch) == (True, 2)


@pytest.mark.parametrize("model", ["ngcf", "lightgcn", "mf"])
@pytest.mark.parametrize("epochs", [1, 5])
def test_a_huge_rate_diverges(shop, model, epochs):
    with pytest.raises(graphrec.GraphrecError, match=r"diverged.*`lr`"):
        graphrec.train(model, shop, lr=1e6, epochs=epochs, dim=8, batch_size=1024)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            self.size = max(self.size, result.numel())
        return result


def test_nothing_of_users_by_items_is_built():
    nodes = torch.arange(200_000)
    ids = graphrec.Ids(pd.RangeIndex(len(nodes)).astype(str))
    rows = graphrec.Events(ids, ids, nodes.repeat(2).int(), torch.cat([nodes, nodes.roll(1)]).int())
    with LargestTensor() as largest:
        model = lightgcn(rows, epochs=1, batch_size=200_000, shared_by=256, hardest_of=8)
        model.fit(rows, fit_context())
    assert 400_000 < largest.size <= 20 * len(rows)
    with LargestTensor() as largest:
        ranking = FullRanking(HistoryIndex(rows, CPU), rows, repeats=True)
        ranking.figures(model.scorer(), [20], nodes[:300])
    assert len(nodes) < largest.size <= 16_000_000  # one block of scores


def test_a_model_too_large_for_the_machine_is_refused_before_it_is_built():
    with pytest.raises(graphrec.GraphrecError, match=r"GB of memory.*`dim`"):
        graphrec.train("lightgcn", dim=10**9)
