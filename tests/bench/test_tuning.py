import tomllib
from pathlib import Path

import pytest
from graphrec.models.table import MODELS
from graphrec.settings.fitted import Shape
from graphrec.settings.spaces import search_space
from typer.testing import CliRunner

import graphrec
from graphrec.settings.fields import parse
from graphrec.settings.resolve import resolve
from graphrec_cli.main import app
from helpers import write


def test_train_takes_the_file_and_finds_the_same_validation_figure():
    found = graphrec.tune("mf", trials=3, epochs=4, dim=8)
    assert tomllib.loads(Path("mf-demo.toml").read_text()) == found["settings"]
    tuned = graphrec.train("mf", config=found["out"], validate=True)
    plain = graphrec.train("mf", epochs=4, dim=8, validate=True)
    assert found["value"] == pytest.approx(tuned.metrics["recall@20"])
    assert found["defaults"] == pytest.approx(plain.metrics["recall@20"])
    assert found["value"] >= found["defaults"]


def test_a_poor_trial_is_stopped_early(log):
    found = graphrec.tune("mf", log, trials=12, epochs=4, patience=0)
    assert found["trials"] == 12
    assert 0 < found["pruned"] < 9


def test_it_carries_on_as_if_unbroken_and_never_opens_the_test_file(log):
    def search(trials, out):
        return graphrec.tune("itemknn", log, test="absent.csv", trials=trials, out=out)

    def interrupt(progress):
        raise KeyboardInterrupt

    search(2, "a b?.toml")
    with pytest.raises(KeyboardInterrupt):
        graphrec.tune("itemknn", log, test="absent.csv", out="a b?.toml", progress=interrupt)
    assert search(5, "a b?.toml") | {"out": "b.toml"} == search(5, "b.toml")
    assert Path("a b?.toml.trials").is_file()
    with pytest.raises(graphrec.GraphrecError, match="another model"):
        graphrec.tune("ease", log, test="absent.csv", out="b.toml")


def test_a_budget_in_minutes_still_ends_the_first_trial(log):
    result = CliRunner().invoke(app, ["tune", "ease", "--dataset", log, "--minutes", "1e-9"])
    assert "ease on shop.csv: 1 trials" in result.stdout
    assert "--config ease-shop.toml" in result.stdout


def test_what_cannot_be_tuned_is_refused(log):
    with pytest.raises(graphrec.UsageError, match="no settings left"):
        graphrec.tune("ease", log, l2=3)
    with pytest.raises(graphrec.UsageError, match="at least 1"):
        graphrec.tune("ease", log, trials=0)
    with pytest.raises(graphrec.GraphrecError, match="not from tune"):
        graphrec.tune("ease", log, out=write("mine.toml", "lr = 1"))
    assert Path("mine.toml").read_text() == "lr = 1"


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"pop"}))
def test_every_model_has_a_space_that_holds_its_defaults_and_is_allowed(name):
    kind = MODELS[name].settings
    defaults = resolve(kind, {}, {}, Shape(2000, 1000, 50_000))
    space = search_space(defaults, (), labelled=False)
    assert space
    assert all(low <= getattr(defaults, key) <= high for key, (low, high, _) in space.items())
    for end in (0, 1):
        values = parse(kind, {key: bounds[end] for key, bounds in space.items()}, name)
        resolve(kind, {}, values, Shape(2000, 1000, 50_000)).check(values)
