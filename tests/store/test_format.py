"""Format 2, read with nothing but JSON, Parquet and safetensors, as docs/runs.md describes it."""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import load_file

import graphrec
from commands import call
from graphrec.store.folder import StoredRun, read_run, write_run
from helpers import events

ROWS = 120
_DRAW = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": _DRAW.choice(["007", "7", "Zoë", "=1", "NA", "東"], ROWS),
        "item": _DRAW.choice(list("abcdefghij"), ROWS),
        "time": pd.to_datetime(np.arange(ROWS) * 10**14 + 10**18 + 1),
        "amount": _DRAW.integers(1, 9, ROWS) / 4,
        "clicked": _DRAW.random(ROWS) < 0.5,
        "trained": _DRAW.choice(["phone", "", "nan"], ROWS),  # named like a column of the format
    }
)


def stored_events():
    rows = pd.read_parquet("run/events.parquet")
    ids = json.loads(Path("run/ids.json").read_bytes())["seen"]
    return rows.assign(**{side: np.take(ids[f"{side}s"], rows[side]) for side in ("user", "item")})


def test_every_event_is_kept_in_order_with_its_time_and_weight():
    graphrec.train("trending", LOG.iloc[:, :4], weight_col="amount", out="run")
    rows = stored_events()
    assert list(rows) == ["user", "item", "time", "weight", "trained"]
    assert rows.iloc[:, :4].to_numpy().tolist() == LOG.iloc[:, :4].to_numpy().tolist()


def test_labels_context_and_features_are_kept_and_nothing_is_pickled():
    items = pd.DataFrame({"item": list("abcz"), "index": ["x|y", "", "nan", "x"]})
    given = {"label_col": "clicked", "item_features": items, "ignore_cols": "amount"}
    run = graphrec.train("fm", LOG, epochs=1, dim=2, out="run", **given)
    rows = stored_events()
    assert rows["label"].tolist() == LOG["clicked"].tolist()
    (context,) = (name for name in rows if name.startswith("context:"))
    assert context == "context:trained"
    assert ((rows[context] == "phone") == (LOG["trained"] == "phone")).all()
    features = pd.read_parquet("run/item_features.parquet")
    assert (list(features), features[""].tolist()) == (["", "index"], list("abcz"))
    assert graphrec.load("run").predict(LOG).equals(run.predict(LOG))

    checksums = json.loads(Path("run/run.json").read_bytes())["checksums"]
    readers = {".json": lambda path: json.loads(path.read_bytes())}
    readers |= {".parquet": pd.read_parquet, ".safetensors": load_file}
    for path in Path("run").iterdir():
        readers[path.suffix](path)
        assert (
            path.name == "run.json"
            or checksums[path.name] == f"{zlib.crc32(path.read_bytes()):08x}"
        )


def test_appended_ids_keep_their_numbers():
    graphrec.train("pop", LOG[["user", "item"]], out="run")
    contents, weights, _ = read_run(Path("run"))
    grown = contents.seen.append(events("0:0,b"))  # these would sort first
    trained = torch.ones(len(grown), dtype=torch.bool)
    write_run(Path("run"), StoredRun(replace(contents, seen=grown, trained=trained), weights), True)
    seen = read_run(Path("run"))[0].seen
    assert seen.items.tolist() == [*"abcdefghij", "0"]
    assert (seen.user[-2:].tolist(), seen.item[-2:].tolist()) == ([6, 6], [10, 1])


def test_a_run_holds_no_path(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    graphrec.train("pop", tmp_path / "log.csv", out=tmp_path / "run")
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in Path("run").iterdir())


def test_a_report_that_lacks_or_mistypes_any_key_gives_a_result_or_a_message():
    graphrec.train("itemknn", LOG[["user", "item", "time"]], split="time", refit=False, out="run")
    path = Path("run/run.json")
    text, refused = path.read_text(), set()
    parts = ["dataset", "protocol", "training", "baselines", "checksums"]
    places = [(None, key) for key in json.loads(text)]
    places += [(part, key) for part in parts for key in json.loads(text)[part]]
    for part, key in places:
        for wrong in (None, [["x"]]):
            record = json.loads(text)
            holder = record[part] if part else record
            holder.pop(key) if wrong is None else holder.update({key: wrong})
            path.write_text(json.dumps(record))
            if call("evaluate run").exit_code:
                refused.add(key)
    assert {"format", "settings", "protocol", "interrupted", "ids.json"} <= refused
