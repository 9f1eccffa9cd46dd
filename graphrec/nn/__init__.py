"""Layers, heads and losses for use in any PyTorch Geometric model."""

from graphrec.nn.heads import DotHead, GMFHead, MLPHead, NeuMFHead, TwoTowerHead
from graphrec.nn.lightgcn_conv import LightGCNConv
from graphrec.nn.losses import bpr_loss, hinge_loss, log_loss, squared_loss
from graphrec.nn.ngcf_conv import NGCFConv

__all__ = [
    "DotHead",
    "GMFHead",
    "LightGCNConv",
    "MLPHead",
    "NGCFConv",
    "NeuMFHead",
    "TwoTowerHead",
    "bpr_loss",
    "hinge_loss",
    "log_loss",
    "squared_loss",
]
