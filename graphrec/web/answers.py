"""From a checked request to the rows that the commands would print as JSON."""

from typing import Any

import numpy as np

from graphrec.serving.explanation import explain
from graphrec.serving.recommender import Columns
from graphrec.serving.rules import Rules
from graphrec.web import requests
from graphrec.web.live import Live

Rows = list[dict[str, Any]]

_DIGITS = 10  # as pandas writes JSON


class Lists:
    """Answers one request's users, one at a time. The run may be replaced between two of them."""

    def __init__(self, live: Live, asked: requests.Recommend) -> None:
        self.live, self.asked = live, asked
        self._read_rules()

    async def of(self, user: str | None) -> Rows:
        if self.shelf is not self.live.shelf:
            self._read_rules()
        asked, recommender, asker = (
            self.asked,
            self.shelf.recommender,
            self.live.asker(user, self.basket),
        )
        marks_seen, scores = recommender.repeats or asked.max_seen is not None, None
        if asker.number >= 0 and asker.fresh is None:
            scores = await self.live.pool.scores(recommender.scoring, asker.number)
        return _rows(
            recommender.list_for(asker, asked.k, self.rules, asked.reasons, marks_seen, scores)
        )

    def _read_rules(self) -> None:
        self.shelf = shelf = self.live.shelf
        asked, catalogue = self.asked, shelf.recommender.catalogue
        ruled = asked.allow, asked.block, asked.where, asked.max_per
        repeats = shelf.recommender.repeats
        include_seen = repeats if asked.include_seen is None else asked.include_seen
        self.rules = Rules.of(catalogue, shelf.table, *ruled, include_seen, asked.max_seen)
        self.basket = catalogue.known_items(asked.history or (), "in the history")


def similar(live: Live, asked: requests.Similar) -> Rows:
    recommender, ruled = (
        live.shelf.recommender,
        (asked.allow, asked.block, asked.where, asked.max_per),
    )
    rules = Rules.of(recommender.catalogue, live.shelf.table, *ruled)
    item = recommender.catalogue.find("item", asked.item)
    return _rows(recommender.list_like(item, asked.k, rules))


def explanation(live: Live, asked: requests.Explain) -> dict[str, Any]:
    return explain(live.shelf.recommender, live.asker(asked.user), asked.item).to_dict()


def _rows(columns: Columns) -> Rows:
    rounded = columns | {"score": columns["score"].astype(np.float64).round(_DIGITS)}
    cells = zip(*(each.tolist() for each in rounded.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]
