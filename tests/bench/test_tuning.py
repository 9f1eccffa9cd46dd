import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import graphrec
from graphrec.core.model import fitted_defaults
from graphrec.models.registry import MODELS, find_model
from graphrec.settings.fields import parse
from graphrec_cli.main import app
from helpers import write


@pytest.mark.usefixtures("trials_in_memory")
def test_train_takes_the_file_and_finds_the_same_validation_figure(log):
    found = graphrec.tune("mf", log, trials=3, epochs=4, dim=8)
    assert tomllib.loads(Path("mf-shop.toml").read_text()) == found["settings"]
    tuned = graphrec.train("mf", log, config=found["out"], validate=True)
    plain = graphrec.train("mf", log, epochs=4, dim=8, validate=True)
    assert found["value"] == pytest.approx(tuned.metrics["recall@20"])
    assert found["defaults"] == pytest.approx(plain.metrics["recall@20"])
    assert found["value"] >= found["defaults"]


@pytest.mark.usefixtures("trials_in_memory")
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


@pytest.mark.usefixtures("trials_in_memory")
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
    kind, shape = find_model(name)[1], graphrec.Shape(2000, 1000, 50_000)
    defaults = kind.Settings(**fitted_defaults(kind, shape, {}))
    space = kind.search_space(defaults, shape)
    assert space
    for key, (low, high, _) in space.items():
        value = getattr(defaults, key)
        assert low <= value <= high or (key == "half_life" and value <= 0)  # off, or chosen
    for end in (0, 1):
        values = parse(kind.Settings, {key: bounds[end] for key, bounds in space.items()}, name)
        kind.Settings(**fitted_defaults(kind, shape, values) | values).check(values)
