"""What MF, GMF, MLP, NeuMF and two towers share: a head of their own, over any hops."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphrec.models.embedding.encoder import Encoder, LightGCNEncoder
from graphrec.models.embedding.footprint import Footprint
from graphrec.models.embedding.model import EmbeddingModel
from graphrec.models.graph.ngcf import NGCF, RECIPE, NGCFEncoder
from graphrec.settings.base import RankingSettings, Shape
from graphrec.settings.fields import redefault, setting


class HeadModel(EmbeddingModel):
    """It has no hops unless asked, and then takes LightGCN's layer or NGCF's."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(NGCF.Settings):
        hops: int = redefault(RankingSettings, "hops", 0)
        encoder: str = setting(
            "lightgcn", "The layer of any hops.", choices=("lightgcn", "ngcf"), before="lightgcn"
        )

        @property
        def uses_ngcf(self) -> bool:
            return self.hops > 0 and self.encoder == "ngcf"

        def unused(self) -> dict[str, str]:
            unused = super().unused() | ({} if self.hops else {"encoder": "without hops"})
            if self.encoder != "ngcf":
                only_ngcf = ("message_dropout", "node_dropout", "layer_init")
                unused |= dict.fromkeys(only_ngcf, "without encoder=ngcf")
            return unused

    def make_encoder(self) -> Encoder:
        return encoder_for(self.settings)

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(shape, given) | (RECIPE if cls.Settings(**given).uses_ngcf else {})

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        return NGCF.footprint(settings)


def encoder_for(settings: Any) -> Encoder:
    return NGCFEncoder(settings) if settings.encoder == "ngcf" else LightGCNEncoder(settings.hops)
