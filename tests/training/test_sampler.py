from unittest import mock

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphrec import Events, Ids, RankingSettings
from graphrec.training import NegativeSampler
from helpers import events


def graph_of(pairs, users, items):
    ids = (Ids(pd.RangeIndex(size).astype(str)) for size in (users, items))
    return Events(*ids, *pairs.int()).graph()


def batches(train, epochs=1, **settings):
    sampler = NegativeSampler(train, RankingSettings(**settings))
    generator = torch.Generator().manual_seed(0)
    return [batch for _ in range(epochs) for batch in sampler.epoch(generator)]


def negatives_of(user, drawn):
    return torch.cat([batch.candidates[batch.users[:, 0] == user].flatten() for batch in drawn])


def test_uniform_negatives_are_every_unseen_item_alike():
    drawn = batches(events("u1:a u2:b,c").graph(), 5, negatives=500, draw="edges")
    shares = negatives_of(0, drawn).bincount() / len(negatives_of(0, drawn))
    assert shares.tolist() == pytest.approx([0, 0.5, 0.5], abs=0.03)


def test_a_user_with_all_but_one_item_always_gets_that_one():
    items = torch.cat([torch.arange(1234), torch.arange(1235, 10_000)])
    train = graph_of(torch.stack([torch.zeros_like(items), items]), 1, 10_000)
    assert negatives_of(0, batches(train)).unique().tolist() == [1234]


@pytest.mark.parametrize(("draw", "share"), [("edges", 0.1), ("users", 0.5)])
def test_positives_by_edge_or_by_user(draw, share):
    drawn = batches(events("u1:a,b,c,d,e,f,g,h,i u2:j").graph(), 300, draw=draw)
    users = torch.cat([batch.users.flatten() for batch in drawn])
    assert users.float().mean() == pytest.approx(share, abs=0.03)


def test_an_epoch_by_edge_has_every_edge():
    train = events("u1:a,b,c u2:a,d u3:b,e").graph()
    drawn = batches(train, draw="edges", batch_size=3, shared_by=2)
    keys = torch.cat([(batch.users * 5 + batch.positives).flatten() for batch in drawn])
    assert torch.equal(keys.unique(), train.by_user().keys)


@given(
    seed=st.integers(0, 1000),
    density=st.sampled_from([0.05, 0.5, 0.95]),
    shared_by=st.sampled_from([1, 4, 64]),
    draw=st.sampled_from(["users", "edges"]),
    filter_size=st.sampled_from([8, 1 << 20]),
)
def test_candidates_are_items_and_exactly_the_seen_ones_are_masked(
    seed, density, shared_by, draw, filter_size
):
    torch.manual_seed(seed)
    table = torch.rand(12, 7) < density
    table[3] = True
    train = graph_of(table.nonzero().T, 12, 7)
    with mock.patch("graphrec.training.sampler._FILTER_SIZE", filter_size):
        drawn = list(batches(train, batch_size=16, negatives=3, shared_by=shared_by, draw=draw))
    for batch in drawn:
        assert table[batch.users, batch.positives].all()
        assert 0 <= batch.candidates.min() <= batch.candidates.max() < 7
        seen = table[batch.users.unsqueeze(2), batch.candidates.unsqueeze(1)]
        masked = torch.zeros_like(seen).index_put_(batch.masked, torch.tensor(True))
        assert torch.equal(masked, seen)


def test_masking_can_be_turned_off():
    (batch,) = batches(events("u1:a,b").graph(), mask_seen=False)
    assert len(batch.masked[0]) == 0
