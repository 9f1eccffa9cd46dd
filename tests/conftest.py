import pytest
from hypothesis import settings

import graphrec
from graphrec.data.synthetic import synthetic_shop
from helpers import as_frame

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_real_data(tmp_path_factory):
    """No test reads the user's cache, and a download can only ever reach loopback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHREC_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("GRAPHREC_MIRROR", "http://127.0.0.1:0")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shop():
    """A small log with planted tastes."""
    return as_frame(synthetic_shop(users=200, items=300, purchases=4000, seed=1))


@pytest.fixture(scope="session")
def trained(shop):
    """Runs on `shop` by model, each trained once."""
    runs = {}

    def get(model):
        if model not in runs:
            quick = {} if model == "pop" else {"epochs": 8, "dim": 16}
            runs[model] = graphrec.train(model, shop, **quick)
        return runs[model]

    return get
