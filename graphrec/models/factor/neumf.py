"""NeuMF (He et al., 2017): GMF and an MLP, each on its own columns of the table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from graphrec import Around, Encoder, Events, FitContext, History, Range, Shape, setting
from graphrec.models import Footprint, NormalizedGraph
from graphrec.models.factor.models import GMF, MLP, HeadModel, start_tower, tower_for
from graphrec.nn import NeuMFHead

_MLP_SHARED_BY = 16  # an MLP scores few negatives, so few positives may share them
_STAGED = ("alpha", "mlp_lr", "mlp_layer_lr", "mlp_l2", "mlp_negatives", "joint_epochs", "joint_lr")


class SideBySide(Encoder):
    """Several encoders with the same hops, each on its own columns of the table."""

    abilities = frozenset({"attach"})

    def __init__(self, parts: list[Encoder], dims: list[int]) -> None:
        super().__init__([])
        self.parts = parts
        self.dims = dims
        self.registered = torch.nn.ModuleList(parts)  # under the name that stored runs have
        self.hops = parts[0].hops

    def _split(self, layers: list[Tensor]) -> Iterator[tuple[Encoder, list[Tensor]]]:
        """Pair each encoder with its own columns of these layers."""
        columns = [layer.split(self.dims, 1) for layer in layers]
        for number, part in enumerate(self.parts):
            yield part, [layer[number].contiguous() for layer in columns]

    def layers(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        stacks = [part.layers(own[0], graph) for part, own in self._split([x])]
        return [torch.cat(layer, 1) for layer in zip(*stacks, strict=True)]

    def readout(self, layers: list[Tensor]) -> Tensor:
        return torch.cat([part.readout(own) for part, own in self._split(layers)], 1)

    def attach(
        self, x: Tensor, neighbors: list[Tensor], weights: Tensor, strength: float
    ) -> Tensor:
        parts = self._split([x, *neighbors])
        attached = [part.attach(own[0], own[1:], weights, strength) for part, own in parts]
        return torch.cat(attached, 1)


class NeuMF(HeadModel):
    """GMF and MLP, pre-trained and joined.

    `dim`, `lr`, `l2` and the sampler's settings are the GMF's, or from scratch the whole model's.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(MLP.Settings):
        mlp_dim: int = setting(64, "Width of the MLP's own embeddings.", least=1)
        pretrain: bool = setting(True, "Train GMF and MLP first, join them, and go on with SGD.")
        alpha: float = setting(0.5, "GMF's share in the joined score.", most=1, search=Range(0, 1))
        mlp_lr: float = setting(
            0.02, "Learning rate of the MLP's pre-training.", least=1e-12, search=Around(4)
        )
        mlp_layer_lr: float = setting(0.1, "Rate of its tower, as a multiple of mlp_lr.")
        mlp_l2: float = setting(
            8e-3, "Penalty on the MLP's embeddings in pre-training.", search=Around(10)
        )
        mlp_negatives: int = setting(4, "Negatives for a positive, once the MLP joins.", least=1)
        joint_epochs: int = setting(2, "Epochs of SGD after joining.", least=1)
        joint_lr: float = setting(0.01, "Learning rate of SGD after joining.", least=1e-12)

        def unused(self) -> dict[str, str]:
            idle = () if self.pretrain else _STAGED
            return super().unused() | dict.fromkeys(idle, "from scratch")

    settings: Settings
    encoder: SideBySide
    head: NeuMFHead

    def make_encoder(self) -> SideBySide:
        dims = [self.settings.dim, self.settings.mlp_dim]
        return SideBySide([self._encoder_of_width(dim) for dim in dims], dims)

    def make_head(self) -> NeuMFHead:
        parts = zip(self.encoder.parts, self.encoder.dims, strict=True)
        for_gmf, for_mlp = (part.width(dim) for part, dim in parts)
        head = NeuMFHead(for_gmf, for_mlp, self.settings.hidden)
        start_tower(head.mlp, self.settings)
        return head

    def table_shape(self) -> tuple[int, int]:
        return self.num_nodes, sum(self.encoder.dims)

    def warm_start(self, old: Self) -> None:
        """The joint stage is too gentle to learn new rows, so a pre-trained model refits."""
        if not self.settings.pretrain:
            super().warm_start(old)

    def fit(self, events: Events, context: FitContext) -> History:
        settings = self.settings
        if not settings.pretrain:
            return super().fit(events, context)
        gmf = GMF(settings, events).to(context.device)
        mlp = MLP(_mlp_stage(settings), events).to(context.device)
        # Both stages run this model's own layers, so that a hook or a subclass's layer counts.
        for stage, part in zip((gmf, mlp), self.encoder.parts, strict=True):
            if type(self).make_conv is HeadModel.make_conv:  # a stage draws its own first weights
                part.load_state_dict(stage.encoder.state_dict())
            stage.encoder = part
        first = gmf.fit(events, context.stage("GMF", validate=False))
        if not first.interrupted:
            mlp.fit(events, context.stage("MLP", validate=False))
        self.join(gmf, mlp, 1.0 if first.interrupted else settings.alpha)
        if context.outcome.interrupted:
            return History(interrupted=True, sampler=first.sampler, precision=first.precision)
        try:
            self.settings = _joint_stage(settings)
            return replace(super().fit(events, context), sampler=first.sampler)
        finally:
            self.settings = settings

    @torch.no_grad()
    def join(self, gmf: GMF, mlp: MLP, alpha: float) -> None:
        """Start from a trained GMF and MLP, with h = [α · h_GMF; (1 - α) · h_MLP]."""
        head = self.head
        self.embedding.copy_(torch.cat([gmf.embedding, mlp.embedding], 1))
        for part, source in zip(self.encoder.parts, (gmf, mlp), strict=True):
            part.load_state_dict(source.encoder.state_dict())
        head.gmf.load_state_dict(gmf.head.state_dict())
        head.mlp.load_state_dict(mlp.head.state_dict())
        for last_layer, share in ((head.gmf, alpha), (head.mlp.tower.rest[-1], 1 - alpha)):
            for weight in last_layer.parameters():
                weight.mul_(share)

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        return super().recipe(settings, shape) | tower_for(settings.mlp_dim)

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        return MLP.footprint(replace(settings, dim=settings.dim + settings.mlp_dim))


def _mlp_stage(settings: NeuMF.Settings) -> NeuMF.Settings:
    return replace(
        settings,
        dim=settings.mlp_dim,
        lr=settings.mlp_lr,
        l2=settings.mlp_l2,
        layer_lr=settings.mlp_layer_lr,
        negatives=settings.mlp_negatives,
        negative_weight=1.0,
        hardest_of=1,
        shared_by=min(settings.shared_by, _MLP_SHARED_BY),
    )


def _joint_stage(settings: NeuMF.Settings) -> NeuMF.Settings:
    """Train on with plain SGD, as in the paper: Adam's moments belong to the separate models."""
    return replace(
        _mlp_stage(settings),
        optimizer="sgd",
        init_hops=0,
        layer_lr=1.0,
        lr=settings.joint_lr,
        epochs=settings.joint_epochs,
        check_every=1,
    )
