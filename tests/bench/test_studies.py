"""Grids, baselines, named rows, groups of users and items, and the tables for a paper."""

import json
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

import graphrec
from commands import call, call_json
from graphrec.data.named.synthetic import synthetic_shop
from helpers import write

pytestmark = pytest.mark.usefixtures("in_process")


def labels(**given):
    return graphrec.benchmark(run=False, **given).results["label"].tolist()


def test_a_grid_multiplies_the_rows_that_have_its_settings():
    found = labels(models=["pop", "ease", "mf", "gmf dim=4"], grid=["l2=1,2", "dim=8,16"])
    assert found == [
        *("pop", "ease l2=1", "ease l2=2"),
        *(f"mf l2={l2} dim={dim}" for l2 in (1, 2) for dim in (8, 16)),
        *("gmf dim=4 l2=1", "gmf dim=4 l2=2"),
    ]
    towers = ["mlp hidden=8,4", "mlp hidden=4"]
    assert labels(models="mlp", grid="hidden=8,4;4") == towers
    assert labels(models="mlp", grid={"hidden": [(8, 4), 4]}) == towers
    found = labels(models="mf", grid={"loss": ["bpr", "softmax"], "temperature": [0.1, 0.2]})
    assert found == ["mf loss=bpr", *(f"mf loss=softmax temperature={t}" for t in (0.1, 0.2))]


def test_a_validated_grid_never_opens_the_test_and_keeps_its_own_tables(log, caplog):
    line = f"bench --dataset {log} --test absent.csv --model ease --grid l2=1,500 --validate"
    report = call_json(line)
    for row, l2 in zip(report["results"], (1, 500), strict=True):
        run = graphrec.train("ease", log, test="absent.csv", l2=l2, validate=True)
        assert row["metrics"]["ndcg@20"] == run.metrics["ndcg@20"]
    assert report["out"].endswith("shop.validation")
    assert "measured on the test part" not in caplog.text
    labels(models="ease", grid="l2=1,2")
    assert "measured on the test part" in caplog.text


def test_a_setting_for_the_table_skips_the_models_that_lack_it(log):
    line = f"bench --dataset {log} --model pop --model mf --model 'gmf epochs=1' --set epochs=2"
    result = call(f"{line} --json")
    assert "epochs does not apply to pop, gmf epochs=1" in result.stderr
    rows = json.loads(result.stdout)["results"]
    assert [row["settings"].get("epochs") for row in rows] == [None, 2, 1]


def test_a_value_that_a_later_one_overrides_stops_no_table(caplog):
    assert labels(models="mf epochs=1", epochs=2) == ["mf epochs=1"]
    assert labels(models="mf epochs=1 epochs=3") == ["mf epochs=3"]
    assert "gives a setting twice" in caplog.text


@pytest.mark.usefixtures("trials_in_memory")
def test_a_row_takes_a_name_a_preset_and_a_tuned_file(log):
    tuned = graphrec.tune("ease", log, trials=3, out="best one.toml")["settings"]
    models = ["ease 'name=Ours, tuned' 'config=best one.toml'", "lightgcn preset=paper epochs=1"]
    ours, paper = graphrec.benchmark(dataset=log, models=models).report["results"]
    assert (ours["label"], ours["settings"]["l2"]) == ("Ours, tuned", tuned["l2"])
    assert (paper["label"], paper["settings"]["lr"]) == (models[1], 1e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--set epoch=2", "Did you mean 'epochs'"),
        ("--set temperature=0.2", "no effect on any row"),
        ("--set out=x", "no setting of a model"),
        ("--grid hops", "such as hops=1,2,3"),
        ("--grid hops=1,1", "values that differ"),
        ("--grid hops=1,x", "whole number"),
        ("--grid hops=1,2 --set hops=3", "both fixed and in the grid"),
        ("--grid min_count=1,2", "the same data"),
        ("--grid seed=1,2", "takes seeds"),
        ("--baseline fm", "Unknown row for baseline"),
        ("--model 'ease name=mf'", "'mf' twice"),
        ("--model 'ease config=absent.toml'", "Cannot read absent.toml"),
        ("--model 'ease preset=paper'", "no paper preset"),
    ],
)
def test_a_faulty_study_is_refused_before_anything_runs(line, message, in_process):
    result = call(f"bench --model pop --model mf {line}")
    assert (result.exit_code, in_process) == (2, [])
    assert message in " ".join(result.stderr.split())


@pytest.fixture
def study():
    synthetic_shop(300, 120, 4000).frame().drop_duplicates().to_csv("skewed.csv", index=False)
    models = ["pop", "itemknn neighbors=1 name=near", "ease"]
    return lambda **given: graphrec.benchmark(
        dataset="skewed.csv", k=10, **{"models": models} | given
    )


def test_gains_and_tests_against_a_baseline(study):
    results = study(baseline="near").results.set_index("label")
    users = pd.read_csv("bench/skewed/per-user.csv").pivot(
        index="user", columns="label", values="ndcg@10"
    )
    gains = 100 * (users.mean() / users["near"].mean() - 1)
    assert results["ndcg@10 gain"].to_dict() == pytest.approx(gains.to_dict())
    (low, first), (high, second) = sorted(
        (stats.ttest_rel(users[name], users["near"]).pvalue, name) for name in ("pop", "ease")
    )
    found = results["ndcg@10 p against baseline"]
    assert [found[first], found[second]] == pytest.approx(
        [2 * low, max(2 * low, high)], rel=1e-6, abs=0
    )
    assert pd.isna(found["near"])


def test_the_latex_marks_the_best_the_second_and_the_significant(study, log):
    results = study(baseline="pop").results.set_index("label")
    table = Path("bench/skewed/results.tex").read_text().split("\n\n")[0]
    assert r"Model & Recall@10 & Gain & NDCG@10 & Gain \\" in table
    order = results["recall@10"].sort_values(ascending=False)
    for (label, value), mark in zip(
        order.items(), (r"\textbf{%s}", r"\underline{%s}", "%s"), strict=True
    ):
        p = results["recall@10 p against baseline"][label]
        stars = "$^{**}$" if p < 0.01 else "$^{*}$" if p < 0.05 else ""
        stars = stars.replace("*", r"\dagger") if value < order["pop"] else stars
        assert f"\n{label} & {mark % f'{value:.4f}'[1:]}{stars} & " in table
    graphrec.benchmark(dataset=log, models=["pop", "ease"])
    table = Path("bench/shop/results.tex").read_text().split("\n\n")[0]
    assert [line.split()[0] for line in table.splitlines() if "$^{*" in line] == ["ease"]


def test_figures_by_activity_and_popularity_are_those_of_the_lists(study):
    row = study().report["results"][2]
    run = graphrec.train("ease", "skewed.csv", refit=False, k=10, l2=row["settings"]["l2"])
    (train, _, test), users = run.split(), run.per_user()
    lists = run.recommend(users["user"], k=10)

    def within(sizes, group):
        ends = [int(end) for end in group["value"].split("–")]
        return sizes.between(ends[0], ends[-1])

    assert len(row["activity"]) == len(row["popularity"]) == 4
    for group in row["activity"]:
        theirs = users[within(users["training_items"], group)]
        assert group["metrics"]["ndcg@10"] == pytest.approx(theirs["ndcg@10"].mean())
        assert theirs["training_items"].sum() / len(train) == pytest.approx(0.25, abs=0.06)
    degrees = train["item"].value_counts()
    for group in row["popularity"]:
        held, listed = (x[within(x["item"].map(degrees).fillna(0), group)] for x in (test, lists))
        expected = {
            "found@10": len(held.merge(listed)) / len(held),
            "listed@10": len(listed) / len(lists),
        }
        assert group["metrics"] == pytest.approx(expected)
    assert "by popularity" in Path("bench/skewed/results.md").read_text()


def test_tune_searches_ones_own_space_and_train_repeats_its_figure(log):
    space = 'loss = ["bpr", "softmax"]\nepochs = [2, 9]\ntemperature = { low = 0.1, high = 0.5 }'
    line = f"tune mf --dataset {log} --set dim=4 --set lr=0.001 --trials 4 --out best.toml --space"
    found = call_json(f"{line} {write('space.toml', space)}")
    assert (
        {"loss", "epochs"}
        <= found["settings"].keys()
        <= {"loss", "epochs", "temperature", "dim", "lr"}
    )
    again = graphrec.train("mf", log, config="best.toml", validate=True)
    assert again.metrics["recall@20"] == pytest.approx(found["value"])
    assert "another space" in call(f"{line} {write('other.toml', 'epochs = [1, 2]')}").stderr


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"hop": [1]}, "Did you mean 'hops'"),
        ({"l2": 3}, "a list of values"),
        ({"l2": {"low": 5, "high": 1}}, "low below high"),
        ({"l2": graphrec.Range(0, 1, log=True)}, "above 0"),
        ({"loss": {"low": "bpr", "high": "log"}}, "no number"),
        ({"dim": [2]}, "both fixed"),
    ],
)
def test_a_faulty_space_is_refused(space, message):
    with pytest.raises(graphrec.UsageError, match=message):
        graphrec.tune("mf", space=space, dim=4)
