"""SL@K, a softmax loss that is aimed at the top K (Yang et al., KDD 2025)."""

import torch
from torch import Tensor

from graphrec import Loss
from graphrec.ops.softmax import log_partition
from graphrec.ops.sparse import pointers, sampled_products
from graphrec.training import Batch, Encoded

_USERS_IN_A_BLOCK = 4096


class SoftmaxAtKLoss(Loss):
    """σ((c_ui - β_u) / τ_w) · log Σ_j exp((c_uj - c_ui) / τ), for the cosines c.

    β_u is the cosine that an item needs to be among the user's best K. It starts at 0.
    """

    reads = ("temperature", "slk_k", "slk_temperature", "slk_every")
    cosines = True

    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        settings = self.settings
        users, positives, candidates = self.directions(encoded.table, encoded.nodes(batch))
        negatives = log_partition(users / settings.temperature, candidates, batch.masked)
        cosines = (users * positives).sum(2).to(negatives.dtype)
        lead = cosines - self.model.get_buffer("top_k_cosine")[batch.users]
        ranks = (negatives - cosines / settings.temperature).nan_to_num(neginf=0)
        return (torch.sigmoid(lead / settings.slk_temperature) * ranks).mean()

    def buffers(self) -> dict[str, Tensor]:
        return {"top_k_cosine": torch.zeros(self.model.num_users)}

    @torch.no_grad()
    def buffers_after(self, epoch: int) -> dict[str, Tensor]:
        if epoch % self.settings.slk_every:
            return {}
        table = self.model.eval()()
        nodes = torch.arange(len(table), device=table.device).tensor_split([self.model.num_users])
        users, items = self.directions(table, list(nodes))
        order = torch.randperm(len(items), generator=torch.Generator().manual_seed(epoch))
        drawn = order[: self.settings.negatives].to(table.device)
        return {"top_k_cosine": self._kth_best(users, items, drawn)}

    def _kth_best(self, users: Tensor, items: Tensor, drawn: Tensor) -> Tensor:
        """Find each user's K-th best cosine, or their last, among their own and the drawn items."""
        own, k = self.model.edges.by_user(users.device), self.settings.slk_k
        blocks = [
            (block @ items[drawn].T).topk(min(k, len(drawn)))
            for block in users.split(_USERS_IN_A_BLOCK)
        ]
        best, places = (torch.cat(parts) for parts in zip(*blocks, strict=True))
        asking = torch.arange(len(users), device=users.device).unsqueeze(1).expand_as(best)
        unseen = ~own.contains(asking, drawn[places])  # or they would count twice

        owners = torch.cat([torch.repeat_interleave(own.degree), asking[unseen]])
        of_own = sampled_products(own.rowptr.int(), own.col, users, items)
        cosines = torch.cat([of_own, best[unseen]])
        cosines, order = cosines.sort(descending=True)
        cosines = cosines[owners[order].argsort(stable=True)]  # by user, the best first
        starts = pointers(owners, len(users))
        return cosines[starts[:-1] + starts.diff().clamp_max(k) - 1]
