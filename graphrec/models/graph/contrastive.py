"""What SGL, SimGCL and XSimGCL share: a ranking loss, plus a contrast between two views."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from graphrec import Around, EmbeddingModel, RankingSettings, Shape, redefault, setting
from graphrec.models import Footprint
from graphrec.nn import contrastive_loss
from graphrec.training import Batch, Encoded, rows_of

_RECIPE: dict[str, Any] = {"draw": "edges", "shared_by": 256, "negatives": 16}
_RECIPE |= {"lr": 0.03, "layer_lr": 0.1, "l2": 1e-4}


class ContrastiveModel(EmbeddingModel):
    """Adds InfoNCE over the distinct users of each group of positives, and over its items.

    The `views` of its encoder give the vectors that rank, and then the two that are contrasted.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(RankingSettings):
        hops: int = redefault(RankingSettings, "hops", 3, least=1)
        contrast_weight: float = setting(
            0.2, "Weight of the contrastive loss, λ.", search=Around(10)
        )
        contrast_temperature: float = setting(
            0.2, "The contrast's cosines are divided by this.", least=1e-3, search=Around(2)
        )
        contrast_size: int = setting(
            1024, "Positives whose distinct users, and items, are contrasted together.", least=2
        )

    settings: Settings

    def loss(self, batch: Batch, encoded: Encoded) -> Tensor:
        settings = self.settings
        ranking = super().loss(batch, encoded)
        size = min(settings.contrast_size, batch.users.numel())
        sides = encoded.nodes(batch)[:2]
        groups = [side.flatten().unfold(0, size, size).sort().values for side in sides]
        first, second = (rows_of(view, groups) for view in encoded.views)
        users, items = (
            contrastive_loss(one, other, settings.contrast_temperature, _first_of_each(nodes))
            for one, other, nodes in zip(first, second, groups, strict=True)
        )
        return ranking + settings.contrast_weight * (users + items)

    @property
    def loss_reads_batch_only(self) -> bool:
        return type(self).loss is ContrastiveModel.loss

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        recipe = super().recipe(settings, shape) if settings.compares_cosines else _RECIPE
        # The contrast pushes all nodes apart, and among few nodes many of them belong together.
        weight = min(0.2, (shape.users + shape.items) / 2e5)
        return recipe | {"contrast_weight": float(f"{weight:.1g}")}

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        return Footprint(settings.dim, for_each_row=settings.contrast_size / 2)


def _first_of_each(ordered: Tensor) -> Tensor:
    """Mark the first of each run of equal nodes, in every row."""
    return ordered.diff(prepend=ordered[:, :1] - 1) != 0
