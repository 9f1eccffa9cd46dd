"""SR-GNN (Wu et al., 2019; arXiv:1811.00855). A copy of this file works as your own model."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear

from graphrec import Events, Shape, redefault
from graphrec.models import SequenceModel, SequenceSettings
from graphrec.nn import SRGNNConv, table_dropout
from graphrec.training import Sequences


def session_graphs(session: Tensor, item: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Make one graph of all sessions, with a node for each distinct item of each.

    Args:
        session: Each click's session. A session's clicks stand together, and in order.
        item: Each click's item.

    Returns:
        Each click's node; one click of each node; and the distinct edges from a click to the next.
    """
    keys, node = ((session << 32) + item).unique(return_inverse=True)
    click = torch.empty_like(keys).scatter_reduce_(
        0, node, torch.arange(len(node), device=node.device), "amin", include_self=False
    )
    edges = ((node[:-1] << 32) + node[1:])[session[:-1] == session[1:]].unique()
    return node, click, torch.stack([edges >> 32, edges & (2**32 - 1)])


class SRGNN(SequenceModel):
    """A gated graph network over each session's own graph, with attention.

    With hᵢ the state of the i-th click's node after the gated steps, and hₙ the last click's,
    αᵢ = qᵀσ(W₁hₙ + W₂hᵢ + c), and the session's vector is W₃[Σ αᵢhᵢ ; hₙ].
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(SequenceSettings):
        hops: int = redefault(SequenceSettings, "hops", 1, about="Number of gated steps.")
        max_length: int = redefault(SequenceSettings, "max_length", 20)

    settings: Settings
    usual_steps = 4200

    def __init__(self, settings: Any, events: Events) -> None:
        super().__init__(settings, events)
        dim = settings.dim
        self.conv = self.make_conv(dim)
        self.of_last = Linear(dim, dim)  # W₁ and c
        self.of_each = Linear(dim, dim, bias=False)  # W₂
        self.attention = Linear(dim, 1, bias=False)  # q
        self.join = Linear(2 * dim, dim, bias=False)  # W₃

    def make_conv(self, dim: int) -> torch.nn.Module:
        """Build the layer that all gated steps share."""
        return SRGNNConv(dim)

    @classmethod
    def recipe(cls, shape: Shape) -> dict[str, Any]:
        rates = {"lr": 0.005, "layer_lr": 1.0, "l2": 0.0, "weight_decay": 1e-5, "dropout": 0.2}
        return rates | {"init_std": 0.2, "init_hops": 24}

    def encode(self, x: Tensor, sequences: Sequences, ends: Tensor) -> Tensor:
        # Messages also run backwards, so each prefix needs a graph of its own to hide its future.
        session, event = sequences.prefixes(ends)
        node, click, edges = session_graphs(session, sequences.items[event])
        states = x.index_select(0, event[click])
        if self.training:
            states = table_dropout(states, self.settings.dropout)
        for _ in range(self.settings.hops):
            states = self.conv(states, edges)

        each = states.index_select(0, node)
        last = each[event == ends[session]]
        gates = (self.of_last(last).index_select(0, session) + self.of_each(each)).sigmoid()
        whole = torch.zeros_like(last).index_add_(0, session, self.attention(gates) * each)
        return self.join(torch.cat([whole, last], 1))
