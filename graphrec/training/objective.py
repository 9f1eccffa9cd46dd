"""The loss of one batch."""

import torch
from torch import Tensor

from graphrec.models.embedding import EmbeddingModel
from graphrec.nn.losses import LOSSES
from graphrec.ops.dense import block_max
from graphrec.ops.sparse import gather_rows
from graphrec.settings.models import TrainedSettings
from graphrec.training.sampler import Batch


def batch_loss(
    model: EmbeddingModel, batch: Batch, settings: TrainedSettings, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The loss, and each node's uses for each positive, by which the L2 penalty weighs it."""
    nodes = [batch.users, batch.positives + model.num_users, batch.candidates + model.num_users]
    vectors = model(dtype)
    rows = gather_rows(vectors, torch.cat([part.flatten() for part in nodes]))
    users, positives, candidates = (
        part.unflatten(0, index.shape)
        for part, index in zip(rows.split([part.numel() for part in nodes]), nodes, strict=True)
    )

    negative = model.head.all_pairs(users, candidates)
    # Outside the graph, to spare a copy: the loss has no slope at -inf anyway.
    negative.data[batch.masked] = -torch.inf
    if settings.hardest_of > 1:
        hardest, chosen = block_max(negative.mT, settings.hardest_of)
        negative, nodes[2] = hardest.mT, nodes[2].gather(1, chosen.flatten(1))
    loss = LOSSES[settings.loss](model.head(users, positives).float(), negative.float())

    # A positive's negatives together count as one use.
    uses = sum(part.flatten().bincount(minlength=len(vectors)) / part.numel() for part in nodes)
    return loss, torch.as_tensor(uses)
