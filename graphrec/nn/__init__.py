"""Layers and losses for use in any PyTorch Geometric model."""

from graphrec.nn.lightgcn_conv import LightGCNConv
from graphrec.nn.losses import bpr_loss, log_loss
from graphrec.nn.ngcf_conv import NGCFConv

__all__ = ["LightGCNConv", "NGCFConv", "bpr_loss", "log_loss"]
