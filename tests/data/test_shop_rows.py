"""Kinds of event, guests' baskets, and items that are left out."""

import json
from pathlib import Path

import pandas as pd
import pytest

import graphrec
from small_logs import frame, pairs_of, read

KINDS = "user,item,event,price\nu,a,View,2\nu,b,purchase,3\nv,a,cart,4\nv,b,VIEW,5\n"


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"event_weight": ("view=0.5", "Purchase=5")}, [0.5, 5, 1, 0.5]),
        ({"event_weight": ("view=0", "purchase=5")}, [5, 1]),
        ({"event_weight": ("purchase=5",), "weight_col": "price"}, [2, 15, 4, 5]),
    ],
)
def test_a_kind_of_event_has_its_weight(options, weights):
    assert read("log.csv", KINDS, **options).rows.weight.tolist() == weights


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (("view",), "such as purchase=5"),
        (("view=-1",), "0 or more"),
        (("view=1", "View=2"), "one weight"),
    ],
)
def test_a_wrong_weight_is_refused(weights, message):
    with pytest.raises(graphrec.UsageError, match=message):
        read("log.csv", KINDS, event_weight=weights)


def test_a_dropped_kind_is_no_hit_in_a_test_file():
    train = frame("u:a v:a,b,c").assign(event="buy")
    test = frame("u:b,c").assign(event=["buy", "view"])
    train.loc[len(train)] = ["w", "a", "view"]
    run = graphrec.train("pop", train, test=test, event_weight={"view": 0})
    assert run.report["protocol"]["interactions"] == 1


def test_excluded_items_are_neither_learned_nor_offered(caplog):
    log = frame("u:a,POST,BANK1,[x] v:a,b,BANK2,POSTER")
    found = read(log, exclude=("POST", "BANK*", "[x]", "nothing"))
    assert pairs_of(found.rows) == {("u", "a"), ("v", "a"), ("v", "b"), ("v", "POSTER")}
    assert found.reading["dropped"] == {"excluded": 4}
    assert "nothing" in caplog.text
    table = pd.DataFrame({"item": ["a", "b", "BANK3", "new"], "kind": list("xyxy")})
    run = graphrec.train("ease", log, exclude="BANK*", item_features=table)
    assert set(run.recommend("u")["item"]) == {"b", "POSTER", "new"}


def test_guests_teach_which_items_go_together_and_are_nobody(shop):
    known = shop.assign(order=shop["user"])
    guests = [(None, item, f"o{n}") for n in range(40) for item in ("tea-0", "kettle")]
    log = pd.concat([known, pd.DataFrame(guests, columns=known.columns)])
    run = graphrec.train("als", log, basket_col="order", dim=16)
    assert run.similar("kettle", k=1)["item"][0] == "tea-0"
    assert (run.report["dataset"]["users"], run.report["dataset"]["guest_baskets"]) == (200, 40)
    assert run.report["protocol"]["users"] == 200
    assert set(run.recommend(k=1)["user"]) == set(shop["user"])
    run.export("vectors", index=False)
    assert set(json.loads(Path("vectors/user_ids.json").read_text())) == set(shop["user"])
