"""Adam or SGD, with the schedule and the scaling that very large batches need."""

import torch
from torch import Tensor

from graphrec.errors import UsageError
from graphrec.settings.base import EmbeddingSettings
from graphrec.training.objective import Trainable


def rate_factor(step: int, total: int, settings: EmbeddingSettings) -> float:
    """Compute the rate's factor: a linear warm-up, a plateau, and a linear fall."""
    rising = (step + 1) / max(settings.warmup, 1)
    falling = (total - step) / (settings.decay * total) if settings.decay else 1.0
    return min(1.0, rising, falling)


class Optimizer:
    def __init__(self, model: Trainable, total_steps: int) -> None:
        self.settings, self.total_steps = model.settings, total_steps
        settings = model.settings
        self.embedding = model.embedding
        others = [weight for weight in model.parameters() if weight is not model.embedding]
        groups: list[dict] = [
            {"params": [self.embedding], "weight_decay": model.weight_decay},
            {"params": others},
        ]
        kind = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.SGD
        self.inner = kind(groups, fused=True)
        # With small batches Adam moves rare nodes less, which regularises them. Large batches
        # touch every node in every step and lose that; scaling by degree gives it back.
        degree = model.degrees.clamp_min(1)
        self.reach = self.embedding.new_ones(len(self.embedding), 1)
        self.reach[: len(degree), 0] = (degree / degree.mean()) ** settings.degree_power

    @torch.no_grad()
    def step(self, step: int, uses: Tensor) -> None:
        """Apply the gradients, adding that of ½ · l2 · uses · ‖embedding‖² for each row."""
        settings, embedding = self.settings, self.embedding
        rate = settings.lr * rate_factor(step, self.total_steps, settings)
        for group, factor in zip(self.inner.param_groups, (1, settings.layer_lr), strict=True):
            group["lr"] = rate * factor
        if embedding.grad is None:
            raise UsageError("The loss does not depend on the embeddings, so it cannot train them.")
        embedding.grad.addcmul_(embedding, uses.unsqueeze(1), value=settings.l2)

        before = embedding.clone() if settings.degree_power else None
        self.inner.step()
        if before is not None:
            torch.lerp(before, embedding, self.reach, out=embedding)
        self.inner.zero_grad()

    def state(self) -> dict[str, Tensor]:
        """Return Adam's moments by name, for a checkpoint."""
        moments = self.inner.state_dict()["state"]
        return {f"{n}.{key}": value for n in moments for key, value in moments[n].items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for name, value in state.items():
            number, key = name.split(".")
            moments.setdefault(int(number), {})[key] = value
        self.inner.load_state_dict(self.inner.state_dict() | {"state": moments})
