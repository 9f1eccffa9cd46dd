"""A benchmark's figures are always those of the code as it is now."""

import shutil
import sys
from pathlib import Path

import pytest

import graphrec
from graphrec.bench import fingerprints

MODEL = """
import graphrec
from own_sign import SIGN

class Signed(graphrec.Model):
    Settings = graphrec.SolvedSettings

    def fit(self, events, context):
        self.register_buffer("counts", SIGN * events.graph().item_degrees())

    def scorer(self):
        return graphrec.SharedScorer(self.counts)
"""


def test_an_edit_to_an_imported_file_or_to_graphrec_is_not_hidden(monkeypatch):
    def result(**more):
        return graphrec.benchmark(models="signed.py:Signed", **more).report["results"][0]

    Path("signed.py").write_text(MODEL)
    Path("own_sign.py").write_text("SIGN = +1")
    first = result()
    assert first["metrics"]["recall@20"] == first["baselines"]["popularity"]["recall@20"]
    assert result(run=False) == first

    shutil.copytree(Path(graphrec.__file__).parent, "copy")
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints.graphrec, "__file__", "copy/__init__.py")
        assert result(run=False)["status"] == "ok"
        with Path("copy/nn/losses.py").open("a") as file:
            file.write("# edited\n")
        assert result(run=False)["status"] == "not run"

    Path("own_sign.py").write_text("SIGN = -1")
    assert result()["metrics"]["recall@20"] < first["metrics"]["recall@20"] / 2


def notebook_class(lr):
    cell = {"__name__": "__main__"}
    exec(
        "import dataclasses, graphrec\n"
        "class InNotebook(graphrec.EmbeddingModel):\n"
        "    @dataclasses.dataclass(frozen=True, kw_only=True)\n"
        "    class Settings(graphrec.RankingSettings):\n"
        f"        lr: float = {lr}\n",
        cell,
    )
    return cell["InNotebook"]


def test_a_class_with_no_file_is_trained_here_and_the_table_tells_recipes_apart(shop):
    class Local(graphrec.EmbeddingModel):
        pass

    for lr in (0.001, 0.02):
        kind = notebook_class(lr)
        found = graphrec.benchmark(dataset=shop, models=[kind, Local], epochs=1)
        first, second = found.report["results"]
        expected = graphrec.train(kind, shop, epochs=1).metrics["ndcg@20"]
        assert first["metrics"]["ndcg@20"] == pytest.approx(expected)
        assert (first["differs"], second["differs"]) == ({"lr": lr}, {"lr": 0.05})
    table = Path(found.report["out"], "results.md").read_text("utf-8")
    assert "InNotebook was trained with lr=0.02" in table
    assert "not measured" in table


LOSS = """
import graphrec
from own_scale import SCALE

class Scaled(graphrec.Loss):
    reads = ("temperature",)

    def __call__(self, batch, encoded):
        return SCALE * graphrec.nn.hinge_loss(*self.scores(batch, encoded))
"""


@pytest.fixture
def own_loss(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)  # ahead of an earlier test's folder
    Path("scaled.py").write_text(LOSS)
    Path("own_scale.py").write_text("SCALE = 1")
    yield "scaled.py:Scaled"
    sys.modules.pop("own_scale", None)


def test_a_grid_may_vary_a_setting_that_only_the_users_loss_reads(shop, own_loss):
    given = {"models": ["mf", "ease"], "loss": own_loss, "grid": {"temperature": [1, 2]}}
    labels = graphrec.benchmark(dataset=shop, run=False, **given).results["label"]
    assert labels.tolist() == ["mf temperature=1", "mf temperature=2", "ease"]


def test_a_search_does_not_go_on_after_an_edit_to_a_file_that_its_loss_imports(shop, own_loss):
    given = {"loss": own_loss, "trials": 1, "epochs": 1, "dim": 4}
    graphrec.tune("mf", shop, **given)
    Path("own_scale.py").write_text("SCALE = 20")
    del sys.modules["own_scale"]  # as in a new process
    with pytest.raises(graphrec.GraphrecError, match=r"another version of .*own_scale\.py"):
        graphrec.tune("mf", shop, **given)
