"""Windows' refusal to replace or delete a file that is open, imitated."""

import errno
import os
from collections import Counter
from pathlib import Path

import pytest

from graphrec import files
from graphrec.errors import WriteFailed


@pytest.fixture
def deny(monkeypatch):
    """Make each change of each path fail so many times."""
    monkeypatch.setattr(files, "_PAUSES", (0, 0, 0))

    def denying(change, times):
        tries = Counter()

        def attempt(path, *args, **keywords):
            tries[path] += 1
            if tries[path] <= times:
                raise PermissionError(errno.EACCES, "The file is in use")
            return change(path, *args, **keywords)

        return attempt

    def start(times):
        for name in ("replace", "unlink", "rmdir"):
            monkeypatch.setattr(os, name, denying(getattr(os, name), times))

    yield start
    monkeypatch.undo()


def save(folder, **texts):
    with files.replacing_files(folder, stale=["old"]) as draft:
        for name, text in texts.items():
            (draft / name).write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_folder_is_replaced_once_its_reader_lets_go(deny):
    deny(2)
    save(Path("run"), weights="1", old="1")
    save(Path("run"), weights="2")
    assert contents(Path("run")) == {"weights": "2"}


def test_a_file_is_replaced_once_its_reader_lets_go(deny):
    Path("rows").write_text("1")
    deny(2)
    with files.staged(Path("rows")) as draft:
        draft.write_text("2")
    assert contents(Path()) == {"rows": "2"}


def test_a_lasting_refusal_is_an_error_and_leaves_the_old_files(deny):
    save(Path("run"), weights="1")
    deny(1000)
    with pytest.raises(WriteFailed, match="in use"):
        save(Path("run"), weights="2")
    assert files.read_current(Path("run"), "weights") == b"1"
