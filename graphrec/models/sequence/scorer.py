"""Ranking with a model of sequences, which reads each history when it is asked."""

from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer
from graphrec.ops.dense import inner_products
from graphrec.ops.sparse import occurrences
from graphrec.training import Sequences

_EVENTS_IN_A_BLOCK = 32_768


class Reader(Protocol):
    """What the scorer uses of a `SequenceModel`."""

    events: Events
    embedding: torch.nn.Parameter

    @property
    def settings(self) -> Any: ...

    def encode(self, x: Tensor, sequences: Sequences, ends: Tensor) -> Tensor: ...


class SequenceScorer(Scorer):
    """Scores by the product of a history's vector and each item's embedding."""

    def __init__(self, model: Reader) -> None:
        self.model, self.items = model, model.embedding.detach()

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        vectors = self._read(self._sequences(query))
        if items is None:
            return inner_products(vectors, self.items)
        return (vectors.unsqueeze(1) * self.items[items]).sum(2)

    def similarities(self, item: int) -> Tensor:
        return self._directions @ self._directions[item]

    @cached_property
    def _directions(self) -> Tensor:
        return normalize(self.items, dim=1)

    def vectors(self) -> tuple[Tensor, Tensor]:
        """A user's vector is that of the history which the model has learned."""
        return self._users, self.items

    @cached_property
    def _users(self) -> Tensor:
        events, device = self.model.events, self.items.device
        order = events.order()
        lengths = events.user[order].bincount(minlength=len(events.users))
        sequences = Sequences(events.item[order].long().to(device), lengths.to(device))
        return self._read(sequences.latest(self.model.settings.max_length))

    def reasons(self, query: Query, item: int) -> Reasons:
        return Reasons(self.support(query, query.users.new_tensor([item]))[0], False, {})

    def support(self, query: Query, items: Tensor) -> Tensor:
        """Credit each item that the model reads with what a score would lose without it."""
        read, history = self._sequences(query), query.history.of(0)
        left_out = read.items.unique()
        kept = read.items != left_out.unsqueeze(1)
        without = Sequences(read.items.expand_as(kept)[kept], kept.sum(1))
        lost = self.items[items] @ (self._read(read) - self._read(without)).T
        support = lost.new_zeros(len(items), len(history))
        return support.index_copy_(1, torch.searchsorted(history, left_out), lost)

    def _sequences(self, query: Query) -> Sequences:
        whole = Sequences(query.history.items, occurrences(query.history.rows, len(query)))
        return whole.latest(self.model.settings.max_length)

    @torch.no_grad()
    def _read(self, sequences: Sequences) -> Tensor:
        """Compute each sequence's vector. An empty one gets zeros."""
        vectors = self.items.new_zeros(len(sequences), self.items.size(1))
        if not len(sequences.items):
            return vectors
        step = max(1, _EVENTS_IN_A_BLOCK // int(sequences.lengths.max()))
        for rows in sequences.lengths.nonzero().flatten().split(step):
            block = sequences[rows]
            vectors[rows] = self.model.encode(self.items[block.items], block, block.ends)
        return vectors
