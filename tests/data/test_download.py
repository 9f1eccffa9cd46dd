"""Named data sets, served from loopback."""

import functools
import hashlib
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import graphrec
from graphrec.data.catalogue import CATALOGUE, Entry, list_datasets
from graphrec.data.download import fetch

TRAIN, TEST = "10 2 0\n2 1 0\n", "2 2\n10 1\n"


def pairs_digest(pairs):
    return hashlib.sha256(np.array(sorted(pairs), dtype="<i8").tobytes()).hexdigest()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder from which the data set `tiny` is served."""
    folder = tmp_path / "server" / "tiny"
    folder.mkdir(parents=True)
    (folder / "train.txt").write_text(TRAIN)
    (folder / "test.txt").write_text(TEST)
    blob = subprocess.check_output(["git", "hash-object", folder / "test.txt"], text=True).strip()
    checks = {
        "train.txt": {"pairs": pairs_digest([(10, 2), (10, 0), (2, 1), (2, 0)])},
        "test.txt": {"blob": blob},
    }
    published = {"pop": {"A paper": [0.5, 0.25]}}
    monkeypatch.setitem(CATALOGUE, "tiny", Entry("tiny", "", 2, 3, "", checks, published))

    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("GRAPHREC_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GRAPHREC_DATA", str(tmp_path / "cache"))
        yield folder
        server.shutdown()


def cached():
    return sorted(path.name for path in Path("cache").rglob("*") if path.is_file())


def is_present():
    return next(each["present"] for each in list_datasets() if each["name"] == "tiny")


def test_a_download_shows_progress_and_is_cached(served):
    events = []
    assert not is_present()
    assert not fetch(CATALOGUE["tiny"], events.append)["differs_from_published"]
    assert is_present()
    assert events[-1][:3] == ("Downloading tiny/test.txt", len(TEST), len(TEST))

    (served / "train.txt").unlink()
    report = graphrec.train("pop", "tiny").report
    assert report["published"] == {"A paper": {"recall@20": 0.5, "ndcg@20": 0.25}}
    assert report["protocol"]["split"] == "published"


def test_the_same_pairs_in_another_order_pass_the_check(served):
    (served / "train.txt").write_text("2 0 1\r\n10 0 2\r\n")
    assert not fetch(CATALOGUE["tiny"])["differs_from_published"]


@pytest.mark.parametrize(
    "content", [b"10 2 0\n2 1\n", b"<html>Sign in</html>", b"\xff\xfe", b"", None]
)
def test_a_failed_or_corrupt_download_leaves_nothing(served, content):
    if content is None:
        (served / "train.txt").unlink()
    else:
        (served / "train.txt").write_bytes(content)
    with pytest.raises(
        graphrec.GraphrecError, match=r"put train.txt and test.txt in .*tiny by hand"
    ):
        fetch(CATALOGUE["tiny"])
    assert cached() == []


def test_an_unreachable_server_says_where_the_files_go():
    with pytest.raises(graphrec.GraphrecError, match=r"Could not fetch.*gowalla by hand"):
        graphrec.train("pop", "gowalla")


def test_a_local_copy_that_differs_is_used_and_says_so(served, caplog):
    fetch(CATALOGUE["tiny"])
    Path("cache/tiny/train.txt").write_text(TRAIN + "3 1\n")
    report = graphrec.train("pop", "tiny").report
    assert report["dataset"]["users"] == 3
    assert report["dataset"]["differs_from_published"]
    assert report["published"] == {}
    assert "differ from the published" in caplog.text


def test_validating_never_touches_the_test_file(served):
    Path("cache/tiny").mkdir(parents=True)
    Path("cache/tiny/train.txt").write_text("1 " + " ".join(map(str, range(30))))
    assert graphrec.train("pop", "tiny", validate=True).report["protocol"]["part"] == "validation"
    assert cached() == ["train.txt"]


def test_the_demo_has_the_size_that_the_catalogue_gives():
    found, entry = graphrec.train("pop").report["dataset"], CATALOGUE["demo"]
    assert (found["users"], found["items"], found["synthetic"]) == (entry.users, entry.items, True)


def test_every_named_data_set_has_a_card():
    cards = Path(__file__).parents[2] / "datasets"
    assert {card.stem for card in cards.glob("*.md")} == set(CATALOGUE)
