"""Which next events are asked for with no history that the model can read."""

import pytest
import torch

import graphrec
from graphrec.core.cases import Cases, Replay
from graphrec.core.query import HistoryIndex
from helpers import CPU
from small_logs import steps, with_views


@pytest.fixture(scope="module")
def contents():
    return graphrec.train("pop", with_views(steps()), next=True, target="buy")._contents


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("all_kinds", [False, True])
def test_blank_cases_are_found_without_gathering_histories(contents, all_kinds, live, monkeypatch):
    rows = contents.seen
    is_early = rows.time < rows.time.median()
    early = rows.select(is_early).compact()
    cases = Cases(early, rows.select(~is_early), repeats=True)
    replay = Replay(cases, HistoryIndex(early, CPU, all_kinds=all_kinds))
    every = torch.arange(len(cases))
    expected = ~torch.isin(every, replay.query(every, live).history.rows)
    assert expected.any() != (all_kinds and live)

    monkeypatch.delattr(Cases, "earlier")
    assert replay.is_blank(every, live).tolist() == expected.tolist()
