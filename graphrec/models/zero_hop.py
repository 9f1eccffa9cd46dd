"""MF, GMF, MLP, NeuMF and two towers: one head each, over no hops unless asked."""

from dataclasses import replace

import torch
from torch_geometric.data import HeteroData

from graphrec.models.embedding import EmbeddingModel
from graphrec.models.encoder import Encoder, SideBySide
from graphrec.models.lightgcn import LightGCNEncoder
from graphrec.models.ngcf import NGCFEncoder
from graphrec.nn import DotHead, GMFHead, MLPHead, NeuMFHead, TwoTowerHead
from graphrec.settings.models import (
    HeadSettings,
    MFSettings,
    MLPSettings,
    NeuMFSettings,
    TwoTowerSettings,
)


def _encoder(settings: HeadSettings) -> Encoder:
    return NGCFEncoder(settings) if settings.encoder == "ngcf" else LightGCNEncoder(settings.hops)


@torch.no_grad()
def _start_tower(head: MLPHead, settings: MLPSettings) -> None:
    """From random weights, a tower spends most of its training on learning to compare p with q.

    `distance` starts it near -‖p - q‖₁ instead: each two of the first units hold ±(p - q) for one
    entry, and the later layers add them up. Every weight is then trained as usual.
    """
    if settings.tower_init == "random":
        return
    first, *middle, last = (m for m in head.modules() if isinstance(m, torch.nn.Linear))
    for weight in head.parameters():
        weight.mul_(0.1)
    units, channels = torch.arange(first.out_features), first.in_features // 2
    entry, sign = units // 2 % channels, 1.0 - 2 * (units % 2)
    first.weight[units, entry] += sign
    first.weight[units, channels + entry] -= sign
    for layer in middle:
        inputs = torch.arange(layer.in_features)
        layer.weight[inputs // 2 % layer.out_features, inputs] += 1
    last.weight.sub_(1)
    last.bias.add_(0.5 * first.out_features * settings.init_std)  # about the mean distance


def mf(settings: MFSettings, graph: HeteroData) -> EmbeddingModel:
    return EmbeddingModel(settings, graph, _encoder(settings), DotHead(settings.biases))


def gmf(settings: HeadSettings, graph: HeteroData) -> EmbeddingModel:
    encoder = _encoder(settings)
    return EmbeddingModel(settings, graph, encoder, GMFHead(encoder.width(settings.dim)))


def mlp(settings: MLPSettings, graph: HeteroData) -> EmbeddingModel:
    encoder = _encoder(settings)
    head = MLPHead(encoder.width(settings.dim), settings.hidden)
    _start_tower(head, settings)
    return EmbeddingModel(settings, graph, encoder, head)


def two_tower(settings: TwoTowerSettings, graph: HeteroData) -> EmbeddingModel:
    encoder = _encoder(settings)
    head = TwoTowerHead(encoder.width(settings.dim), settings.hidden)
    return EmbeddingModel(settings, graph, encoder, head)


def neumf(settings: NeuMFSettings, graph: HeteroData) -> EmbeddingModel:
    dims = [settings.dim, settings.mlp_dim]
    encoders = [_encoder(replace(settings, dim=dim)) for dim in dims]
    for_gmf, for_mlp = (each.width(dim) for each, dim in zip(encoders, dims, strict=True))
    head = NeuMFHead(for_gmf, for_mlp, settings.hidden)
    _start_tower(head.mlp, settings)
    return EmbeddingModel(settings, graph, SideBySide(encoders, dims), head, sum(dims))


@torch.no_grad()
def join_pretrained(
    joint: EmbeddingModel, first: EmbeddingModel, second: EmbeddingModel, alpha: float
) -> None:
    """Start NeuMF from a trained GMF and MLP, with h = [α · h_GMF; (1 - α) · h_MLP]."""
    head, encoder = joint.head, joint.encoder
    assert isinstance(head, NeuMFHead)
    assert isinstance(encoder, SideBySide)
    joint.embedding.copy_(torch.cat([first.embedding, second.embedding], 1))
    for part, source in zip(encoder.parts, (first, second), strict=True):
        part.load_state_dict(source.encoder.state_dict())
    head.gmf.load_state_dict(first.head.state_dict())
    head.mlp.load_state_dict(second.head.state_dict())
    for last_layer, share in ((head.gmf, alpha), (head.mlp.tower.rest[-1], 1 - alpha)):
        for weight in last_layer.parameters():
            weight.mul_(share)
