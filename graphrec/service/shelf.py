"""One opened run together with its item table and the items that were posted."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Self

import pandas as pd

from graphrec.data.logs.exclusion import excluded
from graphrec.errors import GraphrecError
from graphrec.runs.run import Run
from graphrec.serving.item_table import ItemTable
from graphrec.serving.new_items import Describer, NewItemScorer
from graphrec.serving.notes import collecting
from graphrec.serving.recommender import Event
from graphrec.serving.rules import Rules
from graphrec.serving.scoring import Scoring
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse
from graphrec.store.posted import PostedItem, as_table, overlaid


class Shelf:
    """All that answers depend on, but for events. It never changes: `with_items` makes another.

    Attributes:
        stamp: Tells this run from the others that its folder has held.
        table: What the rules look at, or None.
    """

    def __init__(self, run: Run, stamp: str, items: pd.DataFrame | None) -> None:
        self.run, self.stamp, self.contents = run, stamp, run._contents
        self.options = DataOptions(**parse(DataOptions, run.report["data_options"], "data"))
        self._given = self.contents.seen.items.features if items is None else items
        self._describers: list[Describer] = []  # at most one, which all copies share
        self.recommender = run._recommender
        self.table = (
            None if self._given is None else ItemTable(self._given, self.recommender.catalogue)
        )

    def warm_up(self) -> None:
        """Do the work that the first requests would, and fail here if the run cannot answer."""
        with collecting():
            recommender = self.recommender
            known = recommender.catalogue.users[int(self.contents.learned.graph().first_user())]
            for user, events in product((known, ""), ((), [Event(0)])):
                recommender.list_for(recommender.asker(user, events), 1, Rules())

    def with_items(self, posted: Mapping[str, dict[str, str]]) -> Self:
        if not posted:
            return self
        shelf, own = copy.copy(self), self.run._recommender
        vars(shelf).pop("titles", None)
        numbers, ids = own.catalogue.item_numbers, own.catalogue.items
        spelled = (PostedItem(ids[numbers[i]] if i in numbers else i, f) for i, f in posted.items())
        rows = as_table(spelled, () if self._given is None else self._given)
        new = rows[~(rows.index.isin(ids) | excluded(rows.index, self.options.exclude))]
        if len(new) and (features := self.contents.learned.items.features) is not None:
            shelf.recommender = copy.copy(own)
            shelf.recommender.catalogue = own.catalogue.with_items(new.index.tolist())
            self._describers[:] = self._describers or [Describer(own.past.events, own.past.device)]
            described = overlaid(features.iloc[:0], new)
            scorer = NewItemScorer(own.scoring.scorer, self._describers[0], described)
            shelf.recommender.scoring = Scoring(scorer, own.past, len(ids) + len(new))
        with suppress(GraphrecError):  # none of its items can be offered
            shelf.table = ItemTable(overlaid(self._given, rows), shelf.recommender.catalogue)
        return shelf

    @cached_property
    def titles(self) -> dict[str, str]:
        """The titles in the item table, or else in the run's item features. It may be empty."""
        catalogue, features = self.recommender.catalogue, self.contents.seen.items.features
        listed = None if self.table is None else self.table.frame.set_axis(catalogue.items)
        titles: dict[str, str] = {}
        for table in (each for each in (features, listed) if each is not None):
            with suppress(GraphrecError):
                named = (
                    table.drop(columns="item", errors="ignore").rename_axis("item").reset_index()
                )
                found = catalogue.titles(named, DataOptions.encoding)
                titles = found | titles if len(titles) > len(found) else titles | found
        return titles
