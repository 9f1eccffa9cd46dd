"""LR, FM (Rendle, 2010), Wide & Deep (Cheng et al., 2016) and DeepFM (Guo et al., 2017).

They score rows of fields, such as clicks, with one table of feature embeddings under a `FieldHead`.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Generator, Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.features.field import Bags, Schema
from graphrec.core.scorer import Scorer, cosines
from graphrec.errors import UsageError, option
from graphrec.models.embedding import recipes
from graphrec.models.embedding.footprint import Footprint
from graphrec.models.embedding.model import EmbeddingModel
from graphrec.models.embedding.scorers import VectorScorer
from graphrec.nn.field_head import FieldHead
from graphrec.ops.machine import computing_in
from graphrec.ops.sparse import gather_rows
from graphrec.settings.base import RankingSettings, Shape
from graphrec.settings.fields import Around, Range, redefault, setting
from graphrec.training import Batch, Encoded, Sampler

_ROWS_IN_A_BLOCK = 16_384
_FEW_FIELDS = 8
_OF_NEGATIVES = ("draw", "negatives", "negative_weight", "hardest_of", "shared_by", "mask_seen")


@dataclass(frozen=True)
class LabelledBatch:
    bags: Bags
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "LabelledBatch":
        return LabelledBatch(self.bags.select(rows), self.labels[rows])


class LabelledSampler(Sampler):
    def __init__(self, rows: LabelledBatch, batch_size: int) -> None:
        self.rows, self.steps = rows, math.ceil(len(rows) / batch_size)

    def to(self, device: torch.device) -> Self:
        self.rows = LabelledBatch(self.rows.bags.to(device), self.rows.labels.to(device))
        return self

    def epoch(self, generator: Generator) -> Iterator[LabelledBatch]:
        order = torch.randperm(len(self.rows), generator=generator, device=generator.device)
        return (self.rows[part] for part in order.tensor_split(self.steps))

    def __str__(self) -> str:
        return "the labelled rows, shuffled"


class FieldModel(EmbeddingModel):
    """The base of the click models. A feature's row holds its embedding, then its linear weight.

    On labelled rows it draws no negatives. On a plain log it ranks, like any other model.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(RankingSettings):
        learns_layers = True

        hops: int = redefault(RankingSettings, "hops", 0)
        dim: int = redefault(RankingSettings, "dim", 16)
        loss: str = redefault(RankingSettings, "loss", "log")
        weight_decay: float = setting(
            0.0, "Penalty on all embeddings, in the batch or not.", search=Around(30)
        )

        def unused(self) -> dict[str, str]:
            return super().unused() | {"fold_in": "in a click model"}

        def check(self, given: Collection[str]) -> None:
            self.refuse_cosines()
            super().check(given)

    accepts = frozenset({"label", "features"})
    pairwise = False  # whether it has FM's term
    rate, prior = 0.01, 15  # on labelled rows: the learning rate, and the weight decay times rows
    head: FieldHead

    def __init__(self, settings: Settings, events: Events, fields: list | None = None) -> None:
        self.schema = Schema.of(events, fields)
        super().__init__(settings, events)
        self.nodes = self.schema.encode_nodes()
        self.weight_decay = settings.weight_decay
        with torch.no_grad():
            self.embedding[:, -1] = 0
            self.embedding[self.schema.unknown_slots()] = 0  # neutral, unless blanks train them

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"fields": [asdict(field) for field in self.schema.fields]}

    def make_head(self) -> FieldHead:
        return FieldHead(len(self.schema.fields), self.settings.dim, self.pairwise, ())

    def table_shape(self) -> tuple[int, int]:
        return self.schema.size, self.settings.dim + 1

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        if not shape.labelled:
            return super().defaults(shape, given)
        _refuse_for_labels(given, shape)
        found = super().defaults(shape, given)
        if shape.fields > _FEW_FIELDS and "check_every" not in given:  # the first may be the best
            found |= {"check_every": 1, "patience": found["patience"] * found["check_every"]}
        return found

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        if not shape.labelled:
            return super().recipe(settings, shape)
        # A decay of 1 / rows is a fixed prior on each embedding, which more data outweighs. Many
        # fields let a model tell its training rows apart, by as many terms as they have pairs.
        crowding = max(1, shape.fields / _FEW_FIELDS) ** 2
        decay = float(f"{min(cls.prior / shape.rows, 1e-3) * crowding:.1g}")
        return {"lr": cls.rate, "layer_lr": 0.3, "init_std": 0.01, "l2": 0.0, "weight_decay": decay}

    @classmethod
    def search_space(cls, settings: Any, shape: Shape | None = None) -> dict[str, Range]:
        space = super().search_space(settings)
        idle = _OF_NEGATIVES if shape and shape.labelled else ()
        return {name: span for name, span in space.items() if name not in idle}

    def warm_start(self, old: Self) -> None:
        """New rows bring new values of the fields, which moves the table's rows, so it refits."""

    @classmethod
    def shape_in_memory(cls, events: Events) -> Shape:
        """Each value of each field has a row in the table."""
        return events.shape._replace(users=Schema.of(events).size, items=0)

    def fit(self, events: Events, context: FitContext) -> History:
        with_features = events.shape._replace(users=self.schema.size, items=0)
        self.require_room(self.settings, with_features, context.device)
        return super().fit(events, context)

    def sampler(self, events: Events) -> Sampler:
        if events.label is None:
            return super().sampler(events)
        rows = LabelledBatch(self.schema.encode(events.frame())[0], events.label.float())
        return LabelledSampler(rows, self.settings.batch_size)

    def loss(self, batch: Batch | LabelledBatch, encoded: Encoded) -> Tensor:
        if isinstance(batch, Batch):
            return super().loss(batch, encoded)
        logits = self.head.score(self.embed(batch.bags, encoded.table))
        return binary_cross_entropy_with_logits(logits.float(), batch.labels)

    def loss_and_uses(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        if not isinstance(batch, LabelledBatch):
            return super().loss_and_uses(batch, dtype)
        features = Encoded(self.table(), self.num_users)
        with computing_in(dtype, self.embedding.device):
            loss = self.loss(batch, features)
        return loss, batch.bags.features()[1].bincount(minlength=len(self.embedding)) / len(batch)

    def table(self) -> Tensor:
        """Return every feature's row, with the users' and the items' after any hops."""
        if not (self.encoder.hops or self.overrides("encode")):
            return self.embedding
        nodes, features = self.embedding.tensor_split([self.num_nodes])
        return torch.cat([self.encode(nodes).table, features])

    def embed(self, bags: Bags, table: Tensor) -> Tensor:
        """Turn rows of features into the vectors that `FieldHead` takes."""
        cell, slots, weights = bags.to(table.device).features()
        rows, fields = bags.cells.shape
        features = gather_rows(table, slots) * weights.unsqueeze(1)
        embeddings, single = features[:, :-1], features[:, -1]
        if self.head.pairwise:  # the head adds ½‖Σ v‖², which counts each feature with itself
            single = single - embeddings.square().sum(1) / 2
        pooled = table.new_zeros(rows * fields, embeddings.size(1)).index_add(0, cell, embeddings)
        terms = table.new_zeros(rows).index_add(0, cell // fields, single)
        return torch.cat([pooled.view(rows, fields * pooled.size(1)), terms.unsqueeze(1)], 1)

    def encoded(self, dtype: torch.dtype) -> Encoded:
        """Embed each user's and each item's part of a row. A user's has the usual context."""
        return Encoded(self.embed(self.nodes, self.table()).to(dtype), self.num_users)

    @torch.no_grad()
    def scorer(self) -> Scorer:
        return FieldScorer(self.eval(), self())


class FieldScorer(VectorScorer):
    model: FieldModel

    def similarities(self, item: int) -> Tensor:
        if self.items.size(1) == 1:  # a linear model has no embeddings
            return Scorer.similarities(self, item)
        return cosines(self.items[:, :-1], item)

    def _attributions(self, user: int, history: Tensor, items: Tensor) -> Tensor:
        return Scorer.contributions(self, user, history, 0)[0]  # which refuses

    @torch.no_grad()
    def logits(self, rows: Events) -> Tensor:
        model = self.model
        bags, table = model.schema.encode(rows.frame())[0], model.table()
        blocks = torch.arange(len(rows)).split(_ROWS_IN_A_BLOCK)
        return torch.cat([model.head.score(model.embed(bags.select(b), table)) for b in blocks])

    def unknown_values(self, rows: Events) -> dict[str, dict[str, int]]:
        return self.model.schema.encode(rows.frame())[1]


def _refuse_for_labels(given: Mapping[str, Any], shape: Shape) -> None:
    if given.get("loss", "log") != "log":
        raise UsageError(f"Labelled rows train with the log loss, not {given['loss']}.")
    if given.get("hops") and not shape.users:
        raise UsageError(f"{option('hops')} needs users and items, and this data has none.")
    for name in ("half_life", "trend"):
        if given.get(name):
            raise UsageError(f"Labelled rows all count alike, so {name!r} has no effect.")
    for name in _OF_NEGATIVES:
        if name in given:
            raise UsageError(f"Labelled rows draw no negatives, so {name!r} has no effect.")


class LR(FieldModel):
    """Clicks: logistic regression over fields."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(FieldModel.Settings):
        dim: int = setting(0, "A linear model has no embeddings.")

        def unused(self) -> dict[str, str]:
            return super().unused() | {"dim": "in a linear model"}

    rate, prior = 0.05, 1


class FM(FieldModel):
    """Clicks: a factorisation machine."""

    pairwise = True


class WideDeep(FieldModel):
    """Clicks: a linear term and an MLP.

    Its wide part has no hand-made crosses.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(FieldModel.Settings):
        hidden: tuple[int, ...] = setting((64, 32), "Widths of the MLP's layers.", least=1)
        dropout: float = setting(
            0.0, "Share of each MLP layer's output dropped.", most=0.99, search=Range(0, 0.5)
        )

    settings: Settings

    def make_head(self) -> FieldHead:
        fields, settings = len(self.schema.fields), self.settings
        return FieldHead(fields, settings.dim, self.pairwise, settings.hidden, settings.dropout)

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        return super().recipe(settings, shape) if shape.labelled else recipes.FEW_NEGATIVES

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        return super().footprint(settings).with_tower(settings.hidden)


class DeepFM(WideDeep):
    """Clicks: FM and an MLP on shared embeddings."""

    pairwise = True
