"""Ranking from a scorer's shortlists gives the lists that all of its scores give."""

from unittest import mock

import torch
from hypothesis import given
from hypothesis import strategies as st

import graphrec
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Shortlist
from graphrec.evaluation import ranking
from helpers import CPU

USERS, ITEMS = 23, 30


class Table(graphrec.Scorer):
    def __init__(self, table):
        self.table, self.rows_scored = table, 0

    def scores(self, query, items=None):
        self.rows_scored += len(query)
        return self.table[query.users]


class Shortlisting(Table):
    """It lists the items that score 2 or more, in no order."""

    def shortlist(self, query):
        items = torch.rand(len(query), ITEMS).argsort(1)
        scores = self.table[query.users].gather(1, items)
        return Shortlist(items.where(scores >= 2, -1), scores)


def lists(scorer, past, k, ruled_out):
    with mock.patch.multiple(ranking, _SCORES_IN_A_BLOCK=2 * ITEMS, _USERS_IN_A_BLOCK=7):
        blocks = ranking.rank(scorer, past, torch.arange(USERS), k, past.pairs, ruled_out)
        return [torch.cat(parts) for parts in zip(*blocks, strict=True)]


@given(seed=st.integers(0, 1000), k=st.sampled_from([1, 3, 12, 40]), out=st.integers(0, 6))
def test_they_are_the_same_with_ties_exclusions_and_shortlists_that_run_out(seed, k, out):
    torch.manual_seed(seed)
    pairs = torch.stack([torch.arange(150) % USERS, torch.randperm(150) % ITEMS])
    past = HistoryIndex(graphrec.Events.from_ids(*pairs.numpy()), CPU)
    table, ruled_out = torch.randint(5, (USERS, ITEMS)).float(), torch.randperm(ITEMS)[:out]
    quick = Shortlisting(table)
    found, expected = (lists(each, past, k, ruled_out) for each in (quick, Table(table)))
    assert all(map(torch.equal, found, expected))
    assert k > 1 or quick.rows_scored == 0
