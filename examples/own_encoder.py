"""An encoder of your own, trained and measured by graphrec.

python examples/own_encoder.py
"""

import torch

import graphrec
from graphrec.models import AdjacencyEncoder


class WeightedLayers(AdjacencyEncoder):
    """A sum of the layers, with a learned weight for each."""

    abilities = frozenset({"attach", "linear"})  # so that `explain` works, and is exact

    def __init__(self, convs: list[torch.nn.Module]) -> None:
        super().__init__(convs)
        self.logits = torch.nn.Parameter(torch.zeros(self.hops + 1))

    def readout(self, layers: list[torch.Tensor]) -> torch.Tensor:
        return torch.stack(layers, -1) @ self.logits.softmax(0)


class WeightedLightGCN(graphrec.EmbeddingModel):
    """LightGCN, which learns how much each hop counts."""

    def make_encoder(self) -> graphrec.Encoder:
        return WeightedLayers(self.make_convs())


run = graphrec.train(WeightedLightGCN, "demo", epochs=3, dim=32, patience=0)
recall = run.metrics["recall@20"]
print(f"recall@20 {recall:.4f}")
print(run.explain("u17", "tea-0"))
