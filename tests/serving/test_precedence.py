"""Pages, boosts, pins, reserved places and blocked pairs, and which of the rules prevails."""

from collections import Counter
from fractions import Fraction

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrec
from commands import call, call_json
from graphrec.serving.builder import ListBuilder
from graphrec.serving.item_table import ItemTable
from graphrec.serving.request import ListRequest
from graphrec.serving.users import RecentEvent
from helpers import frame, write

ITEMS = list("abcdefghijkl")
SEEN = set("ab")  # by u2
TABLE = pd.DataFrame({"item": ITEMS, "brand": list("xxyxzyyzxwzw"), "margin": [*"193847261597"]})
BRAND = dict(zip(ITEMS, TABLE["brand"], strict=True))
MEETS = {f"brand={b}": {i for i in ITEMS if BRAND[i] == b} for b in "wxyz"}
MEETS |= {f"margin>{m}": set(TABLE["item"][TABLE["margin"] > str(m)]) for m in (2, 5, 8)}


@pytest.fixture(scope="module")
def ladder():
    """Everyone's order is a to l."""
    log = frame(" ".join(f"u{n}:{','.join(ITEMS[:n])}" for n in range(1, 13)))
    return graphrec.train("pop", log)


def listed(run, k=5, **rules):
    return "".join(run.recommend(anonymous=True, k=k, items=TABLE, **rules)["item"])


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"offset": 3}, "defgh"),
        ({"offset": 10}, "kl"),
        ({"offset": 10**30}, ""),
        ({"boost": {"brand=z": 2}}, "abecd"),  # e's rank of 5 becomes 2.5, and h's ties with d's
        ({"boost": ["brand=z:2", "margin>5:2"]}, "abdhe"),
        ({"boost": "brand=x:0.1"}, "cefgh"),
        ({"pin": {"k": 2, "a": 4}}, "bkcad"),
        ({"pin": "a:7"}, "bcdef"),
        ({"pin": "a:7", "offset": 5}, "gahij"),
        ({"pin": "a:7", "where": "brand=x"}, "bdia"),
        ({"pin": "k:1", "block": "k"}, "abcde"),
        ({"pin": {"i": 1, "d": 2}, "max_per": "brand=1"}, "icej"),
        ({"at_least": "brand=x:2"}, "abcde"),
        ({"at_least": "brand=w:1"}, "abcdj"),
        ({"at_least": "brand=w:1", "offset": 5}, "efghl"),
        ({"at_least": "brand=w:1", "pin": "l:1"}, "labcd"),
        ({"at_least": {"brand=w": 3}}, "abcjl"),
    ],
)
def test_a_rule(ladder, rules, expected):
    assert listed(ladder, **rules) == expected


conditions = st.sampled_from(sorted(MEETS))
some_items = st.sets(st.sampled_from(ITEMS), max_size=3)


@st.composite
def requests(draw):
    k = draw(st.integers(2, 5))
    pinned = draw(st.lists(st.sampled_from(ITEMS), max_size=3, unique=True))
    ranks = draw(st.permutations(range(1, 9)))
    rules = {
        "where": draw(st.lists(st.just("margin>2"), max_size=1)),
        "block": sorted(draw(some_items)),
        "max_seen": draw(st.integers(0, 2)),
        "max_per": {"brand": draw(st.integers(1, 4))},
        "boost": draw(st.dictionaries(conditions, st.sampled_from([0.25, 0.5, 2, 8]), max_size=2)),
        "pin": dict(zip(pinned, ranks, strict=False)),
        "at_least": draw(st.dictionaries(conditions, st.integers(1, k // 2), max_size=2)),
    }
    return k, rules, draw(some_items)


@settings(max_examples=400)
@given(requests())
def test_the_order_of_precedence(ladder, asked):
    """Bars, then caps, pins, reserved places and boosts. Pages are full, and share no item."""
    k, rules, rejected = asked
    table = ItemTable.of(TABLE.set_index("item"), ladder._recommender.catalogue)
    recommender = ladder._recommender.with_table(table)
    user = recommender.profile("u2", [RecentEvent(ITEMS.index(i), rejects=True) for i in rejected])

    def page(number, **changes):
        request = ListRequest.checked(rules | {"k": k, "offset": number * k} | changes, "recommend")
        columns = ListBuilder(recommender, request).recommend(user)
        assert columns["rank"].tolist() == [number * k + n + 1 for n in range(len(columns["item"]))]
        return columns["item"].tolist()

    def fits(items):
        brands = Counter(map(BRAND.get, items)).values()
        is_mixed = max(brands, default=0) <= rules["max_per"]["brand"]
        return is_mixed and len(SEEN.intersection(items)) <= rules["max_seen"]

    pages = [page(number) for number in range(len(ITEMS) // k + 1)]
    whole = [item for items in pages for item in items]
    barred = {*rules["block"], *rejected, *(() if rules["max_seen"] else SEEN)}
    offered = [i for i in ITEMS if i not in barred and all(i in MEETS[c] for c in rules["where"])]
    assert len(set(whole)) == len(whole)
    assert set(whole) <= set(offered)
    assert fits(whole)
    assert not [item for item in offered if item not in whole and fits([*whole, item])]
    assert pages == [whole[number * k : number * k + k] for number in range(len(pages))]

    pins = []
    for item in sorted(rules["pin"], key=rules["pin"].get):
        pins += [item] if item in offered and fits([*pins, item]) else []
    for place, item in enumerate(pins):  # where the list runs out, they close up
        assert whole.index(item) + 1 == min(rules["pin"][item], len(whole) - len(pins) + place + 1)

    def boosted_rank(item):
        rank = Fraction(offered.index(item) + 1)
        for condition, factor in rules["boost"].items():
            rank /= Fraction(factor if item in MEETS[condition] else 1)
        return rank

    ranking = sorted((item for item in offered if item not in pins), key=boosted_rank)
    taken = list(pins)
    for number, items in enumerate(pages, 1):
        free = [item for item in items if item not in pins]
        assert free == sorted(free, key=ranking.index)
        plain = []
        for item in ranking:
            is_open = len(plain) < len(free) and item not in taken
            plain += [item] if is_open and fits([*taken, *plain, item]) else []
        pinned = {item for item in items if item in pins and rules["pin"][item] <= number * k}
        quotas = [(MEETS[condition], count) for condition, count in rules["at_least"].items()]
        if all(len(matching & {*pinned, *plain}) >= count for matching, count in quotas):
            assert free == plain
        for earlier, (matching, count) in enumerate(quotas):
            if len(matching & set(items)) < count:
                reserved = [i for i in free if any(i in m for m, _ in quotas[: earlier + 1])]
                others = [i for i in ranking if i in matching and i not in taken + free]
                is_full = len(reserved) == len(free)
                assert is_full or not any(fits([*taken, *reserved, i]) for i in others)
        taken += free


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"offset": -1}, "`offset`"),
        ({"offset": True}, "whole number"),
        ({"boost": "brand=x"}, "a factor above 0"),
        ({"boost": "brand=x:-2"}, "a factor above 0"),
        ({"boost": {"brand=x": float("nan")}}, "a factor above 0"),
        ({"boost": "brand=x:0"}, "from 0.000001"),
        ({"boost": "brand=x:1e999"}, "from 0.000001"),
        ({"boost": "colour=red:2"}, "Unknown column"),
        ({"pin": "a:0"}, "a rank of 1"),
        ({"pin": {"a": 1.5}}, "a rank of 1"),
        ({"pin": ["a:1", "b:1"]}, "two items at one rank"),
        ({"pin": ["a:1", "a:2"]}, "one item two ranks"),
        ({"at_least": {"brand=x": 3, "brand=y": 3}}, "keeps 6 places"),
        ({"at_least": "brand:2"}, "condition of `at_least`"),
        ({"at_least": "brand=x:1", "offset": 501}, "at most 100 times"),
        ({"history": "a"}, "is not `anonymous`"),
        ({"users": "u1"}, "no user"),
    ],
)
def test_a_faulty_rule_is_refused(ladder, rules, cause):
    with pytest.raises(graphrec.UsageError, match=cause):
        listed(ladder, **rules)


def test_a_pin_that_cannot_show_is_warned_about(ladder, caplog):
    assert listed(ladder, pin={"no:such": 1, "b": 2, "c": 9}, block="b") == "adefg"
    assert all(each in caplog.text for each in ("'no:such'", "off the list: 'b'", "page: 'c'"))


def test_many_users_and_similar_items_get_the_same_rules(trained):
    run, rules = trained("ease"), {"k": 3, "offset": 3, "pin": {"bike-1": 5}}
    together = run.recommend(**rules).query("user == 'u1'").reset_index(drop=True)
    pd.testing.assert_frame_equal(together, run.recommend("u1", **rules))
    plain = run.similar("tea-1", 5)["item"].tolist()
    assert run.similar("tea-1", **rules)["item"].tolist() == [plain[3], "bike-1", plain[4]]


@pytest.mark.parametrize(
    "text",
    [
        "user,rank,item,score\nu1,1,b,-3\nu1,2,c,0\nnew,1,a,0\nu2,1,gone,1\n",
        "Sent last week\n\nSKU;Customer ID;Qty\nb;u1;-1\n\nc;u1;0\na;new;1\n;u3;1\n",
        "u1\tb\nu1\tc\nnew\ta\n",
        "b,u1\nc,u1\na,new\n",
    ],
)
def test_blocked_pairs_bar_each_users_own_items(ladder, text):
    rows = ladder.recommend(["u1", "u2", "new"], 1, block_pairs=write("sent.csv", text))
    assert rows["item"].tolist() == ["d", "c", "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,item,item2\nu1,b,c\nu2,c,d\n", "items in column 3 too"),
        ("user,item\nu1,b\n,c\nu2,c\n", "an item and no user in 1 row"),
        ("u1,b,c\nu2,c,d\n", "a row for each pair"),
    ],
)
def test_a_table_that_would_block_only_some_of_its_pairs_is_refused(ladder, text, cause):
    with pytest.raises(graphrec.GraphrecError, match=cause):
        ladder.recommend("u1", block_pairs=write("sent.csv", text))


def test_blocked_pairs_take_the_logs_columns_and_either_spelling_of_a_number(caplog):
    log = pd.DataFrame({"who": [1, 2, 2, 3, 3, 3], "what": [7, 7, 8, 7, 8, 9]})
    run = graphrec.train("pop", log, user_col="who", item_col="what")
    sent = pd.DataFrame({"what": ["8.0", "7"], "who": ["1.0", "4.0"]})
    assert run.recommend([1, 4], 1, block_pairs=sent)["item"].tolist() == ["9", "8"]
    run.recommend(1, block_pairs=frame("ann:tea"))
    assert "none of this run's users" in caplog.text
    with pytest.raises(graphrec.GraphrecError, match="needs one column of items"):
        run.recommend(1, block_pairs=sent.rename(columns={"what": "thing"}))


def test_a_second_email_repeats_nothing_of_the_first(trained):
    trained("ease").save("run")
    call_json("recommend run --all-users --k 4 --out first.csv")
    second = pd.DataFrame(call_json("recommend run --all-users --k 4 --block-pairs first.csv"))
    later = pd.DataFrame(call_json("recommend run --all-users --k 4 --offset 4"))
    assert second[["user", "item"]].equals(later[["user", "item"]])
    assert call("recommend run --all-users --block-pairs first.csv --out first.csv").exit_code


def test_an_anonymous_visitor_gets_an_unknown_users_list_without_a_warning(trained, caplog):
    run = trained("ease")
    caplog.clear()
    rows = run.recommend(anonymous=True)
    assert (set(rows["user"]), caplog.text) == ({"(anonymous)"}, "")
    assert rows.drop(columns="user").equals(run.recommend("nobody").drop(columns="user"))
