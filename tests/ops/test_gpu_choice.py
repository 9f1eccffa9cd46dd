"""Which device a job takes. The GPUs are stand-ins, with room for nothing."""

from types import SimpleNamespace

import pytest
import torch

import graphrec
from graphrec.data.named.synthetic import synthetic_shop
from graphrec.data.sources import DataSources
from graphrec.models import room
from graphrec.models.registry import find_model
from graphrec.ops import machine
from graphrec.ops.team import Team
from graphrec.runs.job import TrainingJob, load_data
from graphrec.runs.plan import make_plan

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs. `current` lists those that were made current."""
    cards = SimpleNamespace(total_memory=100, current=[])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: cards)
    monkeypatch.setattr(torch.cuda, "set_device", cards.current.append)
    monkeypatch.setattr(machine, "_failure_on", lambda _: "")
    return cards


@pytest.mark.parametrize(("name", "index"), [("auto", 0), ("cuda", 0), ("cuda:1", 1)])
def test_the_gpu_in_use_becomes_the_current_one(gpus, name, index):
    assert [machine.pick_device(name)] == gpus.current == [torch.device("cuda", index)]


def test_each_process_makes_its_own_gpu_current(gpus, monkeypatch):
    monkeypatch.setattr(machine, "current_team", lambda: Team(1, 2))
    monkeypatch.setattr(Team, "max_", lambda _, x: x)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [machine.pick_device("auto")] == gpus.current == [torch.device("cuda", 1)]


@pytest.mark.parametrize(("model", "settings"), [("ease", {}), ("lightgcn", {"epochs": 1})])
def test_train_takes_the_cpu_for_a_model_that_is_too_large(gpus, shop, caplog, model, settings):
    run = graphrec.train(model, shop, **settings)
    assert run.report["training"]["device"] == "cpu"
    assert len(run.recommend("u1", k=3)) == 3
    assert "Using the CPU. This model needs" in caplog.text


def test_tune_takes_the_cpu(gpus, shop, caplog):
    assert graphrec.tune("ease", shop, trials=1)["trials"] == 1
    assert "Using the CPU" in caplog.text


def test_bench_takes_the_cpu_and_says_so(gpus, shop, in_process, caplog):
    assert graphrec.benchmark(dataset=shop, models=["ease"]).results["status"].tolist() == ["ok"]
    assert "its times are the CPU's" in caplog.text


def test_a_gpu_that_was_asked_for_is_not_given_up(gpus, shop, monkeypatch):
    monkeypatch.setattr("graphrec.runs.plan.make_holdouts", lambda *_: (None, None))
    job = TrainingJob.checked("ease", DataSources.of(shop), {})
    assert make_plan(job, load_data(job), GPU).device == GPU


def test_a_model_that_fits_stays_unless_another_process_lacks_room(gpus, monkeypatch):
    kind, rows = find_model("ease")[1], synthetic_shop(40, 50, 400)
    gpus.total_memory = 1e12
    assert room.device_with_room(kind, kind.Settings(), rows, GPU) == GPU
    monkeypatch.setattr(Team, "max_", lambda _, x: torch.tensor(1))
    assert room.device_with_room(kind, kind.Settings(), rows, GPU) == CPU


def test_a_click_models_fields_count(gpus, shop):
    clicks = shop.assign(label=shop.index % 2, page=[f"p{n // 3}" for n in shop.index])
    given = {"label_col": "label", "batch_size": 8}
    job = TrainingJob.checked("fm", DataSources.of(clicks), given)
    data = load_data(job)
    settings = job.settings_for(data)
    gpus.total_memory = 200_000
    job.model_class.require_room(settings, data.rows.shape, GPU)  # users and items alone would fit
    assert room.device_with_room(job.model_class, settings, data.rows, GPU) == CPU
