"""The pairs of a batch that may not meet, among groups × rows × columns.

A CPU is fastest with a list of them. A GPU takes a dense mask, as the length of a list would have
to be read back from it in every step.
"""

import torch
from torch import Tensor

Places = tuple[Tensor, Tensor, Tensor]  # (group, row, column), in the order of the groups
Mask = Places | Tensor


def rule_out(scores: Tensor, mask: Mask) -> None:
    if isinstance(mask, Tensor):
        scores.masked_fill_(mask, -torch.inf)
    else:
        scores[mask] = -torch.inf


def of_groups(mask: Mask, groups: slice) -> Mask:
    """Take the mask of some consecutive groups, and number those from 0."""
    if isinstance(mask, Tensor):
        return mask[groups]
    bounds = torch.searchsorted(mask[0], mask[0].new_tensor([groups.start, groups.stop]))
    group, row, column = (part[slice(*bounds.tolist())] for part in mask)
    return group - groups.start, row, column
