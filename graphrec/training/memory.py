"""A lower bound on the memory that training takes, to refuse early what cannot fit."""

from itertools import pairwise

import torch
from torch_geometric.data import HeteroData

from graphrec.ops.machine import require_memory
from graphrec.ops.team import current_team
from graphrec.settings.models import ContrastiveSettings, TrainedSettings, TwoTowerSettings


def require_room_to_train(
    settings: TrainedSettings, graph: HeteroData, rows: int, device: torch.device
) -> None:
    embeddings = graph.schema.size if "schema" in graph else graph.num_nodes
    dim, hidden = settings.dim + getattr(settings, "mlp_dim", 0), getattr(settings, "hidden", ())
    layers = sum(first * second for first, second in pairwise([dim, *hidden]))
    if settings.uses_ngcf:
        layers += 2 * settings.hops * dim**2
    # Weights, gradients, Adam's two moments and the best copy; then an output and its gradient
    # for each layer.
    model = 5 * (embeddings * dim + layers) + 2 * (settings.hops + 1) * embeddings * dim

    candidates = settings.negatives * settings.hardest_of
    if settings.contrasts_positives:
        candidates = min(settings.shared_by, settings.batch_size, rows)
    for_each_pair = 1 + (0 if isinstance(settings, TwoTowerSettings) else sum(hidden))
    for_each_row = candidates * (for_each_pair + dim / settings.shared_by) + 2 * dim
    if isinstance(settings, ContrastiveSettings):
        for_each_row += min(settings.contrast_size, settings.batch_size, rows) / 2
    step = 2 * min(settings.batch_size, rows) * for_each_row
    cure = "Lower --dim, --hops or any hidden widths." if model > step else "Lower --batch-size."
    require_memory(4 * (model + step) / current_team().size, device, cure)
