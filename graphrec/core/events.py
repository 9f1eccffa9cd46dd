"""A log of events: the one form that all data takes."""

import hashlib
import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from graphrec.core.graph import Graph
from graphrec.core.ids import Ids
from graphrec.core.relations import Relations
from graphrec.errors import UsageError
from graphrec.ops.pairs import distinct_pairs, places_of_pairs
from graphrec.settings.base import Shape

COLUMNS = ("user", "item", "time", "weight", "label")


def damped(sums: Tensor) -> Tensor:
    """Weigh a pair by log₂(1 + its events' summed weight), so that no bulk order dominates."""
    return torch.log2(1 + sums)


@dataclass(frozen=True, eq=False)
class Events:
    """What happened, a row each, in the order of the log. Repeats stay. Tensors are on the CPU.

    Attributes:
        users: The users' ids, and any features.
        items: The items' ids, and any features.
        user: int32, of shape (n): each row's user, or -1 in a labelled row without one.
        item: The same for items.
        time: int64 nanoseconds since 1970, or None if the log has no times.
        weight: float32. None means that each row weighs 1.
        label: bool. None means that all rows are positive.
        context: The other columns of labelled rows, as text.
        categorical: The columns of the context or the features whose numbers are mere labels.
        relations: The rest of a given `HeteroData`, for a model that declares `relations`. It is
            in `graph().to_hetero()`.
        kind: int32: each row's place in `kinds`. None means that no row has a kind.
        kinds: The names of the kinds of event, in lower case. A row with none has the name "".
        target: The kinds that are to be foreseen, or none if all are. Rows of other kinds are
            evidence, and no edges of `graph()`. A row with no kind counts as a target.
        weighs_evidence: Whether the user gave such kinds weights, so that a model which knows
            nothing of kinds learns from them too.

    Example:
        >>> events = Events.from_ids(["ann", "bo", "ann"], ["tea", "tea", "tea"])
        >>> len(events), events.graph().pairs.tolist()
        (3, [[0, 1], [0, 0]])
    """

    users: Ids
    items: Ids
    user: Tensor
    item: Tensor
    time: Tensor | None = None
    weight: Tensor | None = None
    label: Tensor | None = None
    context: pa.Table | None = None
    categorical: tuple[str, ...] = ()
    relations: Relations | None = None
    kind: Tensor | None = None
    kinds: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    weighs_evidence: bool = False

    @classmethod
    def from_ids(cls, users: Any, items: Any, **columns: Any) -> Self:
        """Make events from a column of user ids, one of item ids, and any other attributes."""
        (user_ids, user), (item_ids, item) = (Ids.number(pd.Series(c)) for c in (users, items))
        return cls(user_ids, item_ids, user, item, **columns)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, **columns: Any) -> Self:
        """Make events from a table of text: any `user` and `item`, and the context."""
        blank = pd.Series("", frame.index, "category")
        rest = frame.drop(columns=["user", "item"], errors="ignore")
        context = pa.Table.from_pandas(rest, preserve_index=False) if rest.shape[1] else None
        users, items = (frame.get(side, blank) for side in ("user", "item"))
        return cls.from_ids(users, items, context=context, **columns)

    def __len__(self) -> int:
        return len(self.user)

    @property
    def shape(self) -> Shape:
        """The sizes that a model's defaults follow."""
        labelled = self.label is not None
        rows = len(self) if labelled else len(self.graph())
        tables = (ids.features for ids in (self.users, self.items) if len(ids))
        fields = len(self.context_names) + sum(1 if t is None else 1 + t.shape[1] for t in tables)
        return Shape(len(self.users), len(self.items), rows, labelled, fields=fields)

    @property
    def context_names(self) -> tuple[str, ...]:
        """The names of the context's columns."""
        return () if self.context is None else tuple(self.context.column_names)

    @property
    def columns(self) -> dict[str, Tensor]:
        """Those of `user`, `item`, `time`, `weight` and `label` that the log has, by name."""
        return {name: rows for name in COLUMNS if (rows := getattr(self, name)) is not None}

    @property
    def positive(self) -> Tensor:
        """Which rows are edges of the graph: those of a user and an item, less 0s and evidence."""
        named = (self.user >= 0) & (self.item >= 0)
        if self.target:
            named &= self.of_kinds({"", *self.target})
        return named if self.label is None else named & self.label

    @property
    def all_kinds(self) -> "Events":
        """The same rows with no `target`, so that those of every kind are edges."""
        return self._untargeted if self.target else self

    @cached_property
    def _untargeted(self) -> "Events":
        return replace(self, target=())

    def targets(self) -> Self:
        """Take the rows of the target kinds. Their graph still has the others, for `to_hetero`."""
        if not self.target:
            return self
        rows = replace(self.select(self.positive), target=())
        vars(rows)["_graph"] = self._graph
        return rows

    def cells_of(self, rows: Tensor) -> dict[str, Tensor]:
        """Gather the `columns` of some rows, with any `kind`, and with a target `is_target`."""
        cells = {name: column[rows] for name, column in self.columns.items()}
        if self.kind is not None:
            cells["kind"] = self.kind[rows]
        if self.target:
            cells["is_target"] = self._is_target[rows]
        return cells

    @cached_property
    def _is_target(self) -> Tensor:
        return self.positive

    def order(self) -> Tensor:
        """List the positive rows by user, then by time, and then in the order of the log."""
        order = self.positive.nonzero().flatten()
        if self.time is not None:
            order = order[self.time[order].argsort(stable=True)]
        return order[self.user[order].argsort(stable=True)]

    def transitions(self) -> tuple[Tensor, Tensor]:
        """Find the distinct pairs of an item and the same user's next: (2, n), and their counts."""
        order = self.order()
        user, item = self.user[order], self.item[order].long()
        keys = (item[:-1] * len(self.items) + item[1:])[user[:-1] == user[1:]]
        keys, counts = keys.unique(return_counts=True)
        return torch.stack([keys // len(self.items), keys % len(self.items)]), counts.float()

    def of_kinds(self, names: Collection[str]) -> Tensor:
        """Mark the rows whose kind is one of these."""
        if self.kind is None or not names:
            return torch.tensor("" in names).expand(len(self))
        return torch.tensor([kind in names for kind in self.kinds], dtype=torch.bool)[self.kind]

    def select(self, keep: Tensor) -> Self:
        """Take the rows where the mask `keep` is true. The numbering stays."""
        if keep.all():
            return self
        columns: dict[str, Any] = {name: rows[keep] for name, rows in self.columns.items()}
        context = None if self.context is None else self.context.filter(keep.numpy())
        kind = None if self.kind is None else self.kind[keep]
        return replace(self, context=context, kind=kind, **columns)

    def without(self, known: "Events") -> Self:
        """Drop the rows whose pair is in the graph of `known`."""
        user = known.users.translate(self.user, self.users).long()
        item = known.items.translate(self.item, self.items).long()
        return self.select(~known.graph().by_user().contains(user, item))

    def compact(self) -> Self:
        """Drop the ids that no row uses, and number the others again."""
        changes: dict[str, Any] = {}
        for side, ids, rows in (("user", self.users, self.user), ("item", self.items, self.item)):
            used = (rows + 1).bincount(minlength=len(ids) + 1)[1:] > 0
            if not used.all():
                changes[f"{side}s"] = kept = replace(ids, text=ids.text[used.numpy()])
                changes[side] = kept.translate(rows, ids)
        return replace(self, **changes) if changes else self

    def numbered_like(self, other: "Events | Graph") -> Self:
        """Give the same rows the numbering of `other`. Ids that it lacks come after its own."""
        users, items = other.users.append(self.users), other.items.append(self.items)
        user, item = users.translate(self.user, self.users), items.translate(self.item, self.items)
        return replace(self, users=users, items=items, user=user, item=item)

    def spelled_like(self, other: "Events") -> Self:
        """Write ids as `other` does, where one of the two has `17850.0` for `17850`."""
        users, user = self.users.respelled(self.user, other.users)
        items, item = self.items.respelled(self.item, other.items)
        return replace(self, users=users, items=items, user=user, item=item)

    def append(self, new: Self) -> Self:
        """Add rows at the end. Known ids keep their numbers, and new ones follow them.

        Raises:
            UsageError: If only one of the two has times, weights, labels or some context.
        """
        if (self.columns.keys(), self.context_names) != (new.columns.keys(), new.context_names):
            raise UsageError("Events that are appended need the same columns as the earlier ones.")
        new = new.numbered_like(self)
        joined: dict[str, Any] = {
            k: torch.cat([v, new.columns[k]]) for k, v in self.columns.items()
        }
        if self.context is not None:
            parts = [self.context, new.context]
            joined["context"] = pa.concat_tables(parts, promote_options="permissive")
        if self.kind is not None or new.kind is not None:
            names = tuple(dict.fromkeys([*(self.kinds or [""]), *(new.kinds or [""])]))
            kind = torch.cat([self._kinds_among(names), new._kinds_among(names)])
            joined |= {"kind": kind, "kinds": names}
        return replace(self, users=new.users, items=new.items, **joined)

    def _kinds_among(self, names: tuple[str, ...]) -> Tensor:
        """Give each row's kind as its place in `names`."""
        places = torch.tensor([names.index(kind) for kind in self.kinds or [""]], dtype=torch.int32)
        return places.expand(len(self)) if self.kind is None else places[self.kind]

    def graph(self, weight: Tensor | None = None) -> Graph:
        """View the log as its distinct positive pairs.

        Args:
            weight: A weight for each row, such as `events.weight`. A pair then weighs the sum over
                its rows. Without it, each pair weighs 1.
        """
        if weight is None:
            return self._graph
        sums = torch.zeros(len(self._graph))
        sums.index_add_(0, self._pair_of_row, weight[self.positive].float())
        return replace(self._graph, weight=sums)

    def rows_of(self, pairs: Tensor) -> Tensor:
        """Turn a mask over the graph's pairs into a mask over the rows."""
        positive = self.positive
        return torch.zeros_like(positive).masked_scatter_(positive, pairs[self._pair_of_row])

    @cached_property
    def _graph(self) -> Graph:
        rows = self.select(self.positive)
        log = replace(self, target=())  # a copy, since a cycle would keep both in memory
        found = distinct_pairs(rows.user, rows.item, rows.time, len(self.users), len(self.items))
        return Graph(self.users, self.items, *found, relations=self.relations, log=log)

    @cached_property
    def _pair_of_row(self) -> Tensor:
        """For each positive row, the place of its pair in the graph."""
        rows = self.select(self.positive)
        return places_of_pairs(rows.user, rows.item, len(self.users), len(self.items))

    def frame(self) -> pd.DataFrame:
        """Spell each row's `user`, `item` and context as text. A missing id is empty."""
        frame = pd.DataFrame({"user": _spelled(self.user, self.users)})
        frame["item"] = _spelled(self.item, self.items)
        return frame if self.context is None else frame.join(self.context.to_pandas())

    def hashes(self) -> Tensor:
        """Compute one integer for each labelled row, from its text and its label."""
        frame = self.frame()
        if not len(self.users) and not len(self.items):
            frame = frame.drop(columns=["user", "item"])
        rows = pd.util.hash_pandas_object(frame, index=False).to_numpy().view(np.int64)
        return torch.tensor(rows) ^ self.columns["label"]

    def fingerprint(self) -> str:
        """Compute the SHA-256 of the labelled rows, or without labels of the graph."""
        if self.label is None:
            return self.graph().fingerprint()
        return hashlib.sha256(self.hashes().numpy().tobytes()).hexdigest()

    def checksums(self) -> dict[str, int]:
        """Compute the CRC-32 of each column, which tells apart logs with the same graph."""
        return {
            name: zlib.crc32(rows.contiguous().numpy().data) for name, rows in self.columns.items()
        }


def _spelled(numbers: Tensor, ids: Ids) -> pd.Categorical:
    return pd.Categorical.from_codes(numbers.numpy() + 1, ids.text.insert(0, ""))
