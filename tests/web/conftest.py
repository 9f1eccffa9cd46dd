import shutil
from pathlib import Path

import pytest

import graphrec
from small_logs import seasons, titles


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Runs by model, each trained once, on a log with times and an item table."""
    home = tmp_path_factory.mktemp("runs")
    table = titles().assign(stock=lambda rows: rows.index % 4)
    settings = {
        "lightgcn": {"epochs": 10, "patience": 0, "half_life": 60, "trend": 0},
        "ease": {"half_life": 60, "trend": 1},
        "auto": {"cases": 100, "steps": 60, "repeats": True},
    }

    def get(model):
        if not (home / model).exists():
            graphrec.train(
                model, seasons(), item_features=table, **settings[model], out=home / model
            )
        return home / model

    return get


@pytest.fixture
def run(saved):
    """A copy of a run, as the folder `run`."""
    return graphrec.load(shutil.copytree(saved("ease"), Path("run")))
