"""What the models of sequences share: item embeddings, a softmax on the next item, and training."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events, damped
from graphrec.core.scorer import Scorer
from graphrec.errors import option
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.embedding.recipes import power_of_two
from graphrec.models.ranking_model import RankingModel
from graphrec.models.sequence.scorer import SequenceScorer
from graphrec.ops.machine import computing_in, require_memory
from graphrec.ops.masks import Places
from graphrec.ops.softmax import log_partition
from graphrec.settings.base import EmbeddingSettings, Shape
from graphrec.settings.fields import Around, Range, redefault, setting
from graphrec.training import SequenceBatch, Sequences, SequenceSampler, rows_of
from graphrec.training.checkpoint import fit_resumably
from graphrec.training.objective import Trainable
from graphrec.training.trainer import Trainer

_CHECKS = 6


@dataclass(frozen=True, kw_only=True)
class SequenceSettings(EmbeddingSettings):
    """The settings of a `SequenceModel`."""

    hops: int = redefault(EmbeddingSettings, "hops", 1, least=1, search=Range(1, 2))
    max_length: int = setting(50, "The latest events of a user that are read.", least=1)
    negatives: int = setting(1024, "Drawn items that stand for all in a step's softmax.", least=1)
    dropout: float = setting(
        0.0, "Share of the entries that training drops.", most=0.99, search=Range(0.0, 0.7)
    )
    weight_decay: float = setting(0.0, "Penalty on every embedding.", search=Around(10))

    @property
    def learns_layers(self) -> bool:
        return True

    def unused(self) -> dict[str, str]:
        return {"fold_in": "in a model that reads each history"}


class SequenceModel(RankingModel, Trainable):
    """A model that reads a user's latest items in order, and scores the next by a dot product.

    It learns nothing for each user, so someone new is served like anyone else. Define `encode`.
    This class supplies the sampler, a sampled softmax, training, checkpoints and serving.

    Attributes:
        embedding: The table that is learned, of shape (items, dim).
        usual_steps: The steps of training that `defaults` plans for.

    Example:
        >>> class LastItem(graphrec.models.SequenceModel):
        ...     def encode(self, x, sequences, ends):
        ...         return x[ends]
        >>> graphrec.train(LastItem, "demo", epochs=1, dim=8).report["model"]
        'LastItem'
    """

    Settings: ClassVar[type[SequenceSettings]] = SequenceSettings
    settings: SequenceSettings
    half_lives = (1.0,)
    usual_steps: ClassVar[int] = 1000
    _warm = _repeats = False

    def __init__(self, settings: Any, events: Events) -> None:
        super().__init__(settings, events)
        self.events = events
        self.weight_decay = settings.weight_decay
        self.embedding = torch.nn.Parameter(torch.empty(len(events.items), settings.dim))
        if settings.init_std:
            torch.nn.init.normal_(self.embedding, std=settings.init_std)
        else:
            torch.nn.init.xavier_uniform_(self.embedding)

    @abstractmethod
    def encode(self, x: Tensor, sequences: Sequences, ends: Tensor) -> Tensor:
        """Compute the vectors that foresee what follows some events, of shape (len(ends), dim).

        Each may depend only on its own event, and on the earlier ones of that sequence.

        Args:
            x: The embedding of each event's item, of shape (events, dim).
            sequences: The events. No sequence is longer than `settings.max_length`.
            ends: The events to answer for: all in training, and each sequence's last in ranking.
        """

    @classmethod
    def recipe(cls, shape: Shape) -> dict[str, Any]:
        """Return the part of `defaults` that is no schedule: rates and penalties."""
        return {"lr": 0.01, "layer_lr": 0.3}

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        batch_size = given.get("batch_size", power_of_two(shape.rows / 64, 128, 2048))
        steps = math.ceil(shape.rows / batch_size)
        epochs = given.get("epochs", min(40, max(4, math.ceil(cls.usual_steps / steps))))
        return cls.recipe(shape) | {
            "batch_size": batch_size,
            "epochs": epochs,
            "warmup": min(30, epochs * steps // 10),
            "decay": 0.8,
            "check_every": math.ceil(epochs / _CHECKS),
            "patience": 3,
            "precision": "float32",
        }

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        # Weights, gradients, Adam's two moments and the best copy; then a step's logits and layers.
        model = 5 * (shape.items + 6 * settings.hops * settings.dim) * settings.dim
        for_each_row = min(settings.negatives, shape.items) + 12 * settings.hops * settings.dim
        step = min(settings.batch_size, shape.rows) * for_each_row
        cure = f"Lower {option('dim' if model > step else 'batch_size')}."
        require_memory(4 * (model + step), device, cure)

    @property
    def degrees(self) -> Tensor:
        return self.edges.item_degrees().to(self.embedding)

    def sampler(self, events: Events) -> SequenceSampler:
        """Return what draws the batches. An event counts by its weight and its age, if any."""
        settings, weights = self.settings, None
        if self.edges.weight is not None:
            weights = damped(self._faded(events.time, events.weight))
        sizes = settings.batch_size, settings.max_length, settings.negatives
        return SequenceSampler(events, *sizes, weights)

    def loss_and_uses(self, batch: SequenceBatch, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        sequences, weights = batch.sequences, batch.weights / len(batch)
        looked_up = [sequences.items, batch.positives, batch.candidates]
        x, positives, candidates = rows_of(self.embedding, looked_up)
        with computing_in(dtype, x.device):
            vectors = self.encode(x, sequences, sequences.events).to(x.dtype)

        # A candidate that had one chance in ten stands for ten items.
        stands_for = batch.chances.reciprocal()[None]
        others = log_partition(vectors[None], candidates[None], self._masked(batch), stands_for)[0]
        losses = softplus(others - (vectors * positives).sum(1))
        uses = weights.new_zeros(len(self.embedding))
        uses.index_add_(0, sequences.items, weights).index_add_(0, batch.positives, weights)
        return (weights * losses).sum(), uses

    def _masked(self, batch: SequenceBatch) -> Places:
        """Find the candidates that are an event's answer, or that a list leaves out as seen."""
        sequences = batch.sequences
        events, items = sequences.events, batch.positives
        if not self._repeats:
            later, earlier = sequences.prefixes(events)
            events, items = torch.cat([events, later]), torch.cat([items, sequences.items[earlier]])
        places = items.new_full((len(self.embedding),), -1)
        places[batch.candidates] = torch.arange(len(batch.candidates), device=items.device)
        found = (places[items] >= 0).nonzero().flatten()
        return torch.zeros_like(found), events[found], places[items[found]]

    def fit(self, events: Events, context: FitContext) -> History:
        sampler, self._repeats = self.sampler(events), context.repeats
        if self.settings.init_hops and not self._warm:
            self._smooth_start()
        return fit_resumably(Trainer(self, sampler, context, self._warm))

    @torch.no_grad()
    def warm_start(self, old: Self) -> None:
        self._warm = True
        for own, learned in zip(self.parameters(), old.parameters(), strict=True):
            own[: len(learned)] = learned  # new items have the last rows

    def scorer(self) -> Scorer:
        return SequenceScorer(self.eval())

    @torch.no_grad()
    def _smooth_start(self) -> None:
        """Make the items that share users start alike. The users' rows only carry the hops."""
        graph = NormalizedGraph(self.edges).to(self.embedding.device)
        table = torch.cat(
            [self.embedding.new_zeros(graph.users, self.settings.dim), self.embedding]
        )
        self.embedding.copy_(graph.smoothed(table, self.settings.init_hops)[graph.users :])
