"""From a route's checked parameters to the rows that the commands would print as JSON."""

import asyncio
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphrec.serving.builder import Columns, ListBuilder, warn_of_unknown_users
from graphrec.serving.explanation import explain
from graphrec.serving.request import ListRequest
from graphrec.serving.scoring import Scoring
from graphrec.web.arms import Arm, Arms
from graphrec.web.recorder import ListRecorder
from graphrec.web.requests import spelling_parameters

JsonRows = list[dict[str, Any]]

_DIGITS = 10  # as pandas writes JSON
_MOST_IN_A_BATCH = 32
_TURNS = 5  # of the event loop: what a request takes from its socket to a batch, or back


class _WaitingUsers(NamedTuple):
    users: list[int]
    scores: asyncio.Task[Tensor]


class UsersList(NamedTuple):
    user: str | None
    arm: str
    rows: JsonRows


class Answers:
    """Answers from the current snapshot of each user's arm.

    Users whose requests arrive together are scored in one batch, since eight cost little more than
    one. A batch waits for no clock: it closes once the loop has no more requests on their way.
    """

    def __init__(self, arms: Arms, recorder: ListRecorder) -> None:
        self._arms, self._recorder = arms, recorder
        self._open: dict[Scoring, _WaitingUsers] = {}

    async def recommend(
        self, users: list[str | None], request: ListRequest, shown_since: int | None = None
    ) -> list[UsersList]:
        """Make some users' lists, one at a time. A run may be replaced between two of them."""
        lists, builders = list[UsersList](), dict[str, ListBuilder]()
        if not users:
            self._builder(self._arms.of(None), request)  # which finds any faulty rule
        for user in users:
            if lists:
                await asyncio.sleep(0)  # other requests get their turn
            arm, shown = self._arms.of(user), set[str]()
            if user is not None and shown_since is not None:
                shown = await self._recorder.shown(user, shown_since)
            builder = builders.get(arm.name)
            if not builder or builder.recommender is not arm.live.snapshot.recommender:
                builder = builders[arm.name] = self._builder(arm, request)
            lists.append(UsersList(user, arm.name, await self._list(user, arm, builder, shown)))
        return lists

    def similar(self, item: str, request: ListRequest) -> JsonRows:
        builder = self._builder(self._arms.of(None), request)
        return _rows(builder.similar([builder.recommender.catalogue.find(item)]))

    def explain(self, user: str, item: str, request: ListRequest) -> dict[str, Any]:
        live, main = self._arms.of(user).live, self._arms.main.snapshot.recommender
        with spelling_parameters():
            titles = ListBuilder(main, request).titles or main.titles
        return explain(live.snapshot.recommender, live.profile(user), item, titles).to_dict()

    async def _list(
        self, user: str | None, arm: Arm, builder: ListBuilder, shown: set[str]
    ) -> JsonRows:
        profile, scores = arm.live.profile(user, builder.basket), None
        if user is not None and profile.is_unknown:
            warn_of_unknown_users([user])
        if shown:
            numbers = builder.recommender.catalogue.numbers
            skipped = np.array([numbers[item] for item in shown if item in numbers], np.int64)
            profile = profile._replace(rejected=np.append(profile.rejected, skipped))
        if profile.number >= 0 and profile.fresh is None and not arm.only_trending:
            scores = await self._scores(builder.recommender.scoring, profile.number)
        return _rows(builder.recommend(profile, scores))

    def _builder(self, arm: Arm, request: ListRequest) -> ListBuilder:
        """Read a request's rules, with the server's own."""
        if arm.live.where:
            conditions = [*arm.live.where, *(request.where or ())]
            request = request.model_copy(update={"where": conditions})
        recommender, main = arm.live.snapshot.recommender, self._arms.main.snapshot.recommender
        with spelling_parameters():
            return ListBuilder(recommender, request, main, arm.only_trending)

    async def _scores(self, scoring: Scoring, user: int) -> Tensor:
        batch = self._open.get(scoring)
        if not batch or len(batch.users) == _MOST_IN_A_BATCH:
            users: list[int] = []
            task = asyncio.create_task(self._score_when_all_have_come(scoring, users))
            batch = self._open[scoring] = _WaitingUsers(users, task)
        row = len(batch.users)
        batch.users.append(user)
        return (await asyncio.shield(batch.scores))[row]

    async def _score_when_all_have_come(self, scoring: Scoring, users: list[int]) -> Tensor:
        count = 0
        while count < len(users):
            count = len(users)
            for _ in range(_TURNS):
                await asyncio.sleep(0)
        if scoring in self._open and self._open[scoring].users is users:
            del self._open[scoring]
        return scoring.of_known(torch.tensor(users))


def _rows(columns: Columns) -> JsonRows:
    rounded = columns | {"score": columns["score"].astype(np.float64).round(_DIGITS)}
    cells = zip(*(each.tolist() for each in rounded.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]
