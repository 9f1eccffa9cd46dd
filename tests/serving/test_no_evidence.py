"""Lists for items that the log links to no other, and the reasons that lists give."""

from functools import cache

import pandas as pd
import pytest

import graphrec
from commands import call, call_json
from servers import serving
from small_logs import frame

AISLES = {"bike": "steel road bicycle", "wool": "soft knitting yarn"}
MODELS = ["ease", "itemknn", "als", "gfcf", "lightgcn", "mf", "auto"]
WOOL = {f"wool-{n}" for n in range(5)}
# Only `solo` has had `wool-rare`, and only `hermit` the two odd ones. Nobody has had `wool-new`.
LOG = frame(
    " ".join(
        f"{aisle}{u}:{aisle}-4,{aisle}-{u % 4},{aisle}-{(u + 1) % 4}"
        for aisle, users in (("bike", 12), ("wool", 8))
        for u in range(users)
    )
    + " solo:wool-rare hermit:odd-1,odd-2"
)
TITLES = {f"{aisle}-{n}": text for aisle, text in AISLES.items() for n in range(5)}
TITLES |= {"wool-rare": "knitting yarn", "wool-new": "soft yarn", "odd-1": "zither", "gong": "gong"}
TABLE = pd.DataFrame(TITLES.items(), columns=["item", "title"])


@cache
def trained(model, described=True, **options):
    options |= {"lightgcn": {"epochs": 2}, "mf": {"epochs": 2}, "auto": {"steps": 5}}.get(model, {})
    return graphrec.train(model, LOG, item_features=TABLE if described else None, **options)


def items(rows):
    return rows["item"].tolist()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "asked", [{"history": ["wool-new"]}, {"history": ["wool-rare"]}, {"users": "solo"}]
)
def test_text_answers_where_the_log_cannot(model, asked):
    rows = trained(model).recommend(k=7, reasons=True, **asked)
    assert set(items(rows)[:6]) > WOOL
    assert items(rows)[6] == "bike-4"  # the best seller fills the list
    assert rows["reason"].tolist() == ["similar-text"] * 6 + ["trending"]
    assert not rows["fallback"].any()


@pytest.mark.parametrize(("model", "described"), [*((m, True) for m in MODELS), ("als", False)])
def test_with_no_evidence_the_list_is_the_flagged_fallback(model, described):
    run = trained(model, described)
    expected = items(run.recommend("nobody", k=3))
    for asked in ({"users": "hermit"}, {"history": ["odd-1", "odd-2"]}):
        rows = run.recommend(k=3, **asked)
        assert items(rows) == expected
        assert rows["fallback"].all()


@pytest.mark.parametrize("options", [{}, {"reasons": True}, {"max_seen": 0}])
def test_many_users_get_what_each_would_alone(options):
    run, users = trained("ease"), ["solo", "wool1", "nobody", "hermit"]
    alone = pd.concat([run.recommend(user, 20, **options) for user in users], ignore_index=True)
    pd.testing.assert_frame_equal(run.recommend(users, 20, **options), alone)


def test_one_linked_item_hands_the_list_back_to_the_model():
    rows = trained("ease").recommend("solo", k=1, history=["bike-0"], reasons=True)
    assert (rows["reason"][0], rows["reason_item"][0]) == ("because", "bike-0")


def test_a_model_that_kept_no_link_counts_as_no_evidence():
    run = graphrec.train("itemknn", LOG)
    for weights in run.model.state_dict().values():
        if weights.is_floating_point():
            weights.zero_()
    assert run.recommend("bike1", k=2)["fallback"].all()
    assert run.recommend(["bike1", "wool1"], k=2)["fallback"].all()
    assert run.similar("bike-1").empty


def test_with_repeats_a_users_own_items_lead():
    run = trained("ease", repeats=True)
    rows = run.recommend(["hermit", "solo"], k=3).query("user == 'hermit'")
    assert rows["seen"].tolist() == [True, True, False]
    assert rows["fallback"].tolist() == [False, False, True]
    assert run.recommend("hermit", k=3, include_seen=False)["fallback"].all()


def test_explain_splits_the_score_of_such_a_list():
    run = trained("als")
    best = run.recommend("solo", k=1).iloc[0]
    why = run.explain("solo", best["item"])
    assert why.score == pytest.approx(best["score"])
    (part,) = why.contributions
    assert (part["item"], part["value"]) == ("wool-rare", pytest.approx(why.score, abs=1e-3))


@pytest.mark.parametrize("model", MODELS)
def test_similar_goes_by_text_or_says_that_it_has_none(model, caplog):
    run = trained(model)
    assert set(items(run.similar("wool-rare"))) == WOOL | {"wool-new"}
    assert set(items(run.similar("wool-new"))) == WOOL | {"wool-rare"}
    assert run.similar("gong").empty
    assert "No similar items for 'gong'" in caplog.text
    sources = set(run.similar(all_items=True, k=2)["source"])
    assert sources >= WOOL
    assert "gong" not in sources


def test_the_command_and_the_server_agree_after_an_update():
    log = LOG[LOG["user"] != "solo"]
    graphrec.train("als", log, item_features=TABLE, out="run")
    run = graphrec.update("run", frame("ann:wool-new bob:kite"))
    with serving() as client:
        for user, fallback in (("ann", False), ("bob", True)):
            expected = [(item, fallback) for item in items(run.recommend(user, k=1))]
            printed = call_json(f"recommend run --user {user} --k 1")
            for rows in (printed, client.get("/recommend", user=user, k=1)):
                assert [(row["item"], row["fallback"]) for row in rows] == expected
        assert client.items(user="ann", k=1)[0].startswith("wool")
        reply = client.send("GET", "/similar?item=kite")
        assert (reply.value, "'kite'" in reply.headers["Graphrec-Warning"]) == ([], True)

        client.post("/items", [{"item": "racer", "title": "road bicycle"}])
        client.post("/events", [{"user": "cy", "item": "racer"}])
        (row,) = client.get("/recommend", user="cy", k=1, reasons=True)
        assert (row["item"], row["fallback"], row["reason_item"]) == ("bike-4", False, "racer")
    for output in ("", "--json", "--out none.parquet"):
        result = call(f"similar run --item kite {output}")
        assert (result.exit_code, "No similar items" in result.stderr) == (0, True)


@pytest.mark.parametrize("model", [*MODELS, "pop"])
def test_a_reason_is_true_or_blank(model):
    rows = trained(model).recommend(["bike1", "wool1", "nobody"], k=99, reasons=True)
    assert {"bike-4"} <= set(items(rows.query("reason == 'trending'"))) <= {"bike-4", "wool-4"}
    traced = rows.query("reason in ('because', 'similar-text')")
    assert (traced["item"].str[:4] == traced["reason_item"].str[:4]).all()
    assert set(rows.query("item in ('odd-1', 'gong')")["reason"]) == {""}


def test_nothing_is_trending_where_nothing_stands_out():
    run = graphrec.train("pop", frame(" ".join(f"u{n}:i{n},i{n + 1}" for n in range(40))))
    assert set(run.recommend("nobody", reasons=True)["reason"]) == {""}
