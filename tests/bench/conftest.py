import json

import pytest

from graphrec.bench import jobs, worker
from graphrec.errors import spelling_options


@pytest.fixture
def in_process(monkeypatch):
    """Jobs run in this process, which spares each its imports. The list has their tasks."""
    tasks = []

    def ask(task, progress):
        tasks.append(task := json.loads(json.dumps(task)))
        with spelling_options(jobs.unspelled):
            return json.loads(json.dumps(worker.carry_out(task, progress)))

    monkeypatch.setattr(jobs, "_ask_worker", ask)
    return tasks


@pytest.fixture
def log(shop):
    shop.to_csv("shop.csv", index=False)
    return "shop.csv"
