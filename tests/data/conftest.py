import os

import pytest


@pytest.fixture
def postgres():
    """The URL of the server that `scripts/with-postgres` starts."""
    if url := os.environ.get("GRAPHREC_TEST_POSTGRES"):
        return url
    required = os.environ.get("GRAPHREC_TEST_REQUIRE") == "1"
    return (pytest.fail if required else pytest.skip)("GRAPHREC_TEST_POSTGRES is not set.")
