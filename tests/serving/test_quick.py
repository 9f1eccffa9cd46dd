"""The list from a run's stored vectors, against that of its model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from commands import call_json
from graphrec.serving.quick import quick_list

RUN = Path("run")


def assert_as_the_model(users, k):
    run = graphrec.load(RUN)
    found = {user: rows for user in users if (rows := quick_list(RUN, user, k)) is not None}
    assert len(found) > len(users) / 3  # the others have scores that all but tie
    for user, rows in found.items():
        pd.testing.assert_frame_equal(rows, run.recommend(user, k), atol=1e-5)


@pytest.mark.parametrize(("name", "k"), [("lightgcn", 1000), ("ngcf", 5), ("als", 5)])
def test_it_equals_the_models_list(trained, name, k):
    trained(name).save(RUN, overwrite=True)
    assert_as_the_model([f"u{n}" for n in range(20)], k)


def test_it_follows_a_trend_and_an_update(shop):
    days = np.random.default_rng(0).permutation(len(shop))
    log = shop.assign(time=pd.to_datetime(days, unit="D", origin="2020-01-01"))
    graphrec.train("mf", log, epochs=2, trend=0.5, half_life=0, split="time", out=RUN)
    assert_as_the_model(["u1", "u2"], 9)
    later = {"user": ["u1", "new"], "item": ["a-0", "tea-1"], "time": pd.Timestamp("2030")}
    graphrec.update(RUN, pd.DataFrame(later))
    assert_as_the_model(["u1", "u2", "new"], 9)


def test_what_is_out_of_the_ordinary_is_left_to_the_model(trained, shop):
    assert quick_list(RUN, "u1", 5) is None
    (run := graphrec.train("mf", shop, epochs=1)).save(RUN)
    assert quick_list(RUN, "nobody", 5) is None
    assert quick_list(RUN, "u1", 5) is not None
    (RUN / "weights.safetensors").write_bytes(b"cut short")
    assert quick_list(RUN, "u1", 5) is None
    with torch.no_grad():
        run.model.embedding.fill_(1)  # all items tie
    for other in (run, trained("ease"), graphrec.train("mf", shop, epochs=1, repeats=True)):
        other.save(RUN, overwrite=True)
        assert quick_list(RUN, "u1", 5) is None


def test_an_excluded_item_that_the_model_knows_is_not_listed(trained):
    trained("lightgcn").save(RUN, overwrite=True)
    best = quick_list(RUN, "u1", 1)["item"][0]
    manifest = json.loads((RUN / "run.json").read_bytes())
    manifest["data_options"]["exclude"] = [best[:-1] + "?"]
    (RUN / "run.json").write_text(json.dumps(manifest))
    assert call_json("recommend run --user u1 --k 1")[0]["item"] != best


def test_the_command_answers_without_torch(trained):
    trained("lightgcn").save(RUN, overwrite=True)
    command = ["-X", "importtime", "-m", "graphrec_cli", "recommend", "run", "--user", "u1"]
    done = subprocess.run([sys.executable, *command, "--json"], capture_output=True, text=True)
    listed = [row["item"] for row in json.loads(done.stdout)]
    assert listed == trained("lightgcn").recommend("u1")["item"].tolist()
    assert "graphrec.serving.quick" in done.stderr
    assert " torch\n" not in done.stderr
