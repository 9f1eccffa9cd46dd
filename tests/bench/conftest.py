import pytest

from graphrec.bench import outputs


@pytest.fixture
def log(shop):
    shop.to_csv("shop.csv", index=False)
    return "shop.csv"


@pytest.fixture
def with_plots():
    """A test asks for this to have its pages drawn with plots."""


@pytest.fixture(autouse=True)
def without_plots(request, monkeypatch):
    """Plots take longer to draw than these models take to train."""
    if "with_plots" not in request.fixturenames:
        monkeypatch.setattr(outputs, "find_spec", lambda name: None)


@pytest.fixture
def trials_in_memory(monkeypatch):
    """A search that is not resumed can do without its database, which is slow to write."""
    monkeypatch.setattr("graphrec.bench.search.RDBStorage", lambda *_: None)
