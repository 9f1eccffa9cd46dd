"""Named data sets, served from loopback."""

import functools
import hashlib
import os
import subprocess
import threading
import zipfile
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch

import graphrec
from graphrec.data.named import download
from graphrec.data.named.catalogue import CATALOGUE, Entry, list_datasets
from graphrec.data.named.download import fetch
from graphrec.ops import team
from small_logs import load

TRAIN, TEST = "10 2 0\n2 1 0\n", "2 2\n10 1\n"


def pairs_digest(pairs):
    return hashlib.sha256(np.array(sorted(pairs), dtype="<i8").tobytes()).hexdigest()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(download, "RETRY_PAUSES", (0, 0))


@pytest.fixture
def faults():
    """What the server does wrong in its next answers: a status, or `cut` for half a body."""
    return []


@pytest.fixture
def served(tmp_path, monkeypatch, faults):
    """The folder from which the data set `tiny` is served."""
    folder = tmp_path / "server" / "tiny"
    folder.mkdir(parents=True)
    (folder / "train.txt").write_text(TRAIN)
    (folder / "test.txt").write_text(TEST)
    blob = subprocess.check_output(["git", "hash-object", folder / "test.txt"], text=True).strip()
    checks = {
        "train": {"name": "train.txt", "pairs": pairs_digest([(10, 2), (10, 0), (2, 1), (2, 0)])},
        "test": {"name": "test.txt", "blob": blob},
    }
    published = {"pop": {"A paper": [0.5, 0.25]}}
    entry = Entry("tiny", "", 2, 3, format="adjacency", files=checks, published=published)
    monkeypatch.setitem(CATALOGUE, "tiny", entry)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not faults:
                super().do_GET()
            elif (fault := faults.pop(0)) != "cut":
                self.send_error(fault)
            else:
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\n10 2")

    handler = functools.partial(Handler, directory=folder.parent)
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
    data = load("tiny")
    assert data.published == {"pop": {"A paper": {"recall@20": 0.5, "ndcg@20": 0.25}}}
    assert data.split == "published"


def test_a_process_that_downloads_waits_for_no_other(served, monkeypatch):
    monkeypatch.setattr(team, "current_team", lambda: team.Team(0, 2))  # the other never answers
    with team.in_step():
        assert download.local_file(CATALOGUE["tiny"], "train").read_text() == TRAIN


def test_a_download_is_tried_again_after_faults_that_may_pass(served, faults):
    faults += [503, "cut"]
    assert not fetch(CATALOGUE["tiny"])["differs_from_published"]
    assert (cached(), faults) == (["test.txt", "train.txt"], [])


@pytest.mark.parametrize(("status", "tries"), [(429, 3), (404, 1)])
def test_tries_end_and_a_mirrors_password_is_not_shown(served, faults, monkeypatch, status, tries):
    monkeypatch.setenv(
        "GRAPHREC_MIRROR", os.environ["GRAPHREC_MIRROR"].replace("//", "//a:s3cret@")
    )
    faults += [status] * 5
    with pytest.raises(graphrec.GraphrecError, match=str(status)) as refusal:
        fetch(CATALOGUE["tiny"])
    assert len(faults) == 5 - tries
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(("content", "differs"), [(TEST, False), ("7 1", False), ("7 2", True)])
def test_a_file_passes_by_its_bytes_or_by_its_pairs(served, content, differs):
    entry = CATALOGUE["tiny"]
    fetch(entry)
    entry.files["test"]["pairs"] = pairs_digest([(7, 1)])
    entry.path("test").write_text(content)
    assert fetch(entry)["differs_from_published"] == differs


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
    with pytest.raises(graphrec.GraphrecError, match=r"put train.txt, test.txt in .*tiny by hand"):
        fetch(CATALOGUE["tiny"])
    assert cached() == []


def test_an_unreachable_server_says_where_the_files_go():
    with pytest.raises(graphrec.GraphrecError, match=r"Could not fetch.*gowalla by hand"):
        load("gowalla")


def test_a_local_copy_that_differs_is_used_and_says_so(served, caplog):
    fetch(CATALOGUE["tiny"])
    Path("cache/tiny/train.txt").write_text(TRAIN + "3 1\n")
    data = load("tiny")
    assert data.facts["users"] == 3
    assert data.facts["differs_from_published"]
    assert data.published == {}
    assert "train.txt differs from the published" in caplog.text


def test_validating_never_touches_the_test_file(served):
    Path("cache/tiny").mkdir(parents=True)
    Path("cache/tiny/train.txt").write_text("1 " + " ".join(map(str, range(30))))
    assert graphrec.train("pop", "tiny", validate=True).report["protocol"]["part"] == "validation"
    assert cached() == ["train.txt"]


def serve_as(name, served, files, monkeypatch, **checks):
    """Serve made-up files under a real entry's names and layout, with these checks for its own."""
    entry = CATALOGUE[name]
    roles = {
        role: {key: about[key] for key in about if key not in ("pairs", "blob")}
        | checks.get(role, {})
        for role, about in entry.files.items()
    }
    monkeypatch.setitem(CATALOGUE, name, replace(entry, files=roles))
    (folder := served.parent / name).mkdir()
    for file, content in files.items():
        if entry.archive:
            with zipfile.ZipFile(folder / entry.archive, "a") as archive:
                archive.writestr(f"{name}/{file}", content.encode("latin-1"))
        else:
            (folder / file).write_text(content)


RATED = [(user, item) for user in range(1, 9) for item in range(1, 8)]
MOVIELENS = {
    "ml-1m": {
        "ratings.dat": "".join(f"{u}::{i}::{1 + u * i % 5}::97800{u}{i}00\n" for u, i in RATED),
        "users.dat": "".join(f"{u}::{'FM'[u % 2]}::{u}::{u}::0123{u}\n" for u in range(1, 9)),
        "movies.dat": "".join(f"{i}::Café {i}, The::Drama|War\n" for i in range(1, 8)),
    },
    "ml-100k": {
        "u.data": "".join(f"{u}\t{i}\t{1 + u * i % 5}\t88100{u}{i}00\n" for u, i in RATED),
        "u.user": "".join(f"{u}|{u}0|{'FM'[u % 2]}|cook|0123{u}\n" for u in range(1, 9)),
        "u.item": "".join(f"{i}|Café {i}|01-Jan-1990||x{'|1' * 19}\n" for i in range(1, 8)),
    },
}


@pytest.mark.parametrize("name", MOVIELENS)
def test_movielens_comes_in_a_zip_with_its_features(served, monkeypatch, name):
    serve_as(name, served, MOVIELENS[name], monkeypatch, ratings={"pairs": pairs_digest(RATED)})
    run = graphrec.train("fm", name, positive_from=4, epochs=1)
    assert cached() == sorted(MOVIELENS[name])
    kinds = {field.name: field.kind for field in run.model.schema.fields}
    assert (kinds["age"], kinds["zip"]) == ("number", "category")
    assert "rating" not in kinds
    assert graphrec.train("pop", name, split="random").report["protocol"]["users"] == 8


def test_a_zip_with_other_ratings_leaves_nothing(served, monkeypatch):
    serve_as("ml-1m", served, MOVIELENS["ml-1m"], monkeypatch, ratings={"pairs": "0"})
    with pytest.raises(graphrec.GraphrecError, match="not the published file"):
        fetch(CATALOGUE["ml-1m"])
    assert cached() == []


def test_an_ncf_set_is_ranked_against_its_own_negatives(served, monkeypatch):
    files = {
        "pinterest-20.train.rating": "0\t1\t1\t0\n1\t1\t1\t0\n1\t2\t1\t0\n2\t3\t1\t0\n",
        "pinterest-20.test.rating": "0\t3\t1\t0\n2\t2\t1\t0\n",
        "pinterest-20.test.negative": "(0,3)\t2\n(2,2)\t9\n",
    }
    serve_as("pinterest-ncf", served, files, monkeypatch)
    report = graphrec.train("pop", "pinterest-ncf").report
    assert (report["protocol"]["ranking"], report["metrics"]["mrr@10"]) == ("sampled", 0.75)


def test_frappe_validates_on_its_own_validation_file(served, monkeypatch):
    def lines(count):
        return "".join(
            f"{(-1) ** n} {n % 3}:1 {10 + n % 5}:1 {20 + n % 7}:1\n" for n in range(count)
        )

    sizes = {"train": 40, "validation": 14, "test": 6}
    serve_as(
        "frappe", served, {f"frappe.{k}.libfm": lines(n) for k, n in sizes.items()}, monkeypatch
    )
    assert load("frappe", takes=["label"]).validation.tolist() == [False] * 40 + [True] * 14
    runs = [graphrec.train("lr", "frappe", epochs=1, validate=v) for v in (True, False)]
    assert [run.report["protocol"]["rows"] for run in runs] == [14, 6]
    assert len(runs[1].predict(served.parent / "frappe" / "frappe.test.libfm")) == 6
    one, other = (run.model.state_dict() for run in runs)
    assert all(torch.equal(one[key], other[key]) for key in one)


def test_the_demo_has_the_size_that_the_catalogue_gives():
    found, entry = load("demo").facts, CATALOGUE["demo"]
    assert (found["users"], found["items"], found["synthetic"]) == (entry.users, entry.items, True)


def test_every_named_data_set_has_a_card():
    cards = Path(__file__).parents[2] / "datasets"
    assert {card.stem for card in cards.glob("*.md")} == set(CATALOGUE)
