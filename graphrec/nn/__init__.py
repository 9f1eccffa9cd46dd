"""Layers, heads and losses for use in any PyTorch Geometric model."""

from graphrec.nn.edges import normalize_edges
from graphrec.nn.heads import (
    DotHead,
    GMFHead,
    Head,
    InnerProductHead,
    MLPHead,
    NeuMFHead,
    TwoTowerHead,
)
from graphrec.nn.lightgcn_conv import LightGCNConv
from graphrec.nn.losses import (
    bpr_loss,
    contrast_with_all,
    contrastive_loss,
    hinge_loss,
    log_loss,
    softmax_loss,
    squared_loss,
)
from graphrec.nn.lrgccf_conv import LRGCCFConv
from graphrec.nn.ngcf_conv import NGCFConv
from graphrec.nn.simgcl_conv import SimGCLConv
from graphrec.nn.srgnn_conv import SRGNNConv
from graphrec.ops.dense import join_normalized, table_dropout

__all__ = [
    "DotHead",
    "GMFHead",
    "Head",
    "InnerProductHead",
    "LRGCCFConv",
    "LightGCNConv",
    "MLPHead",
    "NGCFConv",
    "NeuMFHead",
    "SRGNNConv",
    "SimGCLConv",
    "TwoTowerHead",
    "bpr_loss",
    "contrast_with_all",
    "contrastive_loss",
    "hinge_loss",
    "join_normalized",
    "log_loss",
    "normalize_edges",
    "softmax_loss",
    "squared_loss",
    "table_dropout",
]
