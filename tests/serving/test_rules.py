"""Rules, baskets, reasons and given pairs."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphrec
from helpers import frame, write
from small_logs import seasons, titles

TABLE = pd.DataFrame(
    {
        "item": list("abcdef"),
        "In Stock": ["0", "12", "3", "", "2.0", "7"],
        "brand": ["Acme", "acme", "Bolt", "Bolt", "", "A=1"],
        "tags": ["x|y", "y", "z", "x", "y|z", ""],
        "since": ["2024-01-05", "2024-03-01", "", "2023-12-31", "2024-03-02", "2022-01-01"],
    }
)


@pytest.fixture(scope="module")
def ladder():
    """Everyone's order is a to g."""
    return graphrec.train(
        "pop", frame(" ".join(f"u{n}:{','.join('abcdefg'[:n])}" for n in range(1, 8)))
    )


def listed(run, **rules):
    return "".join(run.recommend("u2", include_seen=True, items=TABLE, **rules)["item"])


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("in_stock>0", "bcef"),
        ("In Stock >= 3", "bcf"),
        ("instock<3", "ae"),
        ("instock<=0", "a"),
        ("instock=2", "e"),
        ("instock=", "d"),
        ("brand=ACME", "ab"),
        ("brand=='Bolt'", "cd"),
        ("brand!=acme", "cdef"),
        ("brand=A=1", "f"),
        ("brand=acme|bolt", "abcd"),
        ("tags=y", "abe"),
        ("since>=2024-03-01", "be"),
        ("since<2024-01-01", "df"),
        (["tags=y", "tags=x"], "a"),
        ("brand=__import__('os').getcwd()", ""),
    ],
)
def test_a_condition(ladder, where, expected, caplog):
    assert listed(ladder, where=where) == expected
    assert "1 items are not in the item table" in caplog.text
    assert ("No item meets" in caplog.text) == (not expected)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"where": "instock"}, "one of = !="),
        ({"where": "instock=>1"}, "one of = !="),
        ({"where": "instock>1 or True"}, "needs a number"),
        ({"where": "since>03/01/2024"}, "a date such as"),
        ({"where": "stok>1"}, "Unknown column"),
        ({"where": "brand>1"}, "not a plain number"),
        ({"where": {"brand": "acme"}}, "`where` should be a valid list"),
        ({"max_per": "brand"}, "a count of 1 or more"),
        ({"max_per": {"brand": 0}}, "a count of 1 or more"),
        ({"max_seen": True}, "whole number"),
        ({"wher": "instock>1"}, "Did you mean 'where'"),
        ({"max_seen": -1}, "equal to 0"),
    ],
)
def test_a_faulty_rule_is_refused(ladder, rules, cause):
    with pytest.raises(graphrec.GraphrecError, match=cause):
        ladder.iter_recommendations("u2", items=TABLE, **rules)


def test_rules_need_a_table_of_the_runs_items(ladder):
    with pytest.raises(graphrec.UsageError, match="needs a table"):
        ladder.recommend("u1", where="stock>0")
    with pytest.raises(graphrec.GraphrecError, match="none of this run's items"):
        ladder.recommend("u1", where="stock>0", items=write("t.csv", "item,stock\nz,1\n"))


def test_a_cap_counts_each_value_of_a_cell_and_no_blank(ladder):
    assert listed(ladder, max_per="brand=1") == "acefg"
    assert listed(ladder, max_per={"tags": 1}) == "acfg"
    assert listed(ladder, max_per=["tags=2", "brand=1"], k=4) == "acef"


@pytest.mark.parametrize(
    ("cells", "rule", "expected"),
    [
        ("Home/Mugs\nHome/Mugs,Gifts\nGifts\nHome", {"where": "x=home/mugs"}, "ab"),
        ("red, big\nblue; big\nbigger\nbig|old", {"where": "x!=big"}, "c"),
        ("Brook, Ltd\nLake, Ltd\nBrook Ltd\n", {"where": "x=Brook, Ltd"}, "a"),
        ("['red', 'big']\n{big,old}\n[\"big\"]\n[]", {"where": "x=big"}, "abc"),
        ("2,5\n5\n1,200\n5,5 kg", {"where": "x=5|200"}, "b"),
        ("38,39,40\n39,41\n39\n40", {"where": "x=39"}, "abc"),
        ("Mugs, Gifts\nGifts\nMugs, Tins\nTins", {"max_per": "x=1", "allow": [*"abcd"]}, "ad"),
        ("Brook, Ltd\nLake, Ltd\nBrook, Ltd\nAsh", {"max_per": "x=1", "k": 3}, "abd"),
    ],
)
def test_a_cell_with_several_values(ladder, cells, rule, expected):
    table = pd.DataFrame({"item": list("abcd"), "x": cells.split("\n")})
    rows = ladder.recommend("u2", include_seen=True, items=table, **rule)
    assert "".join(rows["item"]) == expected


@pytest.fixture(scope="module")
def described():
    table = titles(more=1).assign(aisle=lambda t: t["item"].str[:3], size=lambda t: t.index % 5)
    return graphrec.train("ease", seasons(), item_features=table, half_life=0, trend=0), table


@given(st.integers(1, 12), st.integers(1, 4), st.integers(0, 3), st.integers(0, 4), st.booleans())
def test_rules_give_what_a_walk_down_the_whole_ranking_would(
    described, k, cap, most_seen, size, many
):
    run, table = described[0], described[1].set_index("item")
    unseen, expected, taken = set(run.recommend("u3", 999)["item"]), [], Counter()
    for item in run.recommend("u3", 999, include_seen=True)["item"]:
        aisle, seen = table["aisle"][item], item not in unseen
        if table["size"][item] >= size and taken[aisle] < cap and taken[True] + seen <= most_seen:
            expected.append((item, seen))
            taken.update([aisle, seen])
    rules = {"where": f"size>={size}", "max_per": {"aisle": cap}, "max_seen": most_seen}
    rows = run.recommend(["nobody", "u3"] if many else "u3", k, **rules).query("user == 'u3'")
    assert list(zip(rows["item"], rows["seen"], strict=True)) == expected[:k]


def test_similar_takes_the_rules_and_lists_all_items(described):
    run = described[0]
    every = run.similar(all_items=True, k=3, where="aisle=tea", max_per="size=1", block="tea-1")
    assert list(every) == ["source", "rank", "item", "score"]
    assert len(every) == 3 * len(described[1])
    assert every["item"].str.startswith("tea").all()
    assert not (every["item"].eq("tea-1") | every["item"].eq(every["source"])).any()
    one = run.similar("tea-4", 3, where="aisle=tea", max_per="size=1", block="tea-1")
    assert one["item"].tolist() == every.query("source == 'tea-4'")["item"].tolist()
    with pytest.raises(graphrec.UsageError, match="exactly one"):
        run.similar()


@pytest.mark.parametrize("model", ["ease", "als", "lightgcn", "ngcf", "hybrid", "auto"])
def test_the_reason_is_the_largest_contribution_that_is_not_blocked(trained, model):
    run = trained(model)
    rows = run.recommend(["u1", "u2"], k=3, reasons=True)
    assert set(rows["reason"]) == {"because"}
    for row in rows.itertuples():
        parts = run.explain(row.user, row.item).contributions
        assert row.reason_item == parts[0]["item"]
    again = run.recommend(row.user, k=3, reasons=True, block=row.reason_item)
    assert again["reason_item"].iloc[-1] == parts[1]["item"]


@pytest.mark.parametrize("model", ["ease", "als", "lightgcn", "mf", "ngcf", "auto"])
def test_a_basket_draws_a_users_list_towards_it(trained, model):
    def mean_rank_of_tents(**basket):
        rows = trained(model).recommend("u1", k=999, block=tents, **basket)
        return rows["rank"][rows["item"].str.startswith("tent")].mean()

    tents = [f"tent-{n}" for n in range(4)]
    assert mean_rank_of_tents(history=tents) < min(30, mean_rank_of_tents())


def test_each_kind_of_reason(described):
    run, table = described
    rows = run.recommend(["u0", "nobody"], 999, max_seen=2, reasons=True, titles=table)
    assert list(rows)[5:] == ["title", "reason", "reason_item", "reason_title", "seen"]
    mine, cold = rows.query("user == 'u0'"), rows.query("user == 'u0' and item == 'tea-25'").iloc[0]
    assert (mine["reason"] == "again").tolist() == mine["seen"].tolist()
    assert (cold["reason"], cold["reason_title"][:8]) == ("similar-text", "Best tea")
    assert set(rows.query("user == 'nobody'")["reason"]) == {"trending", ""}
    assert list(run.recommend([], reasons=True))[-1] == "reason_item"


def test_an_item_that_the_trend_lifts_is_said_to_be_trending():
    run = graphrec.train("ease", seasons(), half_life=0, trend=8)
    rows = run.recommend("u0", k=8, reasons=True)
    assert set(rows["reason"][~rows["item"].str.startswith("tea")]) == {"trending"}


def test_a_pair_with_an_unknown_id_gets_no_score(ladder, caplog):
    pairs = write("pairs.csv", "User;Item;note\nu1;b;x\nwho;a;y\nu2;what;z\nu1;a;\n")
    rows = ladder.predict(pairs)
    np.testing.assert_equal(rows["score"].to_numpy(), [6, np.nan, np.nan, 7])
    assert rows["note"].tolist() == ["x", "y", "z", ""]
    assert "'item': 0 blank, 1 unseen" in caplog.text
