"""A small weighted bipartite graph, in every form that a layer takes."""

import torch
from torch_geometric import EdgeIndex

from graphrec.nn import LightGCNConv, LRGCCFConv, NGCFConv, SimGCLConv
from graphrec.ops.sparse import Adjacency

SOURCES, TARGETS, WIDTH = 6, 5, 3
LAYERS = [LightGCNConv, NGCFConv, LRGCCFConv, SimGCLConv]
FORMS = [
    "edge list",
    "int32",
    "EdgeIndex",
    "unsized EdgeIndex",
    "unsorted EdgeIndex",
    "csr",
    "coo",
    "Adjacency",
]


def build(kind, **options):
    torch.manual_seed(0)
    widths = (WIDTH, WIDTH) if issubclass(kind, NGCFConv) else ()
    return kind(*widths, **options).double().eval()


def sample():
    """Features, and a dense matrix of targets by sources. The last node of each side is alone."""
    torch.manual_seed(1)
    matrix = (torch.rand(TARGETS, SOURCES).double() + 0.5) * (torch.rand(TARGETS, SOURCES) < 0.6)
    matrix[-1], matrix[:, -1] = 0, 0
    x = tuple(torch.randn(n, WIDTH).double().requires_grad_() for n in (SOURCES, TARGETS))
    return x, matrix


def in_form(form, matrix):
    """The arguments `edge_index` and `edge_weight` for this matrix."""
    edges, weight = matrix.nonzero().T.flip(0), matrix[matrix != 0]
    return {
        "edge list": (edges, weight),
        "int32": (edges.int(), weight),
        "EdgeIndex": (EdgeIndex(edges, sparse_size=matrix.T.shape, sort_order="col"), weight),
        "unsized EdgeIndex": (EdgeIndex(edges, sort_order="col"), weight),
        "unsorted EdgeIndex": (EdgeIndex(edges), weight),
        "csr": (matrix.to_sparse_csr(), None),
        "coo": (matrix.to_sparse_coo(), None),
        "Adjacency": (Adjacency(matrix.to_sparse_csr(), matrix.T.to_sparse_csr()), None),
    }[form]
