"""SASRec (Kang and McAuley, 2018; arXiv:1808.09781). A copy of this file works as your model."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear
from torch.nn.functional import pad, scaled_dot_product_attention

from graphrec import Events, Shape, UsageError, redefault, setting
from graphrec.models import SequenceModel, SequenceSettings
from graphrec.nn import table_dropout
from graphrec.training import Sequences


class Band:
    """Causal attention within sequences that lie end to end, so that none needs padding.

    The events are cut into chunks as long as the longest sequence. All that an event may attend to
    is then in its own chunk, or in the one before.
    """

    def __init__(self, sequences: Sequences) -> None:
        self.size = int(sequences.lengths.max())
        places = torch.stack([sequences.rows, sequences.events], 1) + 1  # padding has 0
        asking, offered = self._chunks(places).unsqueeze(2), self._pairs(places).unsqueeze(1)
        same_sequence = asking[..., 0] == offered[..., 0]
        self.allowed = (same_sequence & (asking[..., 1] >= offered[..., 1])).unsqueeze(1)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, heads: int, dropout: float
    ) -> Tensor:
        """Mix the values for each event. All four tables have the shape (events, dim)."""
        tables = self._chunks(query), self._pairs(key), self._pairs(value)
        q, k, v = (table.unflatten(2, (heads, -1)).transpose(1, 2) for table in tables)
        mixed = scaled_dot_product_attention(q, k, v, self.allowed, dropout)
        return mixed.transpose(1, 2).reshape(-1, query.size(1))[: len(query)]

    def _chunks(self, x: Tensor) -> Tensor:
        return pad(x, (0, 0, 0, -len(x) % self.size)).unflatten(0, (-1, self.size))

    def _pairs(self, x: Tensor) -> Tensor:
        """Put each chunk after the one before it."""
        chunks = self._chunks(x)
        return torch.cat([pad(chunks[:-1], (0, 0, 0, 0, 1, 0)), chunks], 1)


class Block(torch.nn.Module):
    """Self-attention and then a ReLU network, each as x + dropout(f(LayerNorm(x)))."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.network_norm = LayerNorm(dim), LayerNorm(dim)
        self.query_key_value = Linear(dim, 3 * dim, bias=False)
        self.hidden, self.output = Linear(dim, dim), Linear(dim, dim)

    def forward(self, x: Tensor, band: Band, dropout: float) -> Tensor:
        query, key, value = self.query_key_value(self.attention_norm(x)).chunk(3, 1)
        x = x + table_dropout(band.attend(query, key, value, self.heads, dropout), dropout)
        hidden = table_dropout(self.hidden(self.network_norm(x)).relu(), dropout)
        return x + table_dropout(self.output(hidden), dropout)


class SASRec(SequenceModel):
    """A causal transformer over a user's latest items.

    Each item's embedding, times √dim, is added to a learned one for its distance from the end.
    After the blocks and a last LayerNorm, the vector at an event scores the item that follows it.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(SequenceSettings):
        hops: int = redefault(SequenceSettings, "hops", 1, about="Number of attention blocks.")
        heads: int = setting(1, "Heads of attention, which share the width.", least=1)

        def check(self, given: Collection[str]) -> None:
            super().check(given)
            if self.dim % self.heads:
                raise UsageError(f"dim, {self.dim}, must be a multiple of heads, {self.heads}.")

    settings: Settings

    def __init__(self, settings: Any, events: Events) -> None:
        super().__init__(settings, events)
        dim = settings.dim
        self.positions = torch.nn.Parameter(torch.zeros(settings.max_length, dim))
        self.blocks = torch.nn.ModuleList(Block(dim, settings.heads) for _ in range(settings.hops))
        self.norm = LayerNorm(dim)

    @classmethod
    def recipe(cls, shape: Shape) -> dict[str, Any]:
        rates = {"lr": 0.005, "layer_lr": 0.5, "l2": 0.0, "dropout": 0.4}
        return rates | {"init_std": 0.05, "init_hops": 24}

    def encode(self, x: Tensor, sequences: Sequences, ends: Tensor) -> Tensor:
        dropout = self.settings.dropout if self.training else 0.0
        x = x * self.settings.dim**0.5 + self.positions.index_select(0, sequences.steps_back)
        x, band = table_dropout(x, dropout), Band(sequences)
        for block in self.blocks:
            x = block(x, band, dropout)
        return self.norm(x.index_select(0, ends))
