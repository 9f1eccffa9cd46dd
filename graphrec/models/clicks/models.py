"""LR, FM (Rendle, 2010), Wide & Deep (Cheng et al., 2016) and DeepFM (Guo et al., 2017)."""

from dataclasses import dataclass
from typing import Any

from graphrec.models.clicks.field_model import FieldModel
from graphrec.models.embedding import recipes
from graphrec.models.embedding.footprint import Footprint
from graphrec.nn.field_head import FieldHead
from graphrec.settings.base import Shape
from graphrec.settings.fields import Range, setting


class LR(FieldModel):
    """Clicks: logistic regression over fields."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(FieldModel.Settings):
        dim: int = setting(0, "A linear model has no embeddings.")

        def unused(self) -> dict[str, str]:
            return super().unused() | {"dim": "in a linear model"}

    rate, prior = 0.05, 1


class FM(FieldModel):
    """Clicks: a factorisation machine."""

    pairwise = True


class WideDeep(FieldModel):
    """Clicks: a linear term and an MLP.

    Its wide part has no hand-made crosses.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(FieldModel.Settings):
        hidden: tuple[int, ...] = setting((64, 32), "Widths of the MLP's layers.", least=1)
        dropout: float = setting(
            0.0, "Share of each MLP layer's output dropped.", most=0.99, search=Range(0, 0.5)
        )

    settings: Settings

    def make_head(self) -> FieldHead:
        fields, settings = len(self.schema.fields), self.settings
        return FieldHead(fields, settings.dim, self.pairwise, settings.hidden, settings.dropout)

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        return super().recipe(settings, shape) if shape.labelled else recipes.FEW_NEGATIVES

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        return super().footprint(settings).with_tower(settings.hidden)


class DeepFM(WideDeep):
    """Clicks: FM and an MLP on shared embeddings."""

    pairwise = True
