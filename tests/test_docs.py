"""The examples of the docs and the docstrings run, links lead somewhere, and tables are current."""

import copy
import doctest
import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch

import graphrec
import graphrec.nn
from commands import call

ROOT = Path(__file__).parents[1]
PAGES = [page for place in ("", "docs/", "datasets/") for page in sorted(ROOT.glob(f"{place}*.md"))]
BLOCK = re.compile(
    r'^```(python|console|toml(?= title))(?: title="(\S+)")?\n(.*?)^```', re.M | re.S
)
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))]
DOCSTRINGS = [
    test
    for file in sorted(ROOT.glob("graphrec/**/*.py"))
    if ">>>" in file.read_text("utf-8")
    for name in [".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")]
    for test in doctest.DocTestFinder().find(import_module(name))
    if test.examples
]


@pytest.fixture(scope="module")
def run():
    """The `run` of the docstrings' examples, made as the API reference says."""
    return graphrec.train("lightgcn", "demo", epochs=1)


@pytest.mark.parametrize("test", DOCSTRINGS, ids=lambda test: test.name)
def test_a_docstrings_example_gives_what_it_shows(test, run):
    test.globs |= {"graphrec": graphrec, "torch": torch, "pd": pd, "dataclass": dataclass}
    test.globs["run"] = copy.copy(run)  # saving changes a run's folder
    assert doctest.DocTestRunner(verbose=False).run(test).failed == 0


@pytest.mark.parametrize("name", graphrec.nn.__all__)
def test_a_layer_head_or_loss_shows_an_example(name):
    assert doctest.DocTestParser().get_examples(getattr(graphrec.nn, name).__doc__)


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
@pytest.mark.usefixtures("in_process")  # tests/bench tries real worker processes
def test_examples_run(page, monkeypatch):
    monkeypatch.setattr("graphrec.bench.outputs.find_spec", lambda name: None)  # no slow plots
    names = {"__name__": "__main__"}
    for language, file, code in BLOCK.findall(page.read_text("utf-8")):
        if file:  # later examples use it
            Path(file).write_text(code, "utf-8")
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.splitlines():
            program, _, arguments = line.partition(" ")
            result = call(arguments)
            assert (program, result.exit_code) == ("graphrec", 0), result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_tables_are_those_of_the_recorded_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    assert import_module("tables").outdated_pages() == {}
