"""The denominator of a softmax over inner products, in blocks that stay in the cache."""

import math
from typing import Any

import torch
from torch import Tensor

from graphrec.ops.machine import block_size
from graphrec.ops.masks import Mask, of_groups, rule_out

_SCORES_IN_A_BLOCK = 1 << 20


def log_partition(
    left: Tensor, right: Tensor, masked: Mask | None = None, kept: Tensor | None = None
) -> Tensor:
    """`(left @ right.mT).logsumexp(2)` for a batch of pairs of tables, in float32 at least.

    Args:
        left: Groups × rows × features.
        right: Groups × columns × features.
        masked: The products to leave out.
        kept: Groups × columns: how often each column counts. False or 0 leaves it out.
    """
    with torch.autocast(left.device.type, enabled=False):
        return _LogPartition.apply(left, right.to(left.dtype), masked, kept)


class _LogPartition(torch.autograd.Function):
    """It keeps each block's exponentials, so its backward pass is two products and no more.

    To autograd those are constants, so a gradient that will be differentiated is computed afresh.
    """

    @staticmethod
    def forward(
        ctx: Any, left: Tensor, right: Tensor, masked: Mask | None, kept: Tensor | None
    ) -> Tensor:
        exact = torch.promote_types(left.dtype, torch.float32)
        scores = block_size(_SCORES_IN_A_BLOCK, left.device)
        ctx.step = step = max(1, scores // max(1, left.size(1) * right.size(1)))
        if kept is not None:
            offsets = kept.to(left.dtype).log().unsqueeze(1)

        in_bits = left / math.log(2)  # exp2 is twice as fast as exp
        blocks, peaks, sums = [], [], []
        for start in range(0, len(left), step):
            groups = slice(start, start + step)
            block = in_bits[groups] @ right[groups].mT
            if masked is not None:
                rule_out(block, of_groups(masked, groups))
            if kept is not None:
                block += offsets[groups]
            peaks.append(block.amax(2, keepdim=True).nan_to_num_(neginf=0))
            blocks.append(block.sub_(peaks[-1]).exp2_())
            sums.append(block.sum(2, keepdim=True))
        total = torch.cat(sums).to(exact)
        ctx.masked, ctx.kept = masked, kept
        ctx.save_for_backward(left, right, total, *blocks)
        return (total.log2() + torch.cat(peaks)).squeeze(2) * math.log(2)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None, None]:
        left, right, total, *blocks = ctx.saved_tensors
        if torch.is_grad_enabled():
            slopes = _softmax(left, right, ctx.masked, ctx.kept) * grads[0].unsqueeze(2)
            slopes = slopes.to(left.dtype)
            return slopes @ right, slopes.mT @ left, None, None
        scale = (grads[0].unsqueeze(2) / total).masked_fill_(total == 0, 0).to(left.dtype)
        parts = zip(blocks, (left * scale).split(ctx.step), right.split(ctx.step), strict=True)
        for_left, for_right = zip(*((b @ r, b.mT @ w) for b, w, r in parts), strict=True)
        return torch.cat(for_left).mul_(scale), torch.cat(for_right), None, None


def _softmax(left: Tensor, right: Tensor, masked: Mask | None, kept: Tensor | None) -> Tensor:
    """Return each product's share of its row, or zeros for a row with nothing left."""
    scores = left @ right.mT
    if masked is not None:
        rule_out(scores, masked)
    if kept is not None:
        scores = scores + kept.to(scores.dtype).log().unsqueeze(1)
    empty = scores.isneginf().all(2, keepdim=True)
    return scores.masked_fill(empty, 0).softmax(2).masked_fill(empty, 0)
