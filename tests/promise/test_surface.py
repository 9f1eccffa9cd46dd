"""Whatever was public in an earlier version still is. Additions are free."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from promise.surface import losses, observe

HERE = Path(__file__).parent
FORMATS = sorted(path.name for path in HERE.glob("format-*"))


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surface")
    shutil.copytree(HERE / "format-1" / "inputs", folder, dirs_exist_ok=True)
    with chdir(folder):
        return observe()


@pytest.mark.parametrize("version", FORMATS)
def test_nothing_public_is_lost(today, version):
    assert losses(json.loads((HERE / version / "surface.json").read_bytes()), today) == []


@pytest.mark.parametrize(
    "name",
    [
        "graphrec.tune",
        "graphrec.nn.NGCFConv.forward",
        "graphrec.Run.recommend: include_seen",
        "Explanation.remainder",
        "Benchmark.report",
        "command graphrec data inspect: --sheet",
        "model ease: l2",
        "json train: .training.kept_epoch",
        "json bench: .results[].status",
    ],
)
def test_a_removal_is_noticed(today, name):
    without = {key: facts for key, facts in today.items() if key != name}
    assert losses(today, without) == [f"{name} is gone"]
    assert losses(without, today) == []


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("graphrec.Run.recommend: k", {"default": "10"}),
        ("graphrec.Run.recommend: k", {"place": 3}),
        ("graphrec.Run.recommend: k", {"kind": "KEYWORD_ONLY"}),
        ("graphrec.Run.metrics", {"callable": True}),
        ("graphrec.load: key", {"required": True}),
        ("command graphrec recommend: --user", {"repeats": False}),
        ("command graphrec similar: --key", {"required": True}),
    ],
)
def test_a_change_that_breaks_a_call_is_noticed(today, name, facts):
    (loss,) = losses(today, today | {name: today.get(name, {}) | facts})
    assert loss.startswith(name)
