"""`similar` under `auto`: the walk, shrunk where two items share few users."""

import pytest
import torch

import graphrec
from graphrec.store.migrations import added_since
from helpers import build, dense_adjacency, frame, read

QUICK = {"steps": 1, "cases": 1}
# Everyone has tea. Twelve have cups too, as do many others, and the only buyer of a gong has tea.
SHOP = frame(
    " ".join(
        [f"both{n}:tea,cup,pot,tray,spoon" for n in range(12)]
        + [f"tea{n}:tea" for n in range(20)]
        + [f"cup{n}:cup,pot,tray,spoon" for n in range(30)]
        + ["odd:tea,gong", "smith:anvil,tongs", "other:anvil,tongs,cup"]
    )
)


@pytest.mark.parametrize("shrink", [0.0, 3.0])
def test_it_is_the_walk_times_a_share_that_grows_with_the_users_in_common(shrink):
    rows = read(SHOP).rows
    users = len(rows.users)
    normalised = dense_adjacency(rows)[:users, users:]
    had = (normalised > 0).double()
    shared = had.T @ had
    expected = normalised.T @ normalised * (shared / (shared + shrink)).nan_to_num()

    scorer = build("auto", rows, similar_shrink=shrink).scorer()
    found = torch.stack([scorer.similarities(item) for item in range(len(rows.items))])
    torch.testing.assert_close(found, expected.float())


def test_one_chance_purchase_does_not_lead_a_best_sellers_list():
    run = graphrec.train("auto", SHOP, **QUICK)
    assert run.similar("tea", k=5)["item"].tolist()[-1] == "gong"
    assert run.similar("gong", k=1)["item"].tolist() == ["tea"]
    assert run.similar("anvil", k=1)["item"].tolist() == ["tongs"]


def test_the_value_for_stored_runs_gives_the_plain_walk():
    stored = dict.fromkeys(["seed", "candidates", "cases", "steps", "table_items"])
    before = added_since(graphrec.models.Auto.Settings, stored)["similar_shrink"]
    run = graphrec.train("auto", SHOP, similar_shrink=before, **QUICK)
    assert run.similar("tea", k=1)["item"].tolist() == ["gong"]
