"""The fields of a click model, and rows encoded as slots in its table of embeddings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.values import NO_VALUE, plain, texts
from graphrec.errors import GraphrecError
from graphrec.ops.pairs import expand_ranges

WEIGHTED = "features:libfm"  # the column of libFM rows that do not line up as fields

_BUCKETS = 32
_MANY_VALUES = 1000
_NAMES_A_CODE = r"(?i:(^|[\W_])(id|code|zip)|zipcode|postcode|:token)$|[a-z](Id|ID|Code)$"
Features = Mapping[str, pd.DataFrame]  # by side, tables of text indexed by id
_EMPTY = 0  # the cell with no features


@dataclass(frozen=True)
class Field:
    """One column of the rows. `values` is its vocabulary, or each bucket's lower end."""

    name: str
    side: str  # user, item or context
    kind: str  # id, category, number, list or weighted
    values: list
    usual: str = ""  # the most common cell, which stands in for a context when ranking

    @classmethod
    def fit(cls, name: str, side: str, cells: pd.Series, categorical: bool) -> Self:
        """Work out the field from its training cells, which are text."""
        counts = cells.value_counts(sort=False)
        counts = counts[counts > 0]
        counts = counts.set_axis(counts.index.astype(str)).sort_index()
        usual = counts.idxmax() if len(counts) else ""
        filled = counts[counts.index != ""]
        kind = "category" if categorical else _kind(name, filled.index)
        if kind == "number":
            return cls(name, side, kind, _bucket_edges(filled), usual)
        if kind == "category" and side == "context" and len(filled) > _MANY_VALUES:
            filled = filled[filled > 1]  # values seen once train the slot for unknown ones
        tokens = cls(name, side, kind, []).tokens(filled.index)["token"]
        return cls(name, side, kind, sorted(set(tokens) - {""}), usual)

    def tokens(self, cells: pd.Index) -> pd.DataFrame:
        """Split cells into features: each one's `token` and `weight`, indexed by its cell."""
        token = pd.Series(cells, dtype=str)
        if self.kind not in ("list", "weighted"):
            return pd.DataFrame({"token": token, "weight": 1.0})
        spaced = self.kind == "weighted" or self.name.endswith(":token_seq")
        token = token.str.split(None if spaced else "|").explode()
        token = token.fillna("").astype(str).str.strip()
        if self.kind == "list":
            lengths = token.groupby(level=0).transform("size")
            return pd.DataFrame({"token": token, "weight": 1 / lengths})
        value = token.str.replace(r"^[^:]*:?", "", regex=True).mask(token == "", "1")
        weight = pd.to_numeric(value, errors="coerce")
        if (wrong := ~np.isfinite(weight)).any():
            raise GraphrecError(f"{token[wrong].iloc[0]!r} is not libFM's index:value.")
        return pd.DataFrame({"token": token.str.replace(":.*", "", regex=True), "weight": weight})

    def places(self, tokens: pd.Series) -> np.ndarray:
        """Find each token's place among `values`, or -1 for a blank or an unseen one."""
        if self.kind != "number":
            return pd.Index(self.values, dtype=str).get_indexer(tokens)
        numbers = _numbers(pd.Index(tokens))
        buckets = np.searchsorted(self.values, numbers, side="right").clip(1) - 1
        return np.where(np.isfinite(numbers), buckets, -1)


def _numbers(cells: pd.Index) -> np.ndarray:
    return pd.to_numeric(cells.str.replace(",", "."), errors="coerce").to_numpy(float)


def _kind(name: str, cells: pd.Index) -> str:
    if name == WEIGHTED:
        return "weighted"
    if name.endswith(":token_seq") or cells.str.contains("|", regex=False).any():
        return "list"
    cells = cells[~cells.str.lower().isin(NO_VALUE)]
    is_code = re.search(_NAMES_A_CODE, name) or cells.str.match(r"0\d").any()
    are_numbers = len(cells) and np.isfinite(_numbers(cells)).all()
    return "number" if are_numbers and not is_code else "category"


def _bucket_edges(counts: pd.Series) -> list[float]:
    """Give each number a bucket, or if there are many, give each bucket an equal share of rows."""
    numbers = _numbers(counts.index)
    finite = np.isfinite(numbers)
    edges = np.unique(numbers[finite])
    if len(edges) > _BUCKETS:
        rows = np.repeat(numbers[finite], counts[finite])
        edges = np.unique(np.quantile(rows, np.arange(_BUCKETS) / _BUCKETS, method="lower"))
    return edges.tolist()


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
