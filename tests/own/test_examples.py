"""Each script in examples/ runs, and learns more than popularity."""

import runpy
from pathlib import Path

import pytest

import graphrec

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.fixture(scope="module")
def popularity():
    return graphrec.train("pop", "demo").metrics["recall@20"]


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.name)
def test_an_example_beats_popularity(script, popularity):
    assert runpy.run_path(script, run_name="__main__")["recall"] > 1.2 * popularity
