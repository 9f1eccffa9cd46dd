"""The base of the losses that `--loss` names: graphrec's own, and its users'."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from graphrec.models.embedding.recipes import power_of_two
from graphrec.nn.heads import DotHead, Head
from graphrec.ops.dense import block_max, unit_rows
from graphrec.ops.machine import computing_in
from graphrec.ops.masks import Mask, of_groups, rule_out
from graphrec.ops.sparse import known_products
from graphrec.settings.base import RankingSettings, Shape
from graphrec.training.batch import Batch, Encoded, rows_of
from graphrec.training.objective import TrainableOnPairs

_SPARSE_FROM = 8  # candidates for each negative, from which it pays to skip the others' gradient
_PAIRS_IN_A_BLOCK = 4096  # so that their rows and scores stay in the cache


class Loss(ABC):
    """Compares a batch's positives with its negatives, for any encoder and head.

    Define `__call__`, and give the class as `loss`. A loss learns no weights of its own. What it
    must remember between epochs goes into `buffers`.

    Attributes:
        reads: The settings of the built-in losses that it uses, such as `temperature`. Giving any
            other of them is an error, and `tune` leaves those alone.
        cosines: Whether it compares cosines. The model then ranks by them too, and its head must
            be an inner product.
        reads_batch_only: Whether it uses the batch's numbers only to look up rows of `encoded`,
            and uses no other row. Training may then encode fewer nodes, under other numbers.
        model: The `EmbeddingModel` that it trains.
        settings: That model's `RankingSettings`.

    Example:
        >>> class Exponential(graphrec.Loss):
        ...     def __call__(self, batch, encoded):
        ...         positive, negative = self.scores(batch, encoded)
        ...         return (negative - positive.unsqueeze(-1)).exp().mean()
        >>> graphrec.train("mf", "demo", loss=Exponential, epochs=1).report["settings"]["loss"]
        'Exponential'
    """

    reads: ClassVar[tuple[str, ...]] = ()
    cosines: ClassVar[bool] = False
    reads_batch_only: ClassVar[bool] = False

    def __init__(self, model: TrainableOnPairs) -> None:
        self.model = model
        self.settings = model.settings.ranking

    @abstractmethod
    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        """Return one number to minimise: a mean over the batch's groups. L2 is added for you."""

    @classmethod
    def recipe(cls, settings: RankingSettings, shape: Shape) -> dict[str, Any]:
        """Return the negatives, rates and penalties that suit it, for data with no preset.

        By default they are those of `bpr`, or with `cosines` those of `slk`.
        """
        if cls.cosines:
            return {"negatives": 512, "lr": 0.03, "l2": 1e-3}
        # The larger the catalogue, the fewer of its items are worth telling from a positive.
        hardest_of = power_of_two(shape.items / 350, 1, 64)
        drawn = {"negatives": power_of_two(128 / hardest_of, 4, 32), "hardest_of": hardest_of}
        if settings.hops:
            return drawn | {"lr": 0.05, "l2": 5e-3}
        # Nothing smooths the embeddings but the penalty.
        return drawn | {"draw": "users", "lr": 0.03, "l2": 2e-2}

    def buffers(self) -> dict[str, Tensor]:
        """Return what it remembers, as that stands before training. By default it is nothing.

        Each tensor becomes a buffer of the model, so that a checkpoint has it. Read it with
        `self.model.get_buffer(name)`.
        """
        return {}

    def buffers_after(self, epoch: int) -> dict[str, Tensor]:
        """Return those buffers that change at the end of this epoch, which counts from 1."""
        return {}

    def scores(self, batch: Batch, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """Score the batch with the model's head. Each negative is the best of `hardest_of`.

        Returns:
            The float32 scores of the positives, of shape (groups, group size), and of their
                negatives, (groups, group size, `negatives`). A masked negative has -inf.
        """
        sparse = is_plain_product(self.model.head) and self.settings.hardest_of >= _SPARSE_FROM
        score = self._sparse_scores if sparse else self._dense_scores
        positive, negative, chosen = score(encoded.table, encoded.nodes(batch), batch.masked)
        encoded.negatives = chosen - encoded.first_item
        return positive, negative

    def directions(self, table: Tensor, nodes: list[Tensor]) -> list[Tensor]:
        """Look up unit vectors, whose products are cosines. It is for a loss with `cosines`.

        Args:
            table: The final vectors, such as `encoded.table`.
            nodes: Rows of users, and then any tensors of rows of items, as `encoded.nodes` gives.
        """
        head: Any = self.model.head
        users, *items = rows_of(table, nodes)
        with computing_in(table.dtype, table.device):
            mapped = [head.map_users(users), *map(head.map_items, items)]
        return [unit_rows(rows) for rows in mapped]

    def _dense_scores(
        self, table: Tensor, nodes: list[Tensor], masked: Mask
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scores of the positives and of their negatives, and those negatives' rows."""
        users, positives, candidates = rows_of(table, nodes)
        with computing_in(table.dtype, table.device):
            positive = self.model.head(users, positives)
            negative = self.model.head.all_pairs(users, candidates)

        # Outside autograd, to spare a copy: no loss has a gradient at -inf anyway.
        rule_out(negative.data, masked)
        chosen = nodes[2]
        if self.settings.hardest_of > 1:
            hardest, places = block_max(negative.mT, self.settings.hardest_of)
            negative = hardest.mT
            chosen = chosen.gather(1, places.flatten(1)).view(places.shape).mT
        return positive.float(), negative.float(), chosen

    def _sparse_scores(
        self, table: Tensor, nodes: list[Tensor], masked: Mask
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the same for a dot product, with a backward pass over the chosen pairs alone."""
        users, positives, _ = nodes
        groups, group_size = users.shape
        step = max(1, _PAIRS_IN_A_BLOCK // group_size) if table.is_cpu else groups
        blocks = []
        for start in range(0, groups, step):
            block = slice(start, start + step)
            rows = [part[block] for part in nodes]
            blocks.append(self._dense_scores(table.detach(), rows, of_groups(masked, block)))
        positive, negative, chosen = map(torch.cat, zip(*blocks, strict=True))

        items = torch.cat([positives.unsqueeze(2), chosen], 2)
        scores = torch.cat([positive.unsqueeze(2), negative], 2)
        scores = known_products(table, users.unsqueeze(2), items, scores)
        return scores[..., 0], scores[..., 1:], chosen


def is_plain_product(head: Head) -> bool:
    return type(head) is DotHead and head.bias is None
