"""From a route's checked parameters to the rows that the commands would print as JSON."""

import asyncio
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphrec.errors import spelling_options
from graphrec.serving.builder import Columns, ListBuilder, warn_of_unknown_users
from graphrec.serving.explanation import explain
from graphrec.serving.request import ListRequest
from graphrec.serving.scoring import Scoring
from graphrec.web.live import Live

JsonRows = list[dict[str, Any]]

_DIGITS = 10  # as pandas writes JSON
_MOST_IN_A_BATCH = 32
_TURNS = 5  # of the event loop: what a request takes from its socket to a batch, or back


class _WaitingUsers(NamedTuple):
    scoring: Scoring
    users: list[int]
    scores: asyncio.Task[Tensor]


class Answers:
    """Answers from a server's current snapshot.

    Users whose requests arrive together are scored in one batch, since eight cost little more than
    one. A batch waits for no clock: it closes once the loop has no more requests on their way.
    """

    def __init__(self, live: Live) -> None:
        self._live = live
        self._open: _WaitingUsers | None = None

    async def recommend(self, users: list[str | None], request: ListRequest) -> JsonRows:
        """Make some users' lists, one at a time. The run may be replaced between two of them."""
        rows, builder = JsonRows(), self._builder(request)
        for place, user in enumerate(users):
            if place:
                await asyncio.sleep(0)  # other requests get their turn
            if builder.recommender is not self._live.snapshot.recommender:
                builder = self._builder(request)
            profile, scores = self._live.profile(user, builder.basket), None
            if user is not None and profile.is_unknown:
                warn_of_unknown_users([user])
            if profile.number >= 0 and profile.fresh is None:
                scores = await self._scores(builder.recommender.scoring, profile.number)
            rows += _rows(builder.recommend(profile, scores))
        return rows

    def similar(self, item: str, request: ListRequest) -> JsonRows:
        builder = self._builder(request)
        return _rows(builder.similar([builder.recommender.catalogue.find(item)]))

    def explain(self, user: str, item: str) -> dict[str, Any]:
        recommender = self._live.snapshot.recommender
        return explain(recommender, self._live.profile(user), item, recommender.titles).to_dict()

    def _builder(self, request: ListRequest) -> ListBuilder:
        """Read a request's rules. Any fault names a parameter, and not a command's flag."""
        at_start = {"items": "the server's `items`, when you start it"}
        with spelling_options(lambda name, _: at_start.get(name, f"`{name}`")):
            return ListBuilder(self._live.snapshot.recommender, request)

    async def _scores(self, scoring: Scoring, user: int) -> Tensor:
        batch = self._open
        if not batch or batch.scoring is not scoring or len(batch.users) == _MOST_IN_A_BATCH:
            users: list[int] = []
            task = asyncio.create_task(self._score_when_all_have_come(scoring, users))
            batch = self._open = _WaitingUsers(scoring, users, task)
        row = len(batch.users)
        batch.users.append(user)
        return (await asyncio.shield(batch.scores))[row]

    async def _score_when_all_have_come(self, scoring: Scoring, users: list[int]) -> Tensor:
        count = 0
        while count < len(users):
            count = len(users)
            for _ in range(_TURNS):
                await asyncio.sleep(0)
        if self._open and self._open.users is users:
            self._open = None
        return scoring.of_known(torch.tensor(users))


def _rows(columns: Columns) -> JsonRows:
    rounded = columns | {"score": columns["score"].astype(np.float64).round(_DIGITS)}
    cells = zip(*(each.tolist() for each in rounded.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]
