"""Scoring together the users whose requests came together. Eight cost little more than one."""

import asyncio

import torch
from torch import Tensor

from graphrec.serving.scoring import Scoring

_MOST_AT_ONCE = 32
_TURNS = 5  # of the event loop: what a request takes from its socket to here, or back


class Pool:
    """No clock is waited for: a pool closes once the loop has no more requests on their way."""

    def __init__(self) -> None:
        self._open: tuple[Scoring, list[int], asyncio.Task[Tensor]] | None = None

    async def scores(self, scoring: Scoring, user: int) -> Tensor:
        if not self._open or self._open[0] is not scoring or len(self._open[1]) == _MOST_AT_ONCE:
            self._open = (
                scoring,
                (users := list[int]()),
                asyncio.create_task(self._score(scoring, users)),
            )
        _, users, task = self._open
        row = len(users)
        users.append(user)
        return (await asyncio.shield(task))[row]

    async def _score(self, scoring: Scoring, users: list[int]) -> Tensor:
        count = 0
        while count < len(users):
            count = len(users)
            for _ in range(_TURNS):
                await asyncio.sleep(0)
        if self._open and self._open[1] is users:
            self._open = None
        return scoring.of_known(torch.tensor(users))
