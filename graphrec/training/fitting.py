"""From settings and rows to a fitted model, whether it is trained, trained in stages or solved."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch_geometric.data import HeteroData

from graphrec.core.features.schema import Features, Schema
from graphrec.data.examples import Examples, Rows
from graphrec.models import zero_hop
from graphrec.models.base import Model
from graphrec.models.embedding import EmbeddingModel
from graphrec.models.field_model import FieldModel
from graphrec.models.hybrid import Hybrid
from graphrec.models.table import ModelSpec
from graphrec.progress import OnProgress, Progress, silent
from graphrec.settings.models import (
    FieldSettings,
    HybridSettings,
    NeuMFSettings,
    Settings,
    TrainedSettings,
)
from graphrec.training.checkpoint import Checkpoint
from graphrec.training.memory import require_room_to_train
from graphrec.training.objective import LabelObjective, Objective, RankingObjective
from graphrec.training.trainer import History, Trainer, Validate

_MLP_SHARED_BY = 16  # an MLP scores few negatives, so few positives may share them


@dataclass(frozen=True)
class Fitter:
    """Fits one model with one set of settings, as often as a run needs."""

    spec: ModelSpec
    settings: Settings
    device: torch.device
    features: Features = field(default_factory=dict)
    categorical: tuple[str, ...] = ()
    checkpoints: Path | None = None
    progress: OnProgress = silent

    def fit(
        self, stage: str, rows: Rows, validate: Validate | None = None, like: History | None = None
    ) -> tuple[Model, History]:
        """A new model on `rows`, with the choices that validation made in `like`, if given.

        The caller's random state is left as it was.
        """
        settings, graph = self.settings, rows.to_graph()
        epochs = like.kept_epoch if like else None
        if isinstance(settings, FieldSettings):
            graph.schema = Schema.fit(rows, self.features, self.categorical)
        if isinstance(settings, TrainedSettings):
            require_room_to_train(settings, graph, len(rows), self.device)
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(settings.seed)
            model = self.spec.build(settings, graph).to(self.device)
            if isinstance(model, Hybrid) and isinstance(settings, HybridSettings):
                model.solve(self.progress)
                history = self._train(stage, model.trained, settings, rows, validate, epochs)
                history.chosen = (
                    like.chosen if like else self._blend(model, settings, validate, history)
                )
                model.share.fill_(history.chosen["encoder_share"])
                return model, history
            if not (isinstance(model, EmbeddingModel) and isinstance(settings, TrainedSettings)):
                model.solve(self.progress)
                return model, History()
            if isinstance(settings, NeuMFSettings) and settings.pretrain:
                if self._pretrain(stage, model, settings, rows, graph):
                    return model, History(interrupted=True)
                settings = _joint_stage(settings)
            return model, self._train(stage, model, settings, rows, validate, epochs)

    def _train(
        self,
        stage: str,
        model: EmbeddingModel,
        settings: TrainedSettings,
        rows: Rows,
        validate: Validate | None = None,
        epochs: int | None = None,
    ) -> History:
        if settings.init_hops:
            model.smooth_start()
        objective: Objective
        if isinstance(rows, Examples):
            assert isinstance(model, FieldModel)
            objective = LabelObjective(model, rows, settings)
        else:
            objective = RankingObjective(model, rows, settings)
        trainer = Trainer(objective, settings, validate, epochs)
        if self.checkpoints is None:
            return trainer.fit(stage, self.progress)
        checkpoint = Checkpoint(self.checkpoints / f"{stage.lower()}.safetensors")
        checkpoint.restore(trainer)
        return trainer.fit(stage, self.progress, checkpoint.save_if_due)

    def _blend(
        self, model: Hybrid, settings: HybridSettings, validate: Validate | None, history: History
    ) -> dict[str, float]:
        """The encoder's share that validates best; the middle one if validation cannot say."""
        shares, figures = sorted(settings.encoder_share), {}
        try:
            for share in shares if validate and len(shares) > 1 and not history.interrupted else ():
                assert validate
                model.share.fill_(share)
                figures[share] = next(iter(validate(model.scorer()).values()))
                self.progress(Progress("Choosing the blend", len(figures), len(shares)))
        except KeyboardInterrupt:
            history.interrupted, figures = True, {}
        best = max(figures, key=figures.__getitem__, default=shares[len(shares) // 2])
        return {"encoder_share": best}

    def _pretrain(
        self,
        stage: str,
        joint: EmbeddingModel,
        settings: NeuMFSettings,
        rows: Rows,
        graph: HeteroData,
    ) -> bool:
        """Train GMF and an MLP on fixed schedules and join them. True if Ctrl-C cut that short."""
        for_mlp = _mlp_stage(settings)
        gmf = zero_hop.gmf(settings, graph).to(self.device)
        mlp = zero_hop.mlp(for_mlp, graph).to(self.device)
        alpha = 1.0
        interrupted = self._train(f"{stage} GMF", gmf, settings, rows).interrupted
        if not interrupted:
            alpha, interrupted = (
                settings.alpha,
                self._train(f"{stage} MLP", mlp, for_mlp, rows).interrupted,
            )
        zero_hop.join_pretrained(joint, gmf, mlp, alpha)
        return interrupted


def _mlp_stage(settings: NeuMFSettings) -> NeuMFSettings:
    return replace(
        settings,
        dim=settings.mlp_dim,
        lr=settings.mlp_lr,
        l2=settings.mlp_l2,
        layer_lr=settings.mlp_layer_lr,
        negatives=settings.mlp_negatives,
        negative_weight=1.0,
        hardest_of=1,
        shared_by=min(settings.shared_by, _MLP_SHARED_BY),
    )


def _joint_stage(settings: NeuMFSettings) -> NeuMFSettings:
    """Plain SGD, as in the paper: Adam's moments belong to the two separate models."""
    return replace(
        _mlp_stage(settings),
        optimizer="sgd",
        init_hops=0,
        layer_lr=1.0,
        lr=settings.joint_lr,
        epochs=settings.joint_epochs,
        check_every=1,
    )
