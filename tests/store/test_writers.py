"""A folder has one writer, and finished work never gives way to anything worse."""

import errno
import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import graphrec
from graphrec import files
from helpers import frame, same_weights, write

QUICK = {"epochs": 3, "dim": 4, "patience": 0, "refit": False}
HOLD = """
import sys, pathlib, graphrec.files
with graphrec.files.sole_writer(pathlib.Path("run")):
    print(flush=True)
    sys.stdin.read()
"""


def ctrl_c(progress):
    if progress.stage == "Training" and progress.done == progress.total:
        raise KeyboardInterrupt


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("exists", [False, True])
def test_another_process_is_refused_at_once_and_a_killed_one_leaves_no_lock(shop, exists):
    if exists:
        Path("run").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as holder:
        assert holder.stdout.readline()
        with pytest.raises(graphrec.GraphrecError, match="Another job is writing run"):
            graphrec.train("pop", "absent.csv", out="run")
        holder.kill()
    graphrec.train("pop", shop, out="run")
    assert [path.name for path in Path().iterdir()] == ["run"]
    assert not list(Path("run").glob(".*"))


def test_a_training_holds_its_folder_under_every_name(shop, trained):
    Path("link").symlink_to("run")
    attempts = [
        lambda: graphrec.train("mf", shop, out="run", resume=True, **QUICK),
        lambda: graphrec.train("pop", shop, out=Path("link").absolute(), overwrite=True),
        lambda: trained("pop").save("./run"),
        lambda: trained("mf").export("run"),
    ]

    def intrude(_):
        while attempts:
            with pytest.raises(graphrec.GraphrecError, match="Another job"):
                attempts.pop()()

    graphrec.train("mf", shop, out="run", progress=intrude, **QUICK)
    assert not attempts
    assert same_weights(graphrec.load("run"), graphrec.train("mf", shop, **QUICK))


def test_ctrl_c_leaves_the_finished_run_and_resuming_replaces_it(shop, trained, caplog):
    trained("pop").save("run")
    before = contents("run")
    stopped = graphrec.train("mf", shop, out="run", overwrite=True, progress=ctrl_c, **QUICK)
    assert (stopped.report["run"], contents("run")) == (None, before)
    assert "The finished run in run stays" in caplog.text
    with pytest.raises(graphrec.GraphrecError, match="holds a finished run"):
        stopped.save("run", overwrite=True)
    graphrec.train("mf", shop, out="run", resume=True, **QUICK)
    assert same_weights(graphrec.load("run"), graphrec.train("mf", shop, **QUICK))


def test_resuming_never_replaces_a_run_that_was_saved_meanwhile(shop, trained):
    graphrec.train("mf", shop, out="run", progress=ctrl_c, **QUICK)
    trained("pop").save("run", overwrite=True)
    with pytest.raises(graphrec.GraphrecError, match="Cannot resume"):
        graphrec.train("mf", shop, out="run", resume=True, **QUICK)
    assert graphrec.load("run").report["model"] == "pop"


def test_opening_an_interrupted_run_warns_until_it_is_resumed(shop, caplog):
    for given, warns in (({"progress": ctrl_c}, True), ({"resume": True}, False)):
        graphrec.train("mf", shop, out="run", **QUICK, **given)
        caplog.clear()
        graphrec.load("run")
        assert ("only partly trained" in caplog.text) == warns


def test_a_folder_that_exists_is_never_renamed_as_it_may_be_a_mount_point(shop, monkeypatch):
    Path("volume/lost+found").mkdir(parents=True)
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path).name == "volume")
    number = Path("volume").stat().st_ino
    graphrec.train("mf", shop, out="volume", progress=ctrl_c, **QUICK)
    assert [path.name for path in Path().iterdir()] == ["volume"]  # all outside it would be lost
    steps = []
    run = graphrec.train("mf", shop, out="volume", resume=True, progress=steps.append, **QUICK)
    assert steps[0].done > 1
    run.export("volume")
    assert same_weights(graphrec.load("volume"), run)
    assert Path("volume").stat().st_ino == number
    assert not list(Path("volume").glob(".*"))


@pytest.mark.parametrize("out", ["file", "file/run", "x" * 300, "x" * 250, "loop", "blocked"])
def test_an_unusable_folder_is_found_before_the_data_is_read(out):
    write("file", "mine")
    write("blocked.checkpoint", "mine")
    Path("loop").symlink_to("loop")
    with pytest.raises(graphrec.GraphrecError, match=r"Cannot write|not a run|in the way"):
        graphrec.train("pop", "absent.csv", out=out)


def test_a_checkpoint_that_fails_does_not_end_the_training(shop, monkeypatch, caplog):
    monkeypatch.setattr("graphrec.training.checkpoint.write_state", disk_full)
    graphrec.train("mf", shop, out="run", **QUICK)
    assert caplog.text.count("No space left on device. Training goes on") == 1
    assert same_weights(graphrec.load("run"), graphrec.train("mf", shop, **QUICK))


def test_a_full_disk_at_the_end_loses_neither_the_old_run_nor_the_training(shop, trained):
    trained("pop").save("run")
    before, steps = contents("run"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", disk_full)
        with pytest.raises(graphrec.GraphrecError, match=r"No space.*resume=True"):
            graphrec.train("mf", shop, out="run", overwrite=True, **QUICK)
    assert contents("run") == before
    graphrec.train("mf", shop, out="run", resume=True, progress=steps.append, **QUICK)
    assert "Training" not in {step.stage for step in steps}
    assert graphrec.load("run").report["model"] == "mf"


@pytest.mark.parametrize("name", ["identity.json", "training.safetensors"])
@pytest.mark.parametrize("content", ["", "[]", "{}"])
def test_a_damaged_checkpoint_gives_advice_that_works(shop, name, content):
    graphrec.train("mf", shop, out="run", progress=ctrl_c, **QUICK)
    write(f"run.checkpoint/{name}", content)
    with pytest.raises(graphrec.GraphrecError, match=r"damaged.*overwrite=True instead"):
        graphrec.train("mf", shop, out="run", resume=True, **QUICK)
    graphrec.train("mf", shop, out="run", overwrite=True, **QUICK)
    assert not graphrec.load("run").report["training"]["interrupted"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="kills a forked process")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_rename_leaves_the_old_files_or_the_new():
    def save(text):
        with files.sole_writer(Path("run")), files.replacing_files(Path("run")) as draft:
            for name in "abc":
                (draft / name).write_text(text)

    def save_until(fatal):
        replace, count = Path.replace, iter(range(9))
        Path.replace = lambda *paths: (
            os.kill(os.getpid(), signal.SIGKILL) if next(count) == fatal else replace(*paths)
        )
        with suppress(BaseException):
            save("new")
        os._exit(0)

    found = []
    for fatal in range(4):
        save("old")
        assert contents("run") == dict.fromkeys("abc", b"old")
        assert os.waitpid(os.fork() or save_until(fatal), 0)[1] == signal.SIGKILL
        found.append({files.read_current(Path("run"), name) for name in "abc"})
    assert found == [{b"old"}, {b"new"}, {b"new"}, {b"new"}]


@pytest.mark.parametrize("model", ["als", "eals"])
@pytest.mark.parametrize("log", ["a:x,y b:y,z c:x,z", "a:x,y,z b:x c:y,w d:w,x,y e:v,z"])
def test_als_trains_on_fewer_rows_than_factors(model, log):
    for seed in range(2):
        graphrec.train(model, frame(log), seed=seed, out="run", overwrite=True)
        weights = graphrec.load("run").model.state_dict().values()
        assert all(each.isfinite().all() for each in weights)


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_weights_that_are_not_finite_are_never_saved(shop, value):
    run = graphrec.train("mf", shop, out="run", **QUICK)
    before = contents("run")
    run.model.embedding.data[5, 2] = value
    with pytest.raises(graphrec.GraphrecError, match="'embedding' are not finite"):
        run.save("run", overwrite=True)
    assert contents("run") == before


@pytest.mark.skipif(sys.platform == "win32", reason="reads POSIX modes")
def test_outputs_have_the_rights_of_any_new_file(shop):
    usual = os.umask(0o027)
    try:
        graphrec.train("mf", shop, out="run", progress=ctrl_c, **QUICK).export("vectors")
        with files.staged(Path("list.csv")) as draft:  # Windows passes on its folder's rights
            assert stat.S_IMODE(draft.parent.stat().st_mode) == 0o750
            draft.touch()
    finally:
        os.umask(usual)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in Path().rglob("*")}
    assert modes == {(True, 0o750), (False, 0o640)}
