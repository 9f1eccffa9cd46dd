import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import graphrec
from commands import call
from graphrec.core.query import HistoryIndex
from graphrec.models.auto import backtest, scorer
from graphrec.models.auto.candidates import CandidateGenerator, text_matches
from graphrec.models.auto.history import UserHistoryFeatures
from graphrec.models.auto.model import Auto
from graphrec.models.auto.ranker import Ranker
from graphrec.models.auto.retrievers import Entries
from graphrec.models.auto.signals import Signals
from helpers import CPU, build, fit_context, frame, read
from small_logs import bought_later, seasons, steps, titles, viewed_and_bought, with_views

LOG, QUICK = seasons(), {"steps": 100, "cases": 300}


@pytest.fixture(scope="module")
def run():
    return graphrec.train("auto", LOG, item_features=titles(1), horizon="15d", **QUICK)


def test_it_beats_the_trend_and_the_graph_where_both_matter(run):
    graph = graphrec.train("ease", LOG, horizon="15d", half_life=0, trend=0).metrics["ndcg@20"]
    assert run.metrics["ndcg@20"] > 1.2 * graph
    assert run.metrics["ndcg@20"] > 1.2 * run.report["baselines"]["trending"]["ndcg@20"]
    chosen = run.report["training"]["chosen"]
    assert chosen["ranking"] == "blend"
    assert chosen["blend_ndcg"] > chosen["best_signal_ndcg"]


def test_a_blend_that_loses_on_validation_gives_way_to_its_best_signal(monkeypatch):
    monkeypatch.setattr(Ranker, "fit", lambda self, *_: self.linear.fill_(-1))
    LOG.to_csv("log.csv", index=False)
    result = call("train auto --dataset log.csv --horizon 15d --set cases=50 --out run")
    report = graphrec.load("run").report
    chosen = report["training"]["chosen"]
    assert chosen["ranking"] == chosen["best_signal"]
    assert f"Chose only '{chosen['best_signal']}'" in result.stdout
    assert report["metrics"]["ndcg@20"] > report["baselines"]["popularity"]["ndcg@20"]


def test_it_works_without_times(trained):
    report = trained("auto").report
    assert report["metrics"]["recall@20"] > 0.9 > report["baselines"]["popularity"]["recall@20"]


def test_it_works_on_a_log_that_is_too_small_to_learn_from():
    run = graphrec.train("auto", frame("u:a,b v:a,b,c w:d"))
    assert run.recommend("u", k=1)["item"].tolist() == ["c"]


def test_the_latest_items_of_a_history_count_most(run):
    early, late = (
        run.recommend(history=history, k=200).set_index("item")["score"]
        for history in (["yarn-22", "tea-22"], ["tea-22", "yarn-22"])
    )
    assert late["yarn-23"] - late["tea-23"] > early["yarn-23"] - early["tea-23"]


def test_an_explanation_adds_up_by_signal_and_by_item(run):
    for item in (run.recommend("u1", k=1)["item"][0], "tea-0", "yarn-25"):
        why = run.explain("u1", item)
        assert sum(why.signals.values()) == pytest.approx(why.score, abs=1e-3)
        parts = sum(each["value"] for each in why.contributions)
        assert parts + why.remainder == pytest.approx(why.score, abs=1e-4)
    why = run.explain("u1", run.recommend("u1", k=1)["item"][0])
    assert {"ease", "trending"} <= why.signals.keys()
    assert why.contributions[0]["item"].startswith("yarn")


def fitted_signals(rows, in_order=False, **settings):
    signals = Signals(rows, graphrec.models.Auto.Settings(**settings), in_order)
    signals.fit()
    return signals


def in_full(retriever, items):
    """What each item alone gives each other: (sources, targets)."""
    found = retriever(Entries.of_single(torch.arange(items)))
    return (found.dense(items) if isinstance(found, Entries) else found)[0]


@pytest.mark.parametrize("neighbors", [0, 128])
def test_its_retrievers_are_the_dense_formulas(neighbors):
    rows = read(LOG).rows
    signals = fitted_signals(rows, neighbors=neighbors)
    query = HistoryIndex(rows, CPU).query(torch.arange(9))
    generator = CandidateGenerator(signals, query, repeats=False)
    columns = generator.pool.columns_of(torch.arange(len(rows.items)).expand(9, -1))
    retrieved = {name: scores.gather(1, columns) for name, scores in generator.retrieved.items()}
    ratings = np.zeros((len(rows.users), len(rows.items)))
    ratings[rows.user, rows.item] = 1
    scaled = ratings / np.sqrt(np.outer(ratings.sum(1), ratings.sum(0)))
    walked = ratings[:9] @ scaled.T @ scaled
    np.testing.assert_allclose(retrieved["walk, whole"], walked, atol=1e-5)

    gram = ratings.T @ ratings
    penalty = 5 * gram.diagonal().mean() + 1e-3 * gram.max()
    inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))
    regressed = ratings[:9] @ (np.eye(len(gram)) - inverse / inverse.diagonal())
    np.testing.assert_allclose(retrieved["ease, whole"], regressed, atol=1e-5)


def test_every_item_keeps_its_strongest_neighbors_whatever_ease_covers(monkeypatch):
    monkeypatch.setattr("graphrec.models.auto.relations._PRODUCTS_AT_ONCE", 500)
    rows = read(LOG).rows
    exact, kept = (
        in_full(fitted_signals(rows, neighbors=n, table_items=10).retriever("walk"), 100)
        for n in (0, 5)
    )
    assert (kept.count_nonzero(1) == 5).all()
    torch.testing.assert_close(kept.topk(5).values, exact.topk(5).values)
    torch.testing.assert_close(kept[kept > 0], exact[kept > 0])


def test_the_relations_of_order_are_the_dense_formulas():
    rows = read(LOG).rows
    signals, counts = fitted_signals(rows, in_order=True), np.zeros((9, 100, 100))
    for user in range(len(rows.users)):
        items = rows.item[rows.user == user].tolist()
        for gap in range(1, 9):
            for one, other in zip(items, items[gap:], strict=False):
                counts[gap, one, other] += (one != other) / gap

    def scaled(matrix, by_source, by_target):
        sources, targets = (sums + sums.mean() / 4 for sums in (matrix.sum(1), matrix.sum(0)))
        return matrix / np.outer(sources**by_source, targets**by_target)

    ahead = counts.sum(0)
    near = scaled(ahead + ahead.T, 0.5, 0.5)
    expected = {
        "next": scaled(counts[1], 0.5, 0.2),
        "ahead": scaled(ahead, 0.5, 0.3),
        "behind": scaled(ahead.T, 0.5, 0.3),
        "two steps": near @ near,
    }
    for name, matrix in expected.items():
        np.testing.assert_allclose(in_full(signals.retriever(name), 100), matrix, atol=1e-5)


@pytest.mark.parametrize("neighbors", [0, 8])
@pytest.mark.parametrize("name", ["walk", "recent walk", "ease", "follows"])
def test_a_retrievers_short_cuts_give_what_the_whole_product_does(name, neighbors, monkeypatch):
    rows, items = read(LOG).rows, torch.arange(100)
    retriever = fitted_signals(rows, table_items=30, neighbors=neighbors).retriever(name)
    whole = in_full(retriever, 100)
    torch.testing.assert_close(retriever.between(items, items), whole.T)
    monkeypatch.setattr("graphrec.models.auto.retrievers._PUSH_COST", 0)
    row, item, weight = map(torch.tensor, ([0, 0], [3, 40], [[1.0, 2.0]]))
    alone = retriever(Entries(row, item, weight, 1))
    alone = alone.dense(100) if isinstance(alone, Entries) else alone
    torch.testing.assert_close(alone[0, 0], whole[3] + 2 * whole[40])


def assert_explained(run, user):
    best = run.recommend(user, k=1).iloc[0]
    why = run.explain(user, best["item"])
    assert why.score == pytest.approx(best["score"], abs=1e-4)
    assert sum(why.signals.values()) == pytest.approx(why.score, abs=1e-3)
    return why.signals


@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "time"]])
def test_asked_for_the_next_event_it_follows_the_order_and_any_live_counts(columns):
    log = steps(1500)[columns]
    graphrec.train("auto", log, next=True, k=5, out="run", **QUICK)
    run = graphrec.load("run")
    simple = max(figures["ndcg@5"] for figures in run.report["baselines"].values())
    assert run.metrics["ndcg@5"] > 0.9 * simple
    assert run.metrics["ndcg@5"] > 3 * run.report["baselines"]["popularity"]["ndcg@5"]
    for history, following in ((["i60", "i50"], "i51"), (["i50", "i60"], "i61")):
        assert run.recommend(history=history, k=1)["item"][0] == following
    signals = assert_explained(run, "u200")
    assert "next" in signals
    assert ("live trending" in signals) == ("time" in columns)


def test_a_session_that_ended_long_ago_still_gets_what_follows_its_last_click():
    random, rows = np.random.default_rng(0), []
    for session in range(500):
        page = random.integers(60)
        for click in range(random.integers(2, 7)):
            rows.append((f"s{session}", page, 1_700_000_000 + 600 * session + 60 * click))
            page = (page + 1) % 60 if random.random() < 0.7 else random.integers(60)
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    graphrec.train("auto", log, next=True, cases=20, steps=100, out="run")
    following = (log.groupby("user")["item"].last() + 1) % 60
    lists = graphrec.load("run").recommend([*following.index], k=1, include_seen=True)
    assert (lists["item"].astype(int).to_numpy() == following.to_numpy()).mean() > 0.95


def test_its_present_is_the_last_event_of_any_kind_before_a_target_is_posted():
    log = with_views(steps())
    log.loc[log.index[-30:], "event"] = "view"
    run = graphrec.train("auto", log, next=True, target="buy", cases=5, steps=5)
    signals = run._recommender.scoring.bare.signals
    stream, positions = signals.live.moment(run._recommender.scoring.past.query(torch.tensor([0])))
    assert stream.now(positions).tolist() == [log["time"].max().value]


def test_asked_for_a_target_it_learns_from_the_other_kinds():
    train, test = bought_later(viewed_and_bought())
    run = graphrec.train("auto", train, test=test, target="buy", k=3, cases=300)
    alone = graphrec.train("auto", train[train["event"] == "Buy"], test=test, k=3, **QUICK)
    assert run.metrics["ndcg@3"] > 1.3 * alone.metrics["ndcg@3"]
    assert {"view to target", "own kinds", "conversion"} <= assert_explained(run, "u1").keys()


def test_no_tensor_is_as_large_as_users_by_items(monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            found = function(*args, **(kwargs or {}))
            if isinstance(found, torch.Tensor) and found.layout == torch.strided:
                self.size = max(self.size, found.numel())
            return found

    monkeypatch.setattr(scorer, "_SCORES_IN_A_BLOCK", 100_000)
    rows = graphrec.Events.from_ids(*np.random.default_rng(0).integers(3000, size=(2, 12_000)))
    with Largest() as largest:
        build("auto", rows, steps=1, cases=1, candidates=20, table_items=100).fit(
            rows, fit_context()
        )
    assert 0 < largest.size < 3000 * 3000 / 8


def test_many_users_together_get_the_scores_of_each_alone(monkeypatch):
    """Text is matched for groups of users, and a group is ranked in blocks."""
    run = graphrec.train("auto", seasons(), item_features=titles(2), cases=50, steps=9, refit=False)
    monkeypatch.setattr("graphrec.models.auto.scorer._WALKED_AT_ONCE", 3000)
    monkeypatch.setattr("graphrec.models.auto.scorer._SCORES_IN_A_BLOCK", 400)
    users = torch.arange(30)
    alone = [run._scorer.scores(run._past.query(user)) for user in users.split(1)]
    together = run._scorer.scores(run._past.query(users))
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-3, rtol=1e-3)


def test_its_shortlist_has_the_best_of_its_scores(run):
    query = run._past.query(torch.arange(30))
    few = scorer.AutoScorer(run._scorer.signals, run._scorer.ranker, 20, False, 0)
    scores, (items, logits) = few.scores(query), few.shortlist(query)
    is_listed = torch.zeros(30, scores.size(1) + 1, dtype=torch.bool)
    is_listed = is_listed.scatter_(1, items % is_listed.size(1), True)[:, :-1]
    torch.testing.assert_close(scores.gather(1, items.clamp_min(0))[items >= 0], logits[items >= 0])
    assert (is_listed.sum(1) == (items >= 0).sum(1)).all()
    lowest = scores.masked_fill(~is_listed, torch.inf).amin(1)
    assert (scores.masked_fill(is_listed, -torch.inf).amax(1) < lowest).all()


def test_two_threads_learn_what_one_does(monkeypatch, two_threads):
    monkeypatch.setattr(scorer, "_MATCHED_AT_ONCE", 16)
    monkeypatch.setattr("graphrec.models.auto.relations._PRODUCTS_AT_ONCE", 5000)
    given = {"item_features": titles(2), "cases": 50, "steps": 20, "refit": False}
    two = graphrec.train("auto", LOG, **given).recommend(k=5)
    torch.set_num_threads(1)
    pd.testing.assert_frame_equal(
        two, graphrec.train("auto", LOG, **given).recommend(k=5), atol=1e-3
    )


def test_what_follows_is_the_dense_formula_in_any_blocks(monkeypatch):
    monkeypatch.setattr("graphrec.models.auto.relations._PRODUCTS_AT_ONCE", 3000)
    rows, ahead = read(LOG).rows, np.zeros((100, 100))
    for user in range(len(rows.users)):
        items = rows.item[rows.user == user].tolist()
        for gap in range(1, 11):
            for one, other in zip(items, items[gap:], strict=False):
                ahead[one, other] += (one != other) / gap**0.5
    counts = ahead + ahead.T / 2
    sources, targets = (sums + sums.mean() / 4 for sums in (counts.sum(1), counts.sum(0)))
    expected = torch.tensor(counts / np.outer(sources**0.75, targets**0.25)).float()
    kept = in_full(fitted_signals(rows, neighbors=6).retriever("follows"), 100)
    torch.testing.assert_close(kept.topk(6).values, expected.topk(6).values)
    torch.testing.assert_close(kept[kept > 0], expected[kept > 0])


def test_its_progress_counts_the_signals_the_cuts_and_the_ranker():
    told = []
    graphrec.train("auto", LOG, cases=50, steps=1, refit=False, progress=told.append)
    stages = [(each.done / each.total, each.note) for each in told if each.stage == "Training"]
    assert stages == list(
        zip(
            [0, 0.2, 0.4, 0.6, 0.8, 1],
            ["signals", "cut 1", "cut 2", "cut 3", "ranker", ""],
            strict=True,
        )
    )


def test_a_servers_tables_of_text_give_the_scores_of_the_regression():
    run = graphrec.train("auto", LOG, item_features=titles(2), cases=50, steps=9, refit=False)
    query, signals = run._past.query(torch.arange(30)), run._scorer.signals
    solved = text_matches(signals, UserHistoryFeatures(query, signals))
    run._scorer.warm_up()
    assert signals.retriever("text").tables
    looked_up = text_matches(signals, UserHistoryFeatures(query, signals))
    torch.testing.assert_close(looked_up, solved, rtol=0, atol=1e-4 * solved.abs().max().item())


@pytest.mark.parametrize(
    ("options", "reuses"),
    [
        ({"split": "time"}, True),
        ({"horizon": "15d"}, True),
        ({"cut": "2024-07-16"}, True),
        ({"split": "random", "validation_split": "time"}, False),
    ],
)
def test_a_refit_keeps_the_tested_fits_examples_only_from_before_its_own(
    options, reuses, monkeypatch
):
    periods, learned = {}, []
    of_users, fit_ranker = backtest._Cut.of_users, Auto._fit_ranker

    def noting_its_period(cut, later, most):
        (part,) = of_users(cut, later, most)
        periods[id(part)] = later.time.max().item(), later.time.min().item()
        return [part]

    monkeypatch.setattr(backtest, "FEWEST_CUTS", 4)
    monkeypatch.setattr(backtest._Cut, "of_users", noting_its_period)
    monkeypatch.setattr(
        Auto, "_fit_ranker", lambda *given: learned.append(given[1]) or fit_ranker(*given)
    )
    graphrec.train("auto", LOG, steps=1, cases=1, **options)
    tested, refitted = ([id(part) for part in parts] for parts in learned)
    instants = [instant for part in refitted for instant in periods[part]]
    assert len(tested) == len(refitted) == 4
    assert bool(set(tested) & set(refitted)) == reuses
    assert instants == sorted(instants, reverse=True)
    assert instants[0] == LOG["time"].max().value
