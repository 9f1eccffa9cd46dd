"""What a shop reads: the last line of `train` and `bench`, and the warning about guests."""

import pandas as pd
import pytest

import graphrec
from commands import call
from graphrec.wording import amount, in_plain_words
from small_logs import seasons


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "of returning users went on to choose something on their list of 20, against"),
        ("--split random --k 5", "of users had a held-out item on their list of 5, against"),
        ("--next", "of the time, a user's next item was on their list of 20, against"),
        ("--split leave-one-out --sampled-negatives 30 --k 3", "in the top 3 among 30 drawn at"),
    ],
)
def test_train_ends_with_the_hit_rate_beside_the_best_simple_lists(flags, words):
    seasons().to_parquet("log.parquet")
    last = call(f"train itemknn --dataset log.parquet --out run {flags}").stdout.splitlines()[-1]
    report = graphrec.load("run").report
    name = f"hr@{report['protocol']['k'][0]}"
    rates = report["metrics"][name], max(each[name] for each in report["baselines"].values())
    shown = [float(word[:-1]) / 100 for word in last.split() if word.endswith("%")]
    assert (words in last, shown) == (True, pytest.approx(rates, abs=0.005))


@pytest.mark.usefixtures("in_process")
def test_bench_ends_with_its_best_row(shop, monkeypatch):
    monkeypatch.setattr("graphrec.bench.outputs.find_spec", lambda name: None)
    shop.to_parquet("log.parquet")
    last = call("bench --dataset log.parquet --model pop --model ease").stdout.splitlines()[-1]
    assert last.startswith("With ease, the best row: 100% of users")


def test_close_or_small_figures_keep_their_digits_and_labels_get_their_own_sentence():
    protocol = {"k": [20], "ranking": "full", "cut": "2024"}
    said = in_plain_words({"hr@20": 0.812}, {"again": {"hr@20": 0.808}}, protocol)
    assert (said[:5], said[-31:]) == ("81.2%", "80.8% for their own past items.")
    assert "higher 78% of the time" in in_plain_words({"auc": 0.78}, {}, protocol)
    assert [*map(amount, (0, -0.004567, 9.5, 123456.7))] == ["0", "-0.00457", "9.50", "123,457"]


@pytest.mark.parametrize("file", ["log.csv", "log.parquet"])
@pytest.mark.parametrize("have_orders", [True, False])
def test_rows_that_look_like_guests_are_pointed_to_the_basket_column(shop, file, have_orders):
    is_guest = shop.index % 3 == 0
    orders = pd.Series(shop.index // 9).map("A{}".format).where(have_orders | ~is_guest)
    log = shop.assign(user=shop["user"].where(~is_guest), **{"Invoice No": orders})
    log.to_csv("log.csv", index=False), log.to_parquet("log.parquet")
    assert ("--basket-col 'Invoice No'" in call(f"data inspect {file}").stderr) == have_orders
    assert ": 200 users" in call(f"data inspect {file} --basket-col 'Invoice No'").stdout
