"""The settings that models share. A model's own settings stand in its file."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from graphrec.errors import UsageError, option, unknown_name
from graphrec.settings.fields import Around, Range, Spec, setting, specs

CHOOSE = -1.0  # as a half-life or a weight, it leaves the value to validation
OWN = "own"  # the `loss` in the report of a model that overrides its loss

# Each built-in loss's `Loss.reads`. It is repeated here, where settings are checked without torch.
_LOSS_READS = {
    "bpr": (),
    "log": ("negative_weight",),
    "hinge": (),
    "squared": ("negative_weight",),
    "softmax": ("temperature", "second_temperature", "in_batch", "popularity_weight"),
    "ccl": ("negative_weight", "ccl_margin", "ccl_dropout"),
    "slk": ("temperature", "slk_k", "slk_temperature", "slk_every"),
}
_LOSS_SPEC = Spec(
    "The loss: a name, or file.py:Class for your own.", choices=tuple(_LOSS_READS), or_class=True
)
_COSINE_LOSSES = ("softmax", "ccl", "slk")
_SETTINGS_OF_LOSSES = ("hardest_of", "rank_by", *chain.from_iterable(_LOSS_READS.values()))


class OwnLoss(str):
    """A user's loss as the value of a setting: the name that a run stores, with its class."""

    kind: Any


class Shape(NamedTuple):
    """All that a model's defaults may know about its training data.

    Attributes:
        users: The number of users.
        items: The number of items.
        rows: The number of distinct pairs, or of rows if they are labelled.
        labelled: Whether the rows have labels.
        timed: Whether validation is a cut in time.
        fields: The columns of a row: the user, the item, any context, and any features of theirs.
    """

    users: int
    items: int
    rows: int
    labelled: bool = False
    timed: bool = False
    fields: int = 2


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base of every model's settings. Subclass it as a frozen, keyword-only dataclass."""

    seed: int = setting(0, "Seed of the first weights and the batches.", most=2**32 - 1)

    @property
    def needs_validation(self) -> bool:
        """Whether `fit` may choose something on validation. Saying no saves one fit."""
        return True

    def unused(self) -> dict[str, str]:
        """Return the settings that others make pointless, each with the reason.

        Giving one of them is an error, and `tune` leaves them alone.
        """
        return {}

    def check(self, given: Collection[str]) -> None:
        """Raise `UsageError` for settings that clash. `given` names those that the user gave."""
        for name, reason in self.unused().items():
            if name in given:
                raise UsageError(f"The setting {name!r} has no effect {reason}. Leave it out.")


@dataclass(frozen=True, kw_only=True)
class SolvedSettings(Settings):
    """The base for a model that chooses nothing on validation."""

    @property
    def needs_validation(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class TimeSettings(Settings):
    """How a `RankingModel` uses times. Where validation is a cut in time, it chooses both."""

    half_life: float = setting(
        0.0,
        "Days after which an event counts half; 0 is never, and with -1 validation chooses.",
        least=CHOOSE,
    )
    trend: float = setting(
        0.0,
        "Weight of the lift for items that sell more of late; with -1, validation chooses.",
        least=CHOOSE,
    )

    @property
    def needs_validation(self) -> bool:
        return self.half_life < 0 or self.trend != 0


@dataclass(frozen=True, kw_only=True)
class EmbeddingSettings(TimeSettings):
    """The size, schedule and optimiser of an `EmbeddingModel` that brings its own loss."""

    hops: int = setting(3, "Number of graph layers.", most=32, search=Range(1, 4))
    dim: int = setting(64, "Width of the embeddings.", least=1, search=Around(2))
    init_std: float = setting(0.1, "Spread of the first embeddings; 0 takes Xavier's rule.")
    init_hops: int = setting(0, "The first embeddings are smoothed over this many hops.", most=256)
    l2: float = setting(1e-4, "Penalty on the batch's layer-0 embeddings.", search=Around(10))

    batch_size: int = setting(2048, "Positive pairs, or labelled rows, in a step.", least=1)
    epochs: int = setting(100, "Passes over the training pairs, at most.", least=1)
    optimizer: str = setting("adam", "The optimiser.", choices=("adam", "sgd"))
    lr: float = setting(1e-3, "Learning rate.", least=1e-12, search=Around(4))
    warmup: int = setting(0, "Steps over which the rate rises from zero.")
    decay: float = setting(0.0, "Last share of the epochs, in which the rate falls to 0.", most=1)
    degree_power: float = setting(
        0.0, "A node's update is scaled by (degree / mean degree) to this power.", most=2
    )
    layer_lr: float = setting(
        1.0, "Rate of weights other than embeddings, as a multiple of lr.", search=Around(5)
    )
    precision: str = setting(
        "auto",
        "Arithmetic in training; auto takes bfloat16 where it is faster.",
        choices=("auto", "float32", "bfloat16"),
    )

    check_every: int = setting(5, "Epochs between checks on validation.", least=1)
    patience: int = setting(
        0, "Stop after this many checks without a gain; 0 runs every epoch and keeps the last."
    )

    fold_in: str = setting(
        "least_squares",
        "How a history or fresh events become a user's vector, if the score is a dot product.",
        choices=("least_squares", "similar_users"),
    )

    @property
    def needs_validation(self) -> bool:
        return self.patience > 0 or super().needs_validation

    @property
    def learns_layers(self) -> bool:
        """Whether there are weights besides the embeddings, so that `tune` tries `layer_lr`."""
        return False

    @property
    def ranking(self) -> "RankingSettings":
        """The settings of the default loss and sampler: here, BPR against one uniform negative.

        A model that overrides neither of the two gets the settings of the negatives added.
        """
        return RankingSettings(batch_size=self.batch_size)


@dataclass(frozen=True, kw_only=True)
class RankingSettings(EmbeddingSettings):
    """`EmbeddingSettings`, with a choice of the loss and of its negatives."""

    loss: str = field(default="bpr", metadata={"spec": _LOSS_SPEC})
    draw: str = setting(
        "users", "Draw positives uniformly over users, or over edges.", choices=("users", "edges")
    )
    negatives: int = setting(1, "Negatives that each positive meets in the loss.", least=1)
    negative_weight: float = setting(
        1.0,
        "A negative's weight in the log and squared losses; in ccl, their mean's.",
        search=Around(4),
    )
    hardest_of: int = setting(
        1, "Each negative is the hardest of this many candidates.", least=1, search=Around(4)
    )
    shared_by: int = setting(1, "Positives that share one set of candidates.", least=1)
    mask_seen: bool = setting(True, "Never use a user's training item as their negative.")

    temperature: float = setting(
        0.15, "Softmax, slk: the cosines are divided by this.", least=1e-3, search=Around(2)
    )
    second_temperature: float = setting(
        1.0, "Softmax: the weight of its denominator; 1 is plain softmax.", least=1e-3
    )
    in_batch: bool = setting(True, "Softmax: the negatives are a group's other positives.")
    rank_by: str = setting(
        "cosine",
        "Softmax, ccl, slk: rank as the loss scores, or by the raw dot product.",
        choices=("cosine", "dot"),
    )
    popularity_weight: float = setting(
        1.0,
        "Softmax in batch: log(an item's users) times this is added to its logit to rank.",
        search=Range(0.3, 1.2),
    )

    ccl_margin: float = setting(
        0.9, "ccl: a negative costs its cosine less this.", most=1, search=Range(0, 0.95)
    )
    ccl_dropout: float = setting(
        0.0, "ccl: share of a user's unit vector that training drops.", most=0.99
    )
    slk_k: int = setting(20, "slk: the length of list that it aims at.", least=1)
    slk_temperature: float = setting(
        1.0,
        "slk: the lower, the less a positive outside of that list weighs.",
        least=1e-3,
        search=Around(3),
    )
    slk_every: int = setting(1, "slk: epochs between estimates of those lists.", least=1)

    def __post_init__(self) -> None:
        # An opened run has only the name of a user's loss, so `rank_by` must tell how it ranks.
        if isinstance(self.loss, OwnLoss) and not self.loss.kind.cosines:
            object.__setattr__(self, "rank_by", "dot")

    @property
    def ranking(self) -> "RankingSettings":
        return self

    @property
    def compares_cosines(self) -> bool:
        if isinstance(self.loss, OwnLoss):
            return self.loss.kind.cosines
        if self.loss in _LOSS_READS:
            return self.loss in _COSINE_LOSSES
        return self.rank_by == "cosine"

    @property
    def ranking_temperature(self) -> float:
        """What the cosines are divided by in ranking. With a user's loss they stay as they are."""
        return self.temperature if "temperature" in _LOSS_READS.get(self.loss, ()) else 1.0

    @property
    def ranks_by_cosine(self) -> bool:
        return self.compares_cosines and self.rank_by == "cosine"

    @property
    def contrasts_positives(self) -> bool:
        """Whether the negatives are the batch's own positives."""
        return self.loss == "softmax" and self.in_batch

    def unused(self) -> dict[str, str]:
        loss = self.loss
        read = {*(loss.kind.reads if isinstance(loss, OwnLoss) else _LOSS_READS.get(loss, ()))}
        read.add("rank_by" if self.compares_cosines else "hardest_of")
        reasons = {
            name: f"with the {loss} loss" for name in _SETTINGS_OF_LOSSES if name not in read
        }
        if self.ranks_by_cosine:
            reasons["fold_in"] = "unless rank_by=dot"
        if self.contrasts_positives:
            reasons["negatives"] = "unless in_batch=false"
        if not (self.contrasts_positives and self.ranks_by_cosine):
            reasons.setdefault("popularity_weight", "unless in_batch=true and rank_by=cosine")
        return reasons

    def check(self, given: Collection[str]) -> None:
        self._require_known_loss()
        if self.contrasts_positives and "shared_by" in given and self.shared_by == 1:
            raise UsageError("In a group of one there is no other positive. Raise shared_by.")
        super().check(given)

    def refuse_cosines(self) -> None:
        """Refuse a loss on cosines, in the `check` of a model whose score is no dot product."""
        self._require_known_loss()
        if self.compares_cosines:
            raise UsageError(
                f"The {self.loss} loss needs a model that scores by a dot product, such as mf, "
                f"two-tower or lightgcn. Use {option('loss', 'bpr')} or log."
            )

    def _require_known_loss(self) -> None:
        choices = specs(type(self))["loss"].choices
        if not isinstance(self.loss, OwnLoss) and self.loss not in choices:
            raise unknown_name("loss", str(self.loss), choices)
