"""SimGCL (Yu et al., 2022) and XSimGCL (Yu et al., 2023): noise in place of dropped edges."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from graphrec.errors import UsageError
from graphrec.models.embedding.encoder import Encoder
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.graph.contrastive import ContrastiveModel
from graphrec.nn import SimGCLConv
from graphrec.ops.dense import add_shared_noise, signed_noise, with_slope_of
from graphrec.ops.focus import Disturb, Focus
from graphrec.settings.fields import Around, setting


class SimGCLEncoder(Encoder):
    """The mean of layers 1 to L. It ranks by a pass without noise, and contrasts two with it."""

    linear = focuses = True

    def __init__(self, settings: "SimGCL.Settings") -> None:
        super().__init__(
            [
                SimGCLConv(settings.noise, normalize=False, shared_noise=True)
                for _ in range(settings.hops)
            ]
        )
        self.noise = settings.noise

    def readout(self, layers: list[Tensor]) -> Tensor:
        return sum(layers[2:], layers[1]) / self.hops

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        """Noise has no slope, so all three passes share the backward pass of the clean one."""
        first = graph.spread(x)
        clean = graph.mean_of_hops(first, self.hops - 1)
        noisy = [self._noisy_output(first.detach(), graph) for _ in range(2)]
        return [clean, *(with_slope_of(clean, view) for view in noisy)]

    def views_at(self, x: Tensor, focus: Focus) -> list[Tensor]:
        passes = focus.layers(x, self.hops, [None, *[self._noise_for(x)] * 2])
        return [self.readout(list(layers)) for layers in passes]

    def _noise_for(self, x: Tensor) -> Disturb:
        return partial(add_shared_noise, length=self.noise, size=len(x))

    def _noisy_output(self, first: Tensor, graph: NormalizedGraph) -> Tensor:
        """What the layers give in training, from the first hop that all passes have in common."""
        total = layer = signed_noise(first, self.noise, shared=True).add_(first)
        for _ in range(self.hops - 1):
            layer = graph.spread(layer)
            total += layer.add_(signed_noise(layer, self.noise, shared=True))
        return total.div_(self.hops)


class XSimGCLEncoder(SimGCLEncoder):
    """One noisy pass does both: its output ranks, and is contrasted with one of its layers."""

    def __init__(self, settings: "XSimGCL.Settings") -> None:
        super().__init__(settings)
        self.contrast_layer = settings.contrast_layer

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        return self._views_in(self.layers(x, graph))

    def views_at(self, x: Tensor, focus: Focus) -> list[Tensor]:
        return self._views_in(list(focus.layers(x, self.hops, [self._noise_for(x)])[0]))

    def _views_in(self, layers: list[Tensor]) -> list[Tensor]:
        output = self.readout(layers)
        return [output, output, layers[self.contrast_layer]]


class SimGCL(ContrastiveModel):
    """LightGCN, contrasted on two noisy passes."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(ContrastiveModel.Settings):
        noise: float = setting(0.1, "Length of the noise added to each hop, ε.", search=Around(3))

    settings: Settings

    def make_encoder(self) -> Encoder:
        return SimGCLEncoder(self.settings)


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
        return XSimGCLEncoder(self.settings)
