"""From settings and interactions to a fitted model, whether it is trained or solved."""

from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from graphrec.data.interactions import Interactions
from graphrec.errors import GraphrecError
from graphrec.evaluation.evaluator import evaluate
from graphrec.models.base import Model, Scorer
from graphrec.models.embedding import EmbeddingModel
from graphrec.models.table import ModelSpec
from graphrec.progress import OnProgress, silent
from graphrec.settings.models import Settings, TrainedSettings
from graphrec.training.checkpoint import Checkpoint
from graphrec.training.trainer import History, Trainer, Validate

VALIDATION_USERS = 8192  # checks between epochs rank at most this many, always the same ones


@dataclass(frozen=True)
class Fitter:
    """Fits one model with one set of settings, as often as a run needs."""

    spec: ModelSpec
    settings: Settings
    device: torch.device
    checkpoints: Path | None = None
    progress: OnProgress = silent

    def fit(
        self,
        stage: str,
        rows: Interactions,
        validation: Interactions | None = None,
        epochs: int | None = None,
    ) -> tuple[Model, History]:
        """A new model on `rows`. The caller's random state is left as it was."""
        settings = self.settings
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(settings.seed)
            model = self.spec.build(settings, rows.to_graph()).to(self.device)
            if not (isinstance(model, EmbeddingModel) and isinstance(settings, TrainedSettings)):
                return model, History()
            validate = None if validation is None else self._validator(rows, validation)
            trainer = Trainer(model, rows.by_user(self.device), settings, validate, epochs)
            if self.checkpoints is None:
                return model, trainer.fit(stage, self.progress)
            checkpoint = Checkpoint(self.checkpoints / f"{stage.lower()}.safetensors")
            checkpoint.restore(trainer)
            return model, trainer.fit(stage, self.progress, checkpoint.save_if_due)

    def _validator(self, rows: Interactions, validation: Interactions) -> Validate:
        seen, truth = rows.by_user(self.device), validation.by_user()
        users = truth.degree.nonzero().flatten()
        order = torch.randperm(len(users), generator=torch.Generator().manual_seed(0))
        sample = users[order[:VALIDATION_USERS]]

        def validate(scorer: Scorer) -> dict[str, float]:
            metrics = evaluate(scorer, seen, truth, [20], sample)
            return {name: metrics[name] for name in ("recall@20", "ndcg@20")}

        return validate


def require_memory(settings: Settings, rows: Interactions, device: torch.device) -> None:
    """Refuse at once a model whose tables and batch clearly exceed the device's memory."""
    if not isinstance(settings, TrainedSettings):
        return
    nodes, batch = len(rows.users) + len(rows.items), min(settings.batch_size, len(rows))
    candidates = settings.negatives * settings.hardest_of
    # Weights, gradients, Adam's two moments and the best copy; then an output and its gradient
    # for each layer.
    tables = nodes * settings.dim * (5 + 2 * (settings.hops + 1))
    tables += 4 * settings.hops * settings.dim**2 * hasattr(settings, "layer_init")
    step = 2 * batch * (candidates + settings.dim * (2 + candidates / settings.shared_by))
    needed = 4 * (tables + step)
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = psutil.virtual_memory().total
    if needed > memory:
        cure = "--dim or --hops" if tables > step else "--batch-size or --set negatives"
        raise GraphrecError(
            f"This model needs at least {needed / 1e9:,.0f} GB of memory, and the {device.type} "
            f"has {memory / 1e9:,.0f} GB. Lower {cure}."
        )
