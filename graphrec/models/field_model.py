"""LR, FM, Wide & Deep and DeepFM: one table of feature embeddings under a `FieldHead`."""

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.core.features.schema import Bags, Schema
from graphrec.models.base import Scorer, cosines
from graphrec.models.embedding import EmbeddingModel, VectorScorer
from graphrec.models.lightgcn import LightGCNEncoder
from graphrec.nn.field_head import FieldHead
from graphrec.ops.sparse import gather_rows
from graphrec.settings.models import DeepFieldSettings, FieldSettings

_ROWS_IN_A_BLOCK = 16_384


class FieldModel(EmbeddingModel):
    """A feature's row holds its embedding, which FM and the MLP share, then its linear weight."""

    head: FieldHead

    def __init__(self, settings: FieldSettings, graph: HeteroData, pairwise: bool) -> None:
        schema: Schema = graph.schema
        tower = (
            (settings.hidden, settings.dropout)
            if isinstance(settings, DeepFieldSettings)
            else ((), 0.0)
        )
        head = FieldHead(len(schema.fields), settings.dim, pairwise, *tower)
        encoder, features = LightGCNEncoder(settings.hops), schema.size - graph.num_nodes
        super().__init__(settings, graph, encoder, head, settings.dim + 1, features)
        self.schema, self.nodes = schema, schema.encode_nodes()
        with torch.no_grad():
            self.embedding[:, -1] = 0
            self.embedding[schema.unknown_slots()] = 0  # neutral, unless blanks train them

    def table(self) -> Tensor:
        """Every feature's row, with the users' and the items' after any hops."""
        if not self.encoder.hops:
            return self.embedding
        nodes, features = self.embedding.tensor_split([self.num_nodes])
        return torch.cat([self.encoder(nodes, self.graph), features])

    def embed(self, bags: Bags, table: Tensor) -> Tensor:
        """Rows as the head takes them."""
        cell, slots, weights = bags.to(table.device).features()
        rows, fields = bags.cells.shape
        features = gather_rows(table, slots) * weights.unsqueeze(1)
        embeddings, single = features[:, :-1], features[:, -1]
        if self.head.pairwise:  # the head adds ½‖Σ v‖², which counts each feature with itself
            single = single - embeddings.square().sum(1) / 2
        pooled = table.new_zeros(rows * fields, embeddings.size(1)).index_add(0, cell, embeddings)
        terms = table.new_zeros(rows).index_add(0, cell // fields, single)
        return torch.cat([pooled.view(rows, fields * pooled.size(1)), terms.unsqueeze(1)], 1)

    def forward(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Each user's and each item's part of a row. A user's has the usual context."""
        return self.embed(self.nodes, self.table()).to(dtype)

    def views(self, dtype: torch.dtype) -> list[Tensor]:
        return [self(dtype)]

    def scorer(self) -> Scorer:
        with torch.no_grad():
            return FieldScorer(self.eval(), self())


class FieldScorer(VectorScorer):
    model: FieldModel

    def similarities(self, item: int) -> Tensor:
        if self.items.size(1) == 1:  # a linear model has no embeddings
            return Scorer.similarities(self, item)
        return cosines(self.items[:, :-1], item)

    @torch.no_grad()
    def logits(self, rows: pd.DataFrame) -> tuple[Tensor, dict[str, dict[str, int]]]:
        """The rows' logits, and for each field the number of cells that it could not place."""
        model = self.model
        bags, unknown = model.schema.encode(rows)
        table = model.table()
        blocks = torch.arange(len(rows)).split(_ROWS_IN_A_BLOCK)
        logits = [model.head.score(model.embed(bags.select(block), table)) for block in blocks]
        return torch.cat(logits).cpu(), unknown


def without_fm(settings: FieldSettings, graph: HeteroData) -> FieldModel:
    """LR, or with a tower Wide & Deep, whose wide part has no hand-made crosses."""
    return FieldModel(settings, graph, pairwise=False)


def with_fm(settings: FieldSettings, graph: HeteroData) -> FieldModel:
    """FM, or with a tower DeepFM."""
    return FieldModel(settings, graph, pairwise=True)
