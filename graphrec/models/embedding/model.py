"""The one shape of every trained model: embeddings, hops, readout, head."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.scorer import Scorer
from graphrec.errors import UsageError
from graphrec.models.embedding import recipes
from graphrec.models.embedding.encoder import Encoder, LightGCNEncoder
from graphrec.models.embedding.fold_in import LeastSquaresScorer
from graphrec.models.embedding.footprint import Footprint
from graphrec.models.embedding.loss_settings import fitted_settings, keeps_the_negatives
from graphrec.models.embedding.losses.base import Loss, is_plain_product
from graphrec.models.embedding.losses.builtin import BPRLoss, is_at_hand, loss_class
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.embedding.own_head import as_head
from graphrec.models.embedding.scorers import CosineScorer, VectorScorer
from graphrec.models.ranking_model import RankingModel
from graphrec.nn import LightGCNConv
from graphrec.nn.heads import DotHead, Head, InnerProductHead
from graphrec.ops.focus import Focus
from graphrec.ops.machine import computing_in
from graphrec.settings.base import EmbeddingSettings, RankingSettings, Shape
from graphrec.settings.fields import Range, specs
from graphrec.training import Batch, Encoded, NegativeSampler, Sampler
from graphrec.training.checkpoint import fit_resumably
from graphrec.training.objective import TrainableOnPairs, uses_in
from graphrec.training.trainer import Trainer


class EmbeddingModel(RankingModel, TrainableOnPairs):
    """A model that learns a vector for each user and each item. As it stands, it is LightGCN.

    It supplies the training loop, early stopping, checkpoints, the L2 penalty and serving.
    Override the hooks in which your model differs: `make_conv`, `make_encoder`, `make_head`,
    `prepare`, `sampler`, `encode` or `loss`. If you replace `loss`, derive your `Settings` from
    `EmbeddingSettings`. To keep the choice of losses, derive them from `RankingSettings`, and call
    `super().loss` in any `loss` of your own.

    Attributes:
        embedding: The table that is learned, of shape (users + items, dim), with the users first.
        graph: The training graph, as a `NormalizedGraph`.
        encoder: The `Encoder` that runs the hops. Its layers are `encoder.convs`.
        head: What turns a user's and an item's final vectors into a score.
        num_users: The number of users, which is the row of item 0.
        is_warm: Whether this fit carries on from trained weights, as an update does.

    Example:
        >>> class OneHop(graphrec.EmbeddingModel):
        ...     def encode(self, table):
        ...         return Encoded(table + self.graph.spread(table), self.num_users)
        >>> graphrec.train(OneHop, "demo", epochs=1).report["model"]
        'OneHop'
    """

    Settings: ClassVar[type[EmbeddingSettings]] = RankingSettings
    half_lives = (1.0,)
    is_warm = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.Settings = fitted_settings(cls, EmbeddingModel)

    def __init__(self, settings: Any, events: Events) -> None:
        super().__init__(settings, events)
        self.num_users = len(events.users)
        self.num_nodes = len(events.users) + len(events.items)
        self.encoder: Encoder = self.make_encoder()
        self.head: Head = as_head(self.make_head())
        may_round = settings.precision == "auto"
        self.graph = NormalizedGraph(self.edges, self.encoder.loops, may_round=may_round)
        self.embedding = torch.nn.Parameter(torch.empty(self.table_shape()))
        for block in self._blocks():
            if settings.init_std:
                torch.nn.init.normal_(block, std=settings.init_std)
            elif len(block):
                torch.nn.init.xavier_uniform_(block)
        if is_at_hand(settings.ranking.loss):  # otherwise the run that is opened has the buffers
            self._register_buffers(self._make_loss().buffers())

    def make_conv(self, dim: int) -> torch.nn.Module:
        """Build the layer of one hop, for embeddings of width `dim`.

        To change how a built-in model passes messages, return a subclass of its layer.
        """
        return LightGCNConv()

    def make_convs(self, dim: int | None = None) -> list[torch.nn.Module]:
        """Call `make_conv` for each of `settings.hops`. `dim` is by default `settings.dim`."""
        return [self.make_conv(dim or self.settings.dim) for _ in range(self.settings.hops)]

    def make_encoder(self) -> Encoder:
        """Build the hops and the readout that `encode` runs. By default they are LightGCN's."""
        return LightGCNEncoder(self.make_convs())

    def make_head(self) -> torch.nn.Module:
        """Build the head, which the losses and ranking use. By default it is a dot.

        It is any module that gives one score for each pair of rows. A `graphrec.nn.Head` ranks
        faster, since it also knows how to score all pairs at once.
        """
        return DotHead()

    def table_shape(self) -> tuple[int, int]:
        """Return the shape of `embedding`. Any rows past the items are the model's own."""
        return self.num_nodes, self.settings.dim

    def sampler(self, events: Events) -> Sampler:
        """Return what draws the batches. By default it draws negatives as the settings say."""
        return NegativeSampler(events.graph(), self.settings.ranking)

    def encode(self, table: Tensor) -> Encoded:
        """Turn the embeddings into final vectors, in each step of training and once for ranking.

        `self.training` tells which it is. By default this runs `self.encoder`.

        Args:
            table: The embeddings, of shape (users + items, dim). Use it, not `self.embedding`.
        """
        if not self.training:
            return Encoded(self.encoder(table, self.graph), self.num_users)
        vectors, *views = self.encoder.views(table, self.graph)
        return Encoded(vectors, self.num_users, views)

    def loss(self, batch: Batch, encoded: Encoded) -> Tensor:
        """Return one number to minimise: a mean over the batch's groups. L2 is added for you."""
        return self._chosen_loss(batch, encoded)

    @property
    def loss_reads_batch_only(self) -> bool:
        """Whether `loss` does what `Loss.reads_batch_only` says. An overridden one may claim so."""
        return not self.overrides("loss")

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        """Return the part of `defaults` that is no schedule: negatives, rates and penalties."""
        if isinstance(settings, RankingSettings):
            return recipes.SHARED | loss_class(settings.loss).recipe(settings, shape)
        if keeps_the_negatives(cls, EmbeddingModel):
            return recipes.SHARED | BPRLoss.recipe(settings, shape)
        return recipes.OWN_LOSS

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        chosen = cls.Settings(**given)
        found = cls.recipe(chosen, shape) | recipes.schedule(chosen.hops, shape, given)
        builders = (cls.make_conv, cls.make_encoder)
        users_layers = not all(each.__module__.startswith("graphrec.") for each in builders)
        if users_layers or cls.overrides("encode"):  # that code may not expect fewer bits
            found["precision"] = "float32"
        return {name: value for name, value in found.items() if name in specs(cls.Settings)}

    @classmethod
    def plain_defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        if shape.labelled:
            return {}
        found, chosen = recipes.plain_schedule(shape, given), cls.Settings(**given)
        # A loss of another form has its own scale, and so its own rates.
        if isinstance(chosen, RankingSettings) and "loss" not in chosen.unused():
            for_any_encoder = loss_class(chosen.loss).recipe(replace(chosen, hops=1), shape)
            found |= recipes.PLAIN | (for_any_encoder if chosen.compares_cosines else {})
        elif keeps_the_negatives(cls, EmbeddingModel):
            found |= recipes.PLAIN
        return {name: value for name, value in found.items() if name in specs(cls.Settings)}

    @classmethod
    def search_space(cls, settings: Any, shape: Shape | None = None) -> dict[str, Range]:
        space = super().search_space(settings, shape)
        # Adding hops would make it another model.
        wanted = {"hops": settings.hops, "layer_lr": settings.learns_layers}
        return {name: span for name, span in space.items() if wanted.get(name, True)}

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        """Count the numbers that training holds, so that `require_room` can refuse too many."""
        return Footprint(settings.dim)

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        cls.footprint(settings).require_room(settings, shape, device)

    @classmethod
    def overrides(cls, *hooks: str) -> bool:
        """Whether any of these is a subclass's own, which no short cut may then go around."""
        return any(getattr(cls, hook) is not getattr(EmbeddingModel, hook) for hook in hooks)

    @property
    def degrees(self) -> Tensor:
        return self.graph.degree

    @property
    def by_columns(self) -> bool:
        return (
            self.encoder.can("by_column")
            and len(list(self.parameters())) == 1
            and is_plain_product(self.head)
            and self._chosen_loss.reads_batch_only
            and not self.overrides("prepare", "sampler", "encode", "loss")
        )

    def encoded(self, dtype: torch.dtype) -> Encoded:
        with computing_in(dtype, self.embedding.device):
            found = self.encode(self.embedding.to(dtype))
        if not isinstance(found, Encoded):
            raise UsageError("encode must return Encoded(final vectors, self.num_users).")
        views = [view.to(dtype) for view in found.views]
        return replace(found, table=found.table.to(dtype), views=views)

    def loss_and_uses(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """A small batch on a large graph encodes its own nodes alone, to the same result."""
        focus = self._focus_on(batch) if dtype == self.embedding.dtype else None
        if focus is None:
            return super().loss_and_uses(batch, dtype)
        vectors, *views = self.encoder.views_at(self.embedding, focus)
        batch = batch.renumbered(focus.numbers)
        encoded = Encoded(vectors, 0, views)
        loss = self.loss(batch, encoded)
        uses = uses_in(batch, encoded, len(vectors))
        return loss, uses.new_zeros(len(self.embedding)).index_copy_(0, focus.nodes, uses)

    def _focus_on(self, batch: Batch) -> Focus | None:
        """Prepare hops to the batch's nodes alone, if the step needs no others and that pays."""
        possible = (
            self.training
            and self.encoder.hops > 0
            and self.encoder.can("focus")
            and self.loss_reads_batch_only
            and self._chosen_loss.reads_batch_only
            and not self.overrides("sampler", "encode", "encoded")
        )
        if not possible:
            return None
        nodes = Encoded(self.embedding, self.num_users).nodes(batch)
        return self.graph.focus(torch.cat([part.flatten() for part in nodes]), self.embedding)

    def forward(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Compute every node's final vector, with the users first."""
        return self.encoded(dtype).table

    def fit(self, events: Events, context: FitContext) -> History:
        chosen_loss = self._chosen_loss
        if self.settings.init_hops and not self.is_warm:
            self._smooth_start()
        trainer = Trainer(self, self.sampler(events).weighted_by(self.edges), context, self.is_warm)

        def after_epoch(history: History) -> None:
            self._register_buffers(chosen_loss.buffers_after(len(history.curve)))
            self._record_rounding(history)

        history = fit_resumably(trainer, after_epoch)
        self._record_rounding(history)  # Ctrl-C may have ended the first epoch
        self.graph.forget_training()
        del self._chosen_loss  # it refers to the model, whose memory the cycle would hold
        return history

    def _record_rounding(self, history: History) -> None:
        """Report bfloat16 also if only the tables between the hops were kept in it."""
        if self.graph.has_rounded:
            history.precision = "bfloat16"

    @torch.no_grad()
    def warm_start(self, old: Self) -> None:
        """Copy the users' and the items' rows apart, since a new user moves every item's row."""
        for block, earlier in zip(self._blocks()[:2], old._blocks()[:2], strict=True):
            block[: len(earlier)] = earlier
        self.is_warm = True
        own = self.state_dict()
        for name, weight in old.state_dict().items():
            if name != "embedding" and name in own and own[name].shape == weight.shape:
                own[name].copy_(weight)

    @property
    def is_one_table(self) -> bool:
        """Whether all that it learns is a vector for each user and each item, in the usual way."""
        added_after_the_fit = ("content.", "trend_term")
        learned = {name for name in self.state_dict() if not name.startswith(added_after_the_fit)}
        has_more = learned != {"embedding"} or len(self.embedding) > self.num_nodes
        return not (has_more or self.overrides("fit", "warm_start", "prepare"))

    @torch.no_grad()
    def carry_on_from(self, old: Self, users: Tensor, items: Tensor) -> None:
        """Start warm from a model that `is_one_table`, given our numbers for its ids, or -1."""
        for block, earlier, ours in zip(
            self._blocks(), old._blocks(), (users, items), strict=False
        ):
            ours = ours.long().to(block.device)
            block[ours[ours >= 0]] = earlier[ours >= 0]
        self.is_warm = True

    @torch.no_grad()
    def scorer(self) -> Scorer:
        kind = self.eval()._scorer_class()
        if self.overrides("encode"):
            return kind(self, self().detach())
        table = self.embedding.detach()
        traceable = self.encoder.can("attach")
        return kind(self, self.encoder.frozen(table, self.graph), table if traceable else None)

    def _scorer_class(self) -> type[VectorScorer]:
        # On cosines and on two towers, least squares ranks worse than similar users do.
        if self.settings.ranking.ranks_by_cosine:
            return CosineScorer
        linear = isinstance(self.head, InnerProductHead) and self.head.linear
        if linear and self.settings.fold_in == "least_squares":
            return LeastSquaresScorer
        return VectorScorer

    @cached_property
    def _chosen_loss(self) -> Loss:
        return self._make_loss()

    def _make_loss(self) -> Loss:
        """Build the loss that the setting `loss` names."""
        loss = loss_class(self.settings.ranking.loss)(self)
        parts = vars(loss).values()
        modules = torch.nn.ModuleList(part for part in parts if isinstance(part, torch.nn.Module))
        weights = {part for part in parts if isinstance(part, torch.nn.Parameter)}
        if weights.union(modules.parameters()).difference(self.parameters()):
            raise UsageError(
                f"{type(loss).__name__} has weights of its own, which would not be trained. "
                "Put them into a subclass of the model, and override its `loss`."
            )
        return loss

    def _register_buffers(self, buffers: dict[str, Tensor]) -> None:
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def _blocks(self) -> tuple[Tensor, ...]:
        """Split the table into the users' rows, the items' and any further ones."""
        return self.embedding.data.tensor_split([self.num_users, self.num_nodes])

    @torch.no_grad()
    def _smooth_start(self) -> None:
        table = self.embedding[: self.num_nodes]
        table.copy_(self.graph.smoothed(table, self.settings.init_hops))
