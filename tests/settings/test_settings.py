import tomllib
from dataclasses import asdict, dataclass
from importlib.resources import files

import pytest

import graphrec
from graphrec import EmbeddingSettings, RankingSettings, Shape
from graphrec.core.model import fitted_defaults
from graphrec.data.named.catalogue import CATALOGUE
from graphrec.data.sources import DataSources
from graphrec.models.registry import MODELS, find_model
from graphrec.runs.job import TrainingJob
from graphrec.settings.fields import parse
from graphrec.settings.resolve import PRESETS
from graphrec.store.migrations import added_since
from helpers import write


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("ngfc", {}, "Did you mean 'ngcf'"),
        ("ngcf", {"dataset": "gowala"}, "Did you mean 'gowalla'"),
        ("ngcf", {"learing_rate": 0.1}, "'learing_rate'. Did you mean 'lr'"),
        ("lightgcn", {"message_dropout": 0.1}, "lightgcn setting 'message_dropout'"),
        ("pop", {"hops": 2}, "pop setting 'hops'"),
        ("ngcf", {"layers": 2}, '`hops` counts.*hidden="64,32,16"'),
        ("ngcf", {"loss": "brp"}, "Did you mean 'bpr'"),
        ("ngcf", {"preset": "papre"}, "Did you mean 'paper'"),
        ("ngcf", {"preset": "paper", "loss": "log"}, "no paper preset"),
        ("ngcf", {"dim": 0}, "dim must be at least 1"),
        ("ngcf", {"dim": 2.5}, "dim must be a whole number"),
        ("ngcf", {"dim": True}, "dim must be a whole number"),
        ("ngcf", {"lr": "nan"}, "lr must be at least"),
        ("ngcf", {"node_dropout": 1}, "between 0 and 0.99"),
        ("ngcf", {"mask_seen": "maybe"}, "true or false"),
        ("ngcf", {"k": 0}, "k must be"),
        ("ngcf", {"device": "tpu"}, "Device 'tpu'"),
        ("ngcf", {"config": "absent.toml"}, "Cannot read absent.toml"),
        ("ngcf", {"split": "random"}, "one fixed split"),
        ("als", {"loss": "bpr"}, "als setting 'loss'"),
        ("lr", {"dim": 8}, "no effect in a linear model"),
        ("gmf", {"hidden": "8,4"}, "gmf setting 'hidden'"),
        ("mlp", {"hidden": "8,0"}, "hidden must be at least 1"),
        ("mlp", {"encoder": "ngcf"}, "no effect without hops"),
        ("mf", {"hops": 2, "node_dropout": 0.1}, "without encoder=ngcf"),
        ("mf", {"negative_weight": 2}, "no effect with the bpr loss"),
        ("neumf", {"pretrain": False, "alpha": 0.3}, "no effect from scratch"),
        ("pop", {"weight_col": "plays"}, "takes no weights"),
        ("ngcf", {"resume": True}, "`resume` needs `out`"),
    ],
)
def test_wrong_usage_is_refused_before_any_data_is_fetched(model, arguments, message):
    with pytest.raises(graphrec.UsageError, match=message):
        graphrec.train(model, **{"dataset": "gowalla", **arguments})


def test_text_becomes_typed_values():
    given = {"lr": "1e-2", "batch-size": "8", "mask_seen": "False", "l2": 0}
    expected = {"lr": 0.01, "batch_size": 8, "mask_seen": False, "l2": 0.0}
    assert parse(RankingSettings, given, "mf") == expected


def test_arguments_override_the_config_which_overrides_the_preset(shop):
    write("my.toml", "epochs = 1\nlr = 0.5\ndim = 4\n")
    run = graphrec.train("lightgcn", shop, preset="paper", config="my.toml", lr=0.25)
    settings = run.report["settings"]
    assert [settings[key] for key in ("batch_size", "dim", "lr")] == [2048, 4, 0.25]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_valid_and_a_fast_one_has_a_fixed_schedule(preset):
    table = tomllib.loads(files("graphrec.settings").joinpath(f"{preset}.toml").read_text("utf-8"))
    if preset == "plain":
        known = {name for model in MODELS for name in vars(find_model(model)[1].Settings())}
        assert table.pop("all").keys() <= known
    assert set(table) <= {"any", *CATALOGUE}
    for models in table.values():
        for model, losses in models.items():
            kind = find_model(model)[1].Settings
            for values in losses.values():
                settings = kind(**parse(kind, values, model))
                if isinstance(settings, EmbeddingSettings):
                    assert settings.patience == 0 or preset == "paper"
                    assert settings.layer_lr > 0


def preset_of(model, dataset, preset="fast", **given):
    job = TrainingJob.checked(model, DataSources(dataset), given, preset=preset)
    return job.preset_settings


def test_the_best_preset_is_refused_where_there_is_none():
    assert preset_of("hybrid", "yelp2018", "best")["loss"] == "softmax"
    assert preset_of("hybrid", "gowalla", "best") == preset_of("hybrid", "gowalla", "fast")
    for data, given in (("demo", {}), ("yelp2018", {"loss": "bpr"})):
        with pytest.raises(graphrec.UsageError, match="but for hybrid with bpr on gowalla, "):
            preset_of("hybrid", data, "best", **given)


def test_lightgcn_without_hops_takes_the_preset_of_mf():
    expected = preset_of("mf", "gowalla")
    assert expected != preset_of("lightgcn", "gowalla")
    assert preset_of("lightgcn", "gowalla", hops=0) == expected


def test_without_a_preset_batches_grow_with_the_data_and_validation_stops_training():
    shapes = [Shape(10, 10, 30), Shape(600, 9000, 80_000), Shape(10**6, 10**5, 3 * 10**7)]
    kind = find_model("ngcf")[1]
    fitted = [kind.Settings(**fitted_defaults(kind, shape, {})) for shape in shapes]
    assert fitted[0].batch_size < fitted[1].batch_size < fitted[2].batch_size
    assert all(settings.patience > 0 for settings in fitted)


def test_a_built_in_value_for_earlier_runs_reaches_subclasses_and_no_namesake():
    @dataclass(frozen=True, kw_only=True)
    class Inherited(RankingSettings):
        temperature: float = graphrec.redefault(RankingSettings, "temperature", 0.5)

    @dataclass(frozen=True, kw_only=True)
    class Namesake(EmbeddingSettings):
        temperature: float = graphrec.setting(0.5, "A setting of the user's own.")

    stored = asdict(RankingSettings())
    del stored["temperature"]
    assert added_since(Inherited, stored) == {"temperature": 0.15}
    with pytest.raises(graphrec.GraphrecError, match="older than the setting 'temperature'"):
        added_since(Namesake, stored)
