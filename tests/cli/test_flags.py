"""Every flag of every command is used, refused or warned about. A new flag needs a case here."""

import json
import re
import shutil
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphrec
from commands import COMMANDS, call, flags
from graphrec.bench import runner
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import specs
from graphrec.store.event_store import EventStore
from graphrec.store.posted import PostedEvent
from graphrec.store.served_lists import ServedList, ServedLists
from helpers import write

# A case is `(what the line has anyway, the flag's value)`. The outcome must differ with the flag.
LOG, CLICKS = "--dataset log.parquet", "--dataset clicks.parquet --label-col clicked"
READING = {
    "--user-col": ("log.parquet", "friend"),
    "--item-col": ("log.parquet", "shelf"),
    "--time-col": ("log.parquet", "none"),
    "--rating-col": ("log.parquet --min-rating 3", "mood"),
    "--label-col": ("clicks.parquet", "clicked"),
    "--positive-from": ("log.parquet", "3"),
    "--min-rating": ("log.parquet", "3"),
    "--min-count": ("log.parquet", "5"),
    "--weight-col": ("log.parquet", "mood"),
    "--event-col": ("log.parquet --event-weight 1=0 --event-col rating", "mood"),
    "--event-weight": ("log.parquet --event-col mood", "1=0"),
    "--reject": ("log.parquet --event-col mood", "1"),
    "--missing": ("log.parquet", "é1"),
    "--basket-col": ("guests.csv", "order"),
    "--exclude": ("log.parquet", "'é1*'"),
    "--keep-returned": ("returns.csv", ""),
    "--format": ("lists.txt", "baskets"),
    "--encoding": ("latin.csv", "cp1252"),
    "--time-format": ("days.csv", "%d/%m/%Y"),
    "--separator": ("tildes.txt", "~"),
    "--quotes": ("quoted.csv", "literal"),
    "--sheet": ("book.xlsx", "second"),
    "--query": ("sqlite:///log.db", "'SELECT * FROM log'"),
}


def reading(start):
    return {flag: (f"{start} {rest}", value) for flag, (rest, value) in READING.items()}


def data(ranker, validated, weighted, clicks, monitored=None):
    """The cases of a command that trains, given the words that choose each kind of model."""
    monitored, listing = monitored or validated, ranker
    return reading(f"{ranker} --dataset") | {
        "--dataset": (ranker, "log.parquet"),
        "--test": (f"{ranker} {LOG}", "later.csv"),
        "--time-col": (f"{ranker} {LOG} --split leave-one-out", "none"),
        "--weight-col": (f"{weighted} {LOG}", "mood"),
        "--split": (f"{ranker} {LOG}", "leave-one-out"),
        "--cut": (f"{ranker} {LOG}", "2024-01-20"),
        "--horizon": (f"{ranker} {LOG}", "9d"),
        "--repeats": (f"{ranker} {LOG}", ""),
        "--target": (f"{ranker} {LOG} --event-col mood", "1"),
        "--next": (f"{ranker} {LOG}", ""),
        "--validation-split": (f"{validated} {LOG}", "random"),
        "--valid": (f"{validated} {LOG} --test later.csv", "latest.csv"),
        "--fractions": (f"{ranker} {LOG}", "6:2:2"),
        "--monitor": (f"{monitored} {LOG}", "mrr@3"),
        "--split-seed": (f"{ranker} {LOG} --split random", "1"),
        "--sampled-negatives": (f"{ranker} {LOG} --split leave-one-out", "3"),
        "--time-format": (f"{ranker} --dataset days.csv --split time", "%d/%m/%Y"),
        "--user-features": (f"{clicks} {CLICKS}", "users.csv"),
        "--item-features": (f"{clicks} {CLICKS}", "items.csv"),
        "--listed-col": (f"{listing} {LOG} --item-features listed.csv", "since"),
        "--ignore-cols": (f"{clicks} {CLICKS}", "price"),
        "--categorical-cols": (f"{clicks} {CLICKS}", "price"),
        "--device": (f"{ranker} {LOG}", "cuda:99", "refused"),
    }


MF, POP, EASE = f"mf {LOG} --no-refit --set epochs=1", f"pop {LOG}", f"ease {LOG} --trials 1"
BENCH, LIST = f"--model pop {LOG}", "run --user u1"
LIKE, FRESH = "run --item é1", "run --dataset later.csv"
IN_HEADING = READING.keys() - {"--time-col", "--weight-col", "--time-format"}
OWN = "torch_geometric.nn:LGConv"
OWN_LOSS = """
import graphrec

class Hinge(graphrec.Loss):
    def __call__(self, batch, encoded):
        return graphrec.nn.hinge_loss(*self.scores(batch, encoded))
"""


def rules(line):
    return {
        "--allow": (line, "some.txt"),
        "--block": (line, "some.txt"),
        "--items": (f"{line} --where name=x", "items.csv"),
        "--where": (f"{line} --items items.csv", "'name=kind 1'"),
        "--max-per": (f"{line} --items items.csv", "name=1"),
        "--offset": (line, "3"),
        "--boost": (f"{line} --items items.csv", "'name=kind 1:9'"),
        "--pin": (line, "é59:2"),
        "--at-least": (f"{line} --items items.csv", "'name=kind 1:7'"),
        "--out": (line, "lists.csv"),
    }


def titles(line):
    return {
        "--titles": (line, "items.csv"),
        "--title-col": (f"{line} --titles listed.csv", "since"),
        "--encoding": (f"{line} --titles titles.csv", "cp1252"),
    }


CASES = {
    "train": data("pop", "pop --validate", "trending", "lr --epochs 1", "mf --epochs 1 --validate")
    | {
        "--loss": (MF, "log"),
        "--hops": (f"lightgcn {LOG} --no-refit --epochs 1", "1"),
        "--dim": (MF, "3"),
        "--epochs": (f"mf {LOG} --no-refit --config short.toml", "2"),
        "--lr": (MF, "0.3"),
        "--batch-size": (MF, "64"),
        "--seed": (MF, "1"),
        "--preset": (MF, "paper"),
        "--config": (f"ease {LOG}", "l2.toml"),
        "--set": (f"ease {LOG}", "l2=0.01"),
        "--k": (POP, "3"),
        "--validate": (POP, ""),
        "--out": (POP, "mine"),
        "--overwrite": (f"{POP} --out run", ""),
        "--resume": (f"{POP} --out finished", ""),
        "--no-refit": (POP, ""),
        "--no-trending": (POP, ""),
    },
    "evaluate": reading("run --test")
    | {
        "--test": ("run", "later.csv"),
        "--format": ("run --test log.bin", "parquet"),
        "--device": ("run", "cuda:99", "refused"),
        "--model": ("own", OWN),
        "--k": ("run", "3"),
    },
    "recommend": rules(LIST)
    | titles(LIST)
    | {
        "--anonymous": ("run", ""),
        "--block-pairs": (f"{LIST} --include-seen", "log.parquet"),
        "--max-seen": (LIST, "1"),
        "--reasons": (LIST, ""),
        "--user": ("run", "u1"),
        "--all-users": ("run", ""),
        "--history": ("run", "é1"),
        "--k": (LIST, "2"),
        "--include-seen": (LIST, ""),
        "--device": (LIST, "cuda:99", "refused"),
        "--model": ("own --user u1", OWN),
    },
    "similar": rules(LIKE)
    | titles(LIKE)
    | {
        "--all-items": ("run", ""),
        "--item": ("run", "é1"),
        "--k": ("run --item é1", "2"),
        "--model": ("own --item é1", OWN),
    },
    "explain": titles(f"{LIST} --item é1")
    | {
        "--user": ("run --item é1", "u1"),
        "--item": (LIST, "é1"),
        "--k": (f"{LIST} --item é1", "1", "in words"),
        "--model": (f"{LIST} --item é1", OWN, "refused"),
    },
    "predict": reading("clicker")
    | {
        "--format": ("clicker log.bin", "parquet"),
        "--missing": ("run log.parquet", "é1"),
        "--out": ("clicker log.parquet", "scores.csv"),
        "--model": ("clicker log.parquet", OWN, "refused"),
    },
    "export": {
        "--out": ("run --no-index", "new"),
        "--overwrite": ("run --no-index --out vectors", ""),
        "--no-index": ("run --out new", ""),
        "--model": ("own --no-index --out new", OWN),
    },
    "update": reading("run --dataset")
    | {
        "--dataset": ("run", "later.csv"),
        "--events": ("run", "sqlite:///events.db"),
        "--item-features": ("run", "items.csv"),
        "--user-features": ("run", "users.csv"),
        "--forget-user": ("run", "u1"),
        "--event-weight": ("weighed", "2=3"),
        "--reject": ("weighed", "2"),
        "--dry-run": (FRESH, ""),
        "--force": ("run --dataset swapped.csv", ""),
        "--listed-col": ("run --item-features listed.csv", "nosuch", "refused"),
        "--out": (FRESH, "newer"),
        "--overwrite": (f"{FRESH} --out finished", ""),
        "--device": (FRESH, "cuda:99", "refused"),
        "--model": ("own --dataset later.csv", OWN),
        "--loss": ("hinged --dataset later.csv", "loss.py:Hinge"),
        "--time-col": ("finished --dataset log.parquet", "nosuch", "refused"),
        "--time-format": ("finished --dataset days.csv", "%d/%m/%Y"),
        "--rating-col": ("liked --dataset log.parquet", "mood"),
        "--weight-col": ("weighed --dataset log.parquet", "rating"),
        "--event-col": ("weighed --dataset log.parquet", "rating"),
        "--label-col": ("run --dataset clicks.parquet", "clicked"),
    },
    "outcomes": {
        "--events": ("run", "sqlite:///events.db"),
        "--since": ("run --events sqlite:///events.db", "2100-01-01"),
        "--window": ("run --events sqlite:///events.db", "2h"),
    },
    "rollback": {
        "--device": ("updated", "cuda:99", "refused"),
        "--model": ("updated", OWN, "refused"),
        "--loss": ("updated", "loss.py:Hinge", "refused"),
    },
    "bench": data(
        "--model pop",
        "--seeds 1 --model 'mf epochs=9 patience=1 check_every=1 dim=2'",
        "--model trending",
        "--seeds 1 --model 'lr epochs=1'",
    )
    # A table's heading says how its data was read, so most of these need no run.
    | {f: case for f, case in reading("--model pop --no-run --dataset").items() if f in IN_HEADING}
    | {
        "--model": (f"{LOG} --no-run", "pop"),
        "--add-model": (f"{BENCH} --no-run", "ease"),
        "--seeds": (f"{LOG} --model 'mf epochs=1'", "2"),
        "--preset": (f"{LOG} --model 'mf epochs=1'", "paper"),
        "--loss": (f"{LOG} --model 'mf epochs=1' --seeds 1", "log"),
        "--set": (f"{LOG} --model ease", "l2=0.01"),
        "--grid": (f"{LOG} --model ease --no-run", "l2=1,2"),
        "--tune": (f"{LOG} --model ease --seeds 1", "1"),
        "--baseline": (BENCH, "pop"),
        "--validate": (BENCH, ""),
        "--folds": (f"{BENCH} --horizon 5d", "2"),
        "--segment-by": (BENCH, "mood"),
        "--k": (BENCH, "3"),
        "--out": (f"{BENCH} --no-run", "mine"),
        "--no-run": (BENCH, ""),
    },
    "tune": data(*["ease --trials 1"] * 2, "trending --trials 1", "lr --trials 1 --set epochs=1")
    | {
        "--listed-col": (f"{EASE} --item-features listed.csv", "nosuch", "refused"),
        "--trials": (f"ease {LOG} --trials 1", "2"),  # the last one counts
        "--minutes": (f"ease {LOG} --trials 2", "1e-9"),
        "--config": (f"itemknn {LOG} --trials 1", "neighbors.toml"),
        "--set": (f"itemknn {LOG} --trials 1", "neighbors=1"),
        "--space": (f"itemknn {LOG} --trials 1", "l2.toml", "refused"),
        "--loss": (f"mf {LOG} --trials 1 --set epochs=1", "log"),
        "--preset": (f"mf {LOG} --trials 1 --set epochs=1", "plain"),
        "--missing": (EASE, "é1 --missing é2 --missing u1"),
        "--out": (EASE, "mine.toml"),
    },
    "data inspect": reading(""),
}
PLAIN = {  # a line of each command that succeeds
    "train": POP,
    "evaluate": "run",
    "recommend": LIST,
    "similar": "run --item é1",
    "explain": f"{LIST} --item é1",
    "predict": "clicker log.parquet",
    "export": "run --no-index --out new",
    "update": FRESH,
    "rollback": "updated",
    "outcomes": "run",
    "bench": f"{BENCH} --no-run",
    "tune": EASE,
    "models": "",
    "data list": "",
    "data fetch": "demo",
    "data inspect": "log.parquet",
}
# These only repeat what was given, or differ from call to call.
ECHOES = {"settings", "preset", "data_options", "seed", "split_seed", "peak_gb", "runs"}
ECHOES |= {"date"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    random, size = np.random.default_rng(0), 700
    log = pd.DataFrame(
        {
            "user": [f"u{n}" for n in random.integers(60, size=size)],
            "item": [f"é{n}" for n in random.integers(60, size=size)],
            "time": pd.date_range("2024-01-01", periods=size, freq="h"),
            "rating": random.integers(1, 6, size),
            "mood": random.integers(1, 6, size),
            "friend": [f"u{n}" for n in random.integers(50, size=size)],
            "shelf": [f"é{n}" for n in random.integers(50, size=size)],
        }
    )
    pairs, folder = log[["user", "item"]], tmp_path_factory.mktemp("inputs")
    clicks = pairs.assign(price=random.integers(99, size=size), clicked=log["mood"] % 2)
    days = [f"{n % 12 + 1:02}/{n % 11 + 1:02}/2024" for n in range(size)]
    with chdir(folder):
        log.to_parquet("log.parquet")  # which is quicker to read than text
        clicks.to_parquet("clicks.parquet")
        pairs.assign(time=days).to_csv("days.csv", index=False)
        log[["friend", "shelf"]].set_axis(list(pairs), axis=1).to_csv("later.csv", index=False)
        pairs.to_csv("latin.csv", index=False, encoding="cp1252")
        pairs.to_csv("tildes.txt", index=False, sep="~")
        pairs.assign(quantity=np.where(log["mood"] > 2, 1, -1)).to_csv("returns.csv", index=False)
        guests = pairs.assign(user=pairs["user"].where(log["mood"] > 1), order=log["friend"])
        guests.to_csv("guests.csv", index=False)
        pairs.to_parquet("log.bin")
        write("quoted.csv", pairs.to_csv(index=False) + 'u1,"é2\nu2,é3\nu3,é4"\n')
        write("lists.txt", "".join(f"é{n},é{n + 1},é{n + 7}{',é0' * (n % 2)}\n" for n in range(50)))
        with pd.ExcelWriter("book.xlsx") as book:
            for name in ("first", "second"):
                pairs[:200].to_excel(book, sheet_name=name, index=False)
        with closing(sqlite3.connect("log.db")) as connection:
            pairs.to_sql("log", connection, index=False)
        write("users.csv", "user,age\n" + "".join(f"u{n},{n % 7}\n" for n in range(60)))
        write("items.csv", "item,name\n" + "".join(f"é{n},kind {n % 7}\n" for n in range(60)))
        listed = pd.read_csv("items.csv").assign(since="2023-01-01")
        pd.concat([listed, listed.assign(item=listed["item"] + "b")]).to_csv(
            "listed.csv", index=False
        )
        pairs.set_axis(["item", "user"], axis=1).to_csv("swapped.csv", index=False)
        write("titles.csv", Path("items.csv").read_text("utf-8").encode("cp1252"))
        write("some.txt", "".join(f"é{n}\n" for n in range(30)))
        write("short.toml", "epochs = 1")
        pairs.assign(item=log["shelf"]).to_csv("latest.csv", index=False)
        write("l2.toml", "l2 = 0.01")
        write("neighbors.toml", "neighbors = 1")
        graphrec.train("als", pairs[:300], dim=2, refit=False, out="run").export("vectors")
        graphrec.train("pop", "log.parquet", out="finished")
        graphrec.update("finished", log[:9].assign(user="ann"), out="updated")
        graphrec.train("pop", "log.parquet", min_rating=3, out="liked")
        kinds = {"event_col": "mood", "event_weight": ["1=0"]}
        graphrec.train("trending", "log.parquet", weight_col="mood", **kinds, out="weighed")
        with closing(EventStore(Path("events.db"))) as store:
            store.create()
            store.add_events([PostedEvent("u1", "new", 0)])
            ServedLists(store).add([ServedList(10**18, 0, "u1", ["new"])])
        graphrec.train(OWN, pairs, epochs=1, refit=False, out="own")
        write("loss.py", OWN_LOSS)
        graphrec.train("mf", pairs, epochs=1, refit=False, loss="loss.py:Hinge", out="hinged")
        graphrec.train("lr", clicks.drop(columns="price"), label_col="clicked", out="clicker")
    return folder


@pytest.fixture
def attempt(inputs, in_process, monkeypatch, tmp_path):
    """Call a command in a new folder with the inputs that it names.

    Tables and trials are slow to write, so they stay in memory.
    """
    monkeypatch.setattr(runner, "write_outputs", lambda *_: None)
    monkeypatch.setattr("graphrec.bench.search.RDBStorage", lambda *_: None)

    def run(line):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        for path in inputs.iterdir():
            if path.name in re.split(r"[\s/:]", line):
                (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
        with chdir(folder):
            result = call(line)
            result.stored = [path.read_bytes() for path in Path().glob("runs/*/weights.*")]
            for path in Path().glob("bench/runs/*/result.json"):
                result.stored.append(without_echoes(json.loads(path.read_bytes())))
        return result

    return run


def without_echoes(value):
    if isinstance(value, dict):
        kept = (key for key in value if key not in ECHOES and "seconds" not in key)
        return {key: without_echoes(value[key]) for key in kept}
    return list(map(without_echoes, value)) if isinstance(value, list) else value


_OUTCOMES = {}


def outcome(attempt, line):
    """All that a call gives besides its messages, or False if it fails."""
    if line not in _OUTCOMES:
        result = attempt(f"{line} --json")
        _OUTCOMES[line] = result.exit_code == 0 and (
            without_echoes(json.loads(result.stdout)),
            result.stored,
        )
    return _OUTCOMES[line]


# `serve` does not end, so tests/web has its flags.
EVERY = [(command, flag) for command in COMMANDS if command != "serve" for flag in flags(command)]


@pytest.mark.parametrize(("command", "flag"), EVERY)
def test_a_flag_changes_the_outcome(attempt, command, flag):
    if flag == "--json":
        line = f"{command} {PLAIN[command]}"
        assert outcome(attempt, line)
        assert not attempt(line).stdout.startswith(("{", "["))
        return
    assert flag in CASES.get(command, {}), f"Add a case that shows what {flag} does."
    rest, value, *how = CASES[command][flag]
    line = f"{command} {rest}"
    flagged = f"{line} {flag} {value}"
    if how == ["in words"]:
        assert attempt(flagged).stdout not in ("", attempt(line).stdout)
    elif how == ["refused"]:
        assert outcome(attempt, line)
        assert not outcome(attempt, flagged)
    else:
        assert outcome(attempt, flagged), attempt(flagged).stderr
        assert outcome(attempt, flagged) != outcome(attempt, line)


@pytest.mark.parametrize("command", PLAIN)
def test_the_same_call_has_the_same_outcome(attempt, command):
    """Or any flag would seem to change it."""
    line = f"{command} {PLAIN[command].replace(' --no-run', '')}"
    assert outcome(attempt, line) == outcome(attempt, f"{line} ")


def idle(command, rest, among):
    """Lines with each flag of `among` that the command has, where it cannot apply."""
    values = {flag: case[1] for flag, case in (CASES["train"] | CASES[command]).items()}
    return [(f"{command} {rest}", f"{f} {values[f]}") for f in among if f in flags(command)]


OF_DATA = [f"--{name.replace('_', '-')}" for name in specs(DataOptions)]
DECLARING = {"--event-weight", "--reject"}
OF_FEATURES = ["--ignore-cols", "--categorical-cols"]
IDLE = [
    *idle("train", "pop --dataset demo", [*OF_DATA, "--test"]),
    *idle("train", POP, ["--loss", "--hops", "--dim", "--epochs", "--lr", "--batch-size"]),
    *idle("train", POP, [*OF_FEATURES, "--weight-col", "--preset", "--set", "--config"]),
    *idle(
        "train", POP, ["--overwrite", "--validation-split", "--rating-col", "--sheet", "--query"]
    ),
    *idle("train", f"{POP} --split time", ["--split-seed", "--sampled-negatives"]),
    *idle("train", f"{POP} --test later.csv", ["--split"]),
    *idle("train", "pop --dataset later.csv", ["--time-format", "--min-rating"]),
    (f"train {POP} --time-col none", "--no-trending"),
    *idle("train", "pop --dataset log.bin --format parquet", ["--encoding", "--separator"]),
    *idle("evaluate", "run", OF_DATA),
    *idle("evaluate", "run --test log.parquet", ["--rating-col", "--model"]),
    *idle("data inspect", "demo", OF_DATA),
    *idle("recommend", LIST, ["--encoding", "--all-users", "--items", "--where", "--max-per"]),
    *idle("recommend", LIST, ["--anonymous", "--boost", "--at-least"]),
    *idle("similar", LIKE, ["--encoding", "--items", "--where", "--all-items"]),
    *idle(
        "update",
        "run --forget-user u1",
        [*sorted({*OF_DATA} - DECLARING), "--overwrite", "--force"],
    ),
    *idle("explain", f"{LIST} --item é1 --json", ["--k"]),
    (f"train {POP} --split random", "--time-col nosuch"),
    (f"train ease {LOG} --set l2=1", "--set l2=2"),
    (f"train {MF}", "--epochs 2"),
    (f"recommend {LIST} --block some.txt", "--block items.csv"),
]


@pytest.mark.parametrize(("line", "more"), IDLE)
def test_a_flag_that_cannot_apply_is_refused_or_warned_about(attempt, line, more):
    def complaints(result):
        return {text for text in result.stderr.splitlines() if text.startswith(("Warn", "Error"))}

    if (line, "plain") not in _OUTCOMES:
        plain = attempt(line)
        assert plain.exit_code == 0, plain.stderr
        _OUTCOMES[line, "plain"] = complaints(plain)
    result = attempt(f"{line} {more}")
    name = more.split()[0][2:].removeprefix("no-")
    new = " ".join(complaints(result) - _OUTCOMES[line, "plain"]).replace("_", "-")
    assert result.exit_code or name.partition("-")[0] in new or "given twice" in new
