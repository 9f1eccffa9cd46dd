"""LightGCN (He et al., 2020). With no hops it is matrix factorisation."""

from typing import Any

from graphrec import EmbeddingModel


class LightGCN(EmbeddingModel):
    """Linear propagation, the mean of all hops."""

    @classmethod
    def preset_name(cls, name: str, settings: Any) -> str:
        return "mf" if name == "lightgcn" and not settings.hops else name
