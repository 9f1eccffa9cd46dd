"""A return cancels the purchase that it reverses."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from small_logs import load, pairs_of, read, rows_of


def orders(*rows):
    table = pd.DataFrame(rows, columns=["user", "item", "quantity"])
    return table.assign(time=pd.date_range("2024-01-01", periods=len(table)))


@given(st.lists(st.tuples(st.sampled_from("uv"), st.sampled_from("ab"), st.integers(-3, 3))))
def test_it_takes_back_the_latest_units(rows):
    rows = [("w", "c", 1), *rows, ("w", "d", 1)]
    units = {}  # each pair's units that still stand, as the numbers of their rows
    for number, (user, item, quantity) in enumerate(rows):
        own = units.setdefault((user, item), [])
        own[:] = own + [number] * quantity if quantity >= 0 else own[:quantity]
    left = pd.Series([n for own in units.values() for n in own]).value_counts().sort_index()

    log = read(orders(*rows), weight_col="quantity", user_col="user", item_col="item")
    assert rows_of(log.rows) == [rows[number][:2] for number in left.index]
    assert log.rows.weight.tolist() == pytest.approx(left.tolist())
    assert len(log.rows) + sum(log.reading["dropped"].values()) == len(rows)


RETURNED = orders(("u", "a", 2), ("v", "a", 1), ("v", "b", 1), ("u", "a", -2), ("u", "b", 1))


def test_the_order_of_the_file_does_not_matter():
    assert pairs_of(read(RETURNED[::-1]).rows) == {("v", "a"), ("v", "b"), ("u", "b")}


def test_purchases_can_be_kept():
    assert ("u", "a") in pairs_of(read(RETURNED, keep_returned=True).rows)


def test_a_return_after_the_cut_was_not_known_at_the_cut():
    data = load(RETURNED, cut="2024-01-03")
    assert ("u", "a") in pairs_of(data.train)
    assert ("u", "a") not in pairs_of(data.whole)
