"""What a model's hooks may return, beyond what the built-in models do."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import graphrec
from graphrec.training import Batch, PositiveSampler


@dataclass(frozen=True)
class Weighted(Batch):
    weights: torch.Tensor


def test_a_share_of_a_batch_keeps_the_fields_of_its_subclass():
    users = torch.arange(6).view(3, 2)
    part = Weighted(users, users + 1, users[:, :1], users / 10)[1:3]
    assert torch.equal(part.weights, users[1:] / 10)
    assert torch.equal(part.rule_out(torch.ones(2, 2, 1)), torch.ones(2, 2, 1))


def test_a_batch_of_another_type_is_refused(shop):
    class Tuples(PositiveSampler):
        def epoch(self, generator):
            return ((batch.users, batch.positives) for batch in super().epoch(generator))

    class Model(graphrec.EmbeddingModel):
        def sampler(self, events):
            return Tuples(events.graph(), 512)

    with pytest.raises(graphrec.UsageError, match="Batch, or a subclass"):
        graphrec.train(Model, shop, epochs=1)


def test_a_plain_module_serves_as_a_head(shop):
    class Dot(torch.nn.Module):
        def forward(self, users, items):
            return (users * items).sum(1)

    class Model(graphrec.EmbeddingModel):
        def make_head(self):
            return Dot()

    quick = {"epochs": 2, "hops": 1, "patience": 0, "precision": "float32", "refit": False}
    own, usual = (graphrec.train(model, shop, **quick) for model in (Model, "lightgcn"))
    torch.testing.assert_close(own.model.embedding, usual.model.embedding, atol=1e-3, rtol=0)


class Loop(graphrec.Model):
    """Popularity, with a curve that holds tensors and no times."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(graphrec.SolvedSettings):
        batch_size: int = graphrec.setting(7, "Rows in a step.")

    def fit(self, events, context):
        context.progress(graphrec.Progress(context.name, 1, 1))
        self.register_buffer("counts", events.graph().item_degrees())
        return graphrec.History([{"epoch": 1, "loss": torch.tensor(0.5)}])

    def scorer(self):
        return graphrec.SharedScorer(self.counts)


def test_an_own_loop_is_benchmarked_with_no_recipe_that_it_lacks(shop, in_process):
    class Local(Loop):
        pass

    found = graphrec.benchmark(dataset=shop, models=[Local, "lightgcn epochs=1"])
    assert [result["status"] for result in found.report["results"]] == ["ok", "ok"]
    assert "hops=0" not in Path(found.report["out"], "results.md").read_text("utf-8")


def test_an_own_loop_says_that_it_starts_again(shop, caplog):
    def ctrl_c(progress):
        raise KeyboardInterrupt

    caplog.set_level(logging.INFO, "graphrec")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            graphrec.train(Loop, shop, out="run", progress=ctrl_c)
    assert "would carry it on" not in caplog.text
    graphrec.train(Loop, shop, out="run", resume=True)
    assert "starts from the beginning" in caplog.text
    assert graphrec.load("run", model=Loop).curve["loss"].tolist() == [0.5]


def test_a_search_is_not_carried_on_with_edited_code(shop, in_process):
    source = "import graphrec\nclass Mine(graphrec.EmbeddingModel):\n    note = {}\n"
    Path("mine.py").write_text(source.format(1))
    for trials in (1, 2):
        found = graphrec.tune("mine.py:Mine", shop, trials=trials, epochs=1, out="best.toml")
        assert found["trials"] == trials
    Path("mine.py").write_text(source.format(2))
    with pytest.raises(graphrec.GraphrecError, match=r"another version of .*mine\.py"):
        graphrec.tune("mine.py:Mine", shop, trials=3, epochs=1, out="best.toml")
