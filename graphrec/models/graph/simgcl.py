"""SimGCL (Yu et al., 2022) and XSimGCL (Yu et al., 2023): noise in place of dropped edges."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphrec import Around, Encoder, UsageError, setting
from graphrec.models import AdjacencyEncoder, ContrastiveModel, Focus, NormalizedGraph
from graphrec.nn import SimGCLConv


class SimGCLEncoder(AdjacencyEncoder):
    """The mean of layers 1 to L. It ranks by a pass without noise, and contrasts two with it."""

    abilities = frozenset({"attach", "linear", "focus", "fused"})
    conv_class = SimGCLConv
    convs: Any

    def has_plain_layers(self) -> bool:
        """The first layer's fused paths stand for all, so all must add as much noise."""
        return super().has_plain_layers() and len({conv.eps for conv in self.convs}) == 1

    def readout(self, layers: list[Tensor]) -> Tensor:
        return sum(layers[2:], layers[1]) / self.hops

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        if self.can("fused"):
            return self.convs[0].fused_views(x, graph, graph.adjacency(x.dtype), self.hops)
        clean = self.eval()(x, graph)
        self.train()
        return [clean, self(x, graph), self(x, graph)]

    def views_at(self, x: Tensor, focus: Focus) -> list[Tensor]:
        passes = self.convs[0].fused_layers(x, focus, self.hops, noisy=[False, True, True])
        return [self.readout(list(layers)) for layers in passes]


class XSimGCLEncoder(SimGCLEncoder):
    """One noisy pass does both: its output ranks, and is contrasted with one of its layers."""

    abilities = frozenset({"attach", "linear", "focus"})

    def __init__(self, convs: Sequence[torch.nn.Module], contrast_layer: int) -> None:
        super().__init__(convs)
        self.contrast_layer = contrast_layer

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        return self._views_in(self.layers(x, graph))

    def views_at(self, x: Tensor, focus: Focus) -> list[Tensor]:
        (layers,) = self.convs[0].fused_layers(x, focus, self.hops, noisy=[True])
        return self._views_in(list(layers))

    def _views_in(self, layers: list[Tensor]) -> list[Tensor]:
        output = self.readout(layers)
        return [output, output, layers[self.contrast_layer]]


class SimGCL(ContrastiveModel):
    """LightGCN, contrasted on two noisy passes."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(ContrastiveModel.Settings):
        noise: float = setting(0.1, "Length of the noise added to each hop, ε.", search=Around(3))

    settings: Settings

    def make_conv(self, dim: int) -> SimGCLConv:
        return SimGCLConv(self.settings.noise, shared_noise=True)

    def make_encoder(self) -> Encoder:
        return SimGCLEncoder(self.make_convs())


class XSimGCL(SimGCL):
    """SimGCL in one pass, contrasted with a layer."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(SimGCL.Settings):
        contrast_layer: int = setting(1, "The layer that the output is contrasted with.")

        def check(self, given: Collection[str]) -> None:
            if self.contrast_layer > self.hops:
                raise UsageError(f"contrast_layer must be at most the {self.hops} hops.")
            super().check(given)

    settings: Settings

    def make_encoder(self) -> Encoder:
        return XSimGCLEncoder(self.make_convs(), self.settings.contrast_layer)
