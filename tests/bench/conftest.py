import pytest


@pytest.fixture
def log(shop):
    shop.to_csv("shop.csv", index=False)
    return "shop.csv"
