import numpy as np
import pandas as pd
import pytest

import graphrec


def log(fading):
    """Items are bought by a fixed popularity, or each in its own fortnight."""
    random = np.random.default_rng(0)
    days = np.sort(random.uniform(0, 200, 4000))
    items = days + random.normal(0, 7, 4000) if fading else 300 * random.random(4000) ** 2
    return pd.DataFrame(
        {
            "user": random.integers(400, size=4000),
            "item": [f"i{item:.0f}" for item in items],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D").round("s"),
            "quantity": random.integers(1, 9, 4000),
        }
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_each_event_counts_half_after_a_half_life(weighted):
    rows = log(fading=True)
    rows = pd.concat([rows, rows.tail(50)])  # repeats count
    run = graphrec.train("trending", rows, half_life=9, weight_col="quantity" * weighted)
    ages = (rows["time"].max() - rows["time"]) / pd.Timedelta(days=1)
    expected = (0.5 ** (ages / 9) * rows["quantity"] ** weighted).groupby(rows["item"]).sum()
    found = run.recommend(7, k=1000, include_seen=True).set_index("item")["score"]
    np.testing.assert_allclose(found, expected[found.index], rtol=1e-5)
    assert len(found) == len(expected)


def test_validation_chooses_a_half_life_that_suits_the_log():
    quick, slow = (graphrec.train("trending", log(fading)).report for fading in (True, False))
    assert quick["training"]["chosen"]["half_life"] <= 7
    assert slow["training"]["chosen"]["half_life"] >= 30


def test_it_needs_times_and_reads_them_under_any_split():
    with pytest.raises(graphrec.GraphrecError, match="trending needs times"):
        graphrec.train("trending", log(fading=True)[["user", "item"]])
    run = graphrec.train("trending", log(fading=True), split="random", half_life=1)
    assert int(run.recommend(7, k=1, include_seen=True)["item"][0][1:]) > 185


def test_a_model_that_takes_no_weights_refuses_them():
    with pytest.raises(graphrec.UsageError, match=r"pop takes no weights\. These do: .*trending"):
        graphrec.train("pop", log(fading=True), weight_col="quantity")
