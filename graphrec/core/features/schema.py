"""The fields of a click model, and rows encoded as slots in its table of embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.field import Field
from graphrec.core.features.values import plain, texts
from graphrec.ops.pairs import expand_ranges

Features = Mapping[str, pd.DataFrame]  # by side, tables of text indexed by id
_EMPTY = 0  # the cell with no features


class Bags(NamedTuple):
    """Rows × fields of cells. Each distinct cell is a bag of weighted slots, stored once."""

    cells: Tensor
    bounds: Tensor  # where each distinct cell's features start and end
    slots: Tensor
    weights: Tensor

    def to(self, device: torch.device) -> "Bags":
        return Bags(*(part.to(device) for part in self))

    def select(self, rows: Tensor | slice) -> "Bags":
        return self._replace(cells=self.cells[rows])

    def features(self) -> tuple[Tensor, Tensor, Tensor]:
        """List every feature of every row, as (row × fields + field, slot, weight)."""
        cells = self.cells.flatten()
        starts = self.bounds[cells]
        owner, places = expand_ranges(starts, self.bounds[cells + 1] - starts)
        return owner, self.slots[places], self.weights[places]


@dataclass(frozen=True)
class Schema:
    """Slots run through the fields' values in order, and end with an unknown for each field.

    The users and the items come first, so their slots are their numbers in the graph.
    """

    fields: list[Field]
    features: Features

    @classmethod
    def of(cls, events: Events, stored: list[dict[str, Any]] | None = None) -> Self:
        """Take the `stored` fields, or find vocabularies and buckets in these training events."""
        sides = {"user": events.users, "item": events.items} if len(events.users) else {}
        features = {side: ids.features for side, ids in sides.items() if ids.features is not None}
        if stored is not None:
            return cls([Field(**field) for field in stored], features)
        forced = set(map(plain, events.categorical))
        fields = [Field(side, side, "id", ids.tolist()) for side, ids in sides.items()]
        tables = {side: t[t.index.isin(sides[side].text)] for side, t in features.items()}
        if events.context is not None:
            tables["context"] = events.context.to_pandas()
        for side, table in tables.items():
            fields += [Field.fit(name, side, table[name], plain(name) in forced) for name in table]
        return cls(fields, features)

    @property
    def size(self) -> int:
        return sum(len(field.values) + 1 for field in self.fields)

    def unknown_slots(self) -> Tensor:
        return torch.arange(self.size - len(self.fields), self.size)

    def encode(self, rows: pd.DataFrame) -> tuple[Bags, dict[str, dict[str, int]]]:
        """Encode the rows. Also count, by field, the cells that are `blank` or `unseen`."""
        cells, lengths, slots, weights = [], [np.zeros(1, int)], [], []
        unknown: dict[str, dict[str, int]] = {}
        first_slot, first_cell = 0, _EMPTY + 1
        for field, unknown_slot in zip(self.fields, self.unknown_slots().tolist(), strict=True):
            codes, distinct = self._cells_of(field, rows)
            tokens = field.tokens(distinct)
            places = field.places(tokens["token"])
            cells.append(codes + first_cell)
            lengths.append(np.bincount(tokens.index, minlength=len(distinct)))
            slots.append(np.where(places < 0, unknown_slot, places + first_slot))
            weights.append(tokens["weight"].to_numpy(np.float32))
            first_slot += len(field.values)
            first_cell += len(distinct)

            blank = np.asarray(distinct == "")
            unplaced = np.bincount(tokens.index, places < 0, len(distinct)) > 0
            counts = {"blank": blank[codes].sum(), "unseen": (unplaced & ~blank)[codes].sum()}
            if any(counts.values()):
                unknown[field.name] = {cause: int(count) for cause, count in counts.items()}
        bounds = np.concatenate([[0], *lengths]).cumsum()
        arrays = (np.column_stack(cells), bounds, np.concatenate(slots), np.concatenate(weights))
        return Bags(*map(torch.from_numpy, arrays)), unknown

    def _cells_of(self, field: Field, rows: pd.DataFrame) -> tuple[np.ndarray, pd.Index]:
        """Give each row's code, and each code's cell. An id that its table lacks has a blank."""
        column = texts(rows[field.name if field.side == "context" else field.side])
        cells = column.cat.categories
        if field.side != "context" and field.kind != "id":
            cells = pd.Index(self.features[field.side][field.name].reindex(cells).fillna(""))
        return column.cat.codes.to_numpy().astype(np.int64), cells

    def encode_nodes(self) -> Bags:
        """Encode a row for each user, with the usual context, and then one for each item."""
        ids = {field.side: field.values for field in self.fields if field.kind == "id"}
        users, items = ids.get("user", []), ids.get("item", [])
        rows = pd.DataFrame({"user": users + [""] * len(items), "item": [""] * len(users) + items})
        usual = {field.name: field.usual for field in self.fields if field.side == "context"}
        bags = self.encode(rows.assign(**usual))[0]
        about_items = torch.tensor([field.side == "item" for field in self.fields])
        bags.cells[: len(users), about_items] = _EMPTY
        bags.cells[len(users) :, ~about_items] = _EMPTY
        return bags
