"""Runs that earlier versions stored keep their answers. `record.py` adds those of a new format."""

import json
import shutil
from pathlib import Path

import pytest

from promise import cases
from promise.answers import REFUSED, changes, differences

HERE = Path(__file__).parent
STORED = sorted(path.parent for path in HERE.glob("format-*/*/run.json"))
INTERRUPTED = sorted(path.with_suffix("") for path in HERE.glob("format-*/*.checkpoint"))


def each(folders):
    names = [f"{folder.parent.name}-{folder.name}" for folder in folders]
    return pytest.mark.parametrize("folder", folders, ids=names)


def unpack(folder):
    """Copy the run and its inputs to the working folder, and give its record."""
    shutil.copytree(folder.parent / "inputs", Path(), dirs_exist_ok=True)
    shutil.copytree(folder, "run")
    return json.loads(folder.with_suffix(".json").read_bytes())


def files(folder):
    paths = Path(folder).rglob("*")
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def test_no_stored_run_has_gone_missing():
    records = {path.with_suffix("") for path in HERE.glob("format-*/*.json")}
    assert records == set(STORED)
    assert sum(folder.parent.name == "format-1" for folder in STORED) == 29
    assert sum(folder.parent.name == "format-1" for folder in INTERRUPTED) == 3


@each(STORED)
def test_it_gives_the_same_answers_as_stored_and_once_saved_again(folder):
    record, before = unpack(folder), files("run")
    run = cases.load("run", record["call"])
    assert changes(run, record["answers"]) == []
    run.save("again")
    assert files("run") == before
    shutil.rmtree("run")
    assert changes(cases.load("again", record["call"]), record["answers"]) == []


@each(INTERRUPTED)
def test_it_resumes_to_the_result_of_the_unbroken_run(folder):
    record, steps = unpack(folder), []
    shutil.copytree(folder.with_suffix(".checkpoint"), "run.checkpoint")
    run = cases.train(record["call"], out="run", resume=True, progress=steps.append)
    # Training from the beginning would give the same result.
    assert min(step.done for step in steps if step.stage == record["stage"]) > 1
    for resumed in (run, cases.load("run", record["call"])):
        assert changes(resumed, record["unbroken"], tolerance=1e-3) == []
    assert not Path("run.checkpoint").exists()


RANKED = {"rank": [1, 2, 3], "item": ["a", "b", "c"], "score": [0.9, 0.5000001, 0.5]}


@pytest.mark.parametrize(
    ("found", "same"),
    [
        (RANKED | {"item": ["a", "c", "b"], "added": 1}, True),
        (RANKED | {"item": ["b", "a", "c"]}, False),
        (RANKED | {"item": ["a", "b", "d"]}, False),
        (RANKED | {"item": ["a", "b", "b"]}, False),
        (RANKED | {"score": [0.9001, 0.5, 0.5]}, False),
        (RANKED | {"score": [float("nan"), 0.5, 0.5]}, False),
        ({key: column[:2] for key, column in RANKED.items()}, False),
        ({"item": RANKED["item"], "score": RANKED["score"]}, False),
        (REFUSED, False),
    ],
)
def test_only_near_ties_and_added_keys_pass_for_the_same(found, same):
    assert (list(differences(RANKED, found, "list", 2e-5)) == []) == same
