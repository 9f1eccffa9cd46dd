"""A loss of your own, with one of graphrec's encoders.

python examples/own_loss.py
graphrec train ngcf --dataset demo --loss examples/own_loss.py:SquaredHinge
"""

import torch

import graphrec
from graphrec.training import Batch, Encoded


class SquaredHinge(graphrec.Loss):
    """The square of the amount by which a positive fails to beat a negative by 1."""

    def __call__(self, batch: Batch, encoded: Encoded) -> torch.Tensor:
        positive, negative = self.scores(batch, encoded)
        return (1 - positive.unsqueeze(-1) + negative).relu().square().mean()


if __name__ == "__main__":
    run = graphrec.train("lightgcn", "demo", loss=SquaredHinge, epochs=3, dim=32, patience=0)
    recall = run.metrics["recall@20"]
    print(f"recall@20 {recall:.4f}")
