import json
import os
import socket
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
import torch
from hypothesis import settings

import graphrec
from graphrec.bench import jobs, worker
from graphrec.data.read.database import address_of
from graphrec.errors import spelling_options
from graphrec.models.registry import find_model

AISLES = ("tea", "yarn", "tent", "vinyl", "chess", "cactus", "bike", "paint")

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """An archive holds the second it was made in, and all workers must name a test alike."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def no_real_data(tmp_path_factory):
    """No test reads the user's cache, and a download can only reach our own closed port."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("GRAPHREC_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("GRAPHREC_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def shop():
    """A log with planted tastes: each user has 9 of the 16 items in one of eight aisles."""
    random = np.random.default_rng(0)
    rows = [
        (f"u{user}", f"{AISLES[user % 8]}-{number}")
        for user in range(200)
        for number in random.permutation(16)[:9]
    ]
    return pd.DataFrame(rows, columns=["user", "item"])


@pytest.fixture(scope="session")
def trained(shop):
    """Runs on `shop` by model, each trained once. One that needs times or kinds gets some."""
    runs = {}

    def get(model):
        if model not in runs:
            kind, log, given = find_model(model)[1], shop, {}
            if issubclass(kind.Settings, graphrec.EmbeddingSettings):
                given = {"epochs": 25, "patience": 0}
            if "time" in kind.needs:
                days = np.random.default_rng(0).permutation(len(shop))
                log = shop.assign(time=pd.to_datetime(days, unit="D", origin="2020-01-01"))
            if "kinds" in kind.needs:
                log = pd.concat([shop[::3].assign(event="view"), shop.assign(event="buy")])
                given["target"] = "buy"
            runs[model] = graphrec.train(model, log, **given)
        return runs[model]

    return get


@pytest.fixture
def in_process(monkeypatch):
    """Jobs run in this process, which spares each its imports. The list has their tasks."""
    tasks = []

    def ask(task, progress):
        tasks.append(task := json.loads(json.dumps(task)))
        with spelling_options(jobs.unspelled):
            return json.loads(json.dumps(worker.run_task(task, progress)))

    monkeypatch.setattr(jobs, "_ask_worker", ask)
    return tasks


@pytest.fixture(scope="session")
def provided():
    """Get what a script has put in a variable. Without it a test skips, unless CI requires it."""

    def get(variable):
        if value := os.environ.get(variable):
            return value
        required = os.environ.get("GRAPHREC_TEST_REQUIRE") == "1"
        return (pytest.fail if required else pytest.skip)(f"{variable} is not set.")

    return get


@pytest.fixture
def postgres(provided):
    """The URL of the server that `scripts/with-postgres` starts."""
    return provided("GRAPHREC_TEST_POSTGRES")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The URL of an empty event store."""
    if request.param == "sqlite":
        yield f"sqlite:///{Path('events.db').resolve()}"
        return
    url, name = request.getfixturevalue("postgres"), f"events_{uuid.uuid4().hex}"
    engine = sqlalchemy.create_engine(address_of(url), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield f"{url.rpartition('/')[0]}/{name}"
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()
