"""The settings of each family of models."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from graphrec.errors import UsageError
from graphrec.settings.fields import redefault, setting

Widths = tuple[int, ...]

_SOFTMAX = ["temperature", "second_temperature", "in_batch", "rank_by", "popularity_weight"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every model has."""

    seed: int = setting(0, "Seed of the first weights and the batches.", most=2**32 - 1)

    @property
    def needs_validation(self) -> bool:
        """Whether fitting chooses something on a validation part."""
        return False

    def unused(self) -> dict[str, str]:
        """The settings that others make pointless, each with the reason."""
        return {}

    def check(self, given: Collection[str]) -> None:
        """Refuse settings that do not go together, or that were `given` but have no effect."""
        for name, reason in self.unused().items():
            if name in given:
                raise UsageError(f"The setting {name!r} has no effect {reason}. Leave it out.")


@dataclass(frozen=True, kw_only=True)
class TrainedSettings(Settings):
    """A model that goes through the trainer."""

    dot_product: ClassVar[bool] = True  # whether its score is one

    hops: int = setting(3, "Number of graph layers.", most=32)
    dim: int = setting(64, "Width of the embeddings.", least=1)
    init_std: float = setting(0.1, "Spread of the first embeddings; 0 takes Xavier's rule.")
    init_hops: int = setting(0, "The first embeddings are smoothed over this many hops.", most=256)

    loss: str = setting("bpr", "The loss.", choices=("bpr", "log", "softmax", "hinge", "squared"))
    l2: float = setting(1e-4, "Penalty on the batch's layer-0 embeddings.")

    batch_size: int = setting(2048, "Positive pairs, or labelled rows, in a step.", least=1)
    draw: str = setting(
        "users", "Draw positives uniformly over users, or over edges.", choices=("users", "edges")
    )
    negatives: int = setting(1, "Negatives that each positive meets in the loss.", least=1)
    negative_weight: float = setting(1.0, "A negative's weight in the log and squared losses.")
    hardest_of: int = setting(1, "Each negative is the hardest of this many candidates.", least=1)
    shared_by: int = setting(1, "Positives that share one set of candidates.", least=1)
    mask_seen: bool = setting(True, "Never use a user's training item as their negative.")

    temperature: float = setting(0.15, "Softmax: the cosines are divided by this.", least=1e-3)
    second_temperature: float = setting(
        1.0, "Softmax: the weight of its denominator; other than 1, it is BSL.", least=1e-3
    )
    in_batch: bool = setting(True, "Softmax: the negatives are a group's other positives.")
    rank_by: str = setting(
        "cosine",
        "Softmax: rank by its logits, or by the raw dot product.",
        choices=("cosine", "dot"),
    )
    popularity_weight: float = setting(
        1.0, "Softmax in batch: log(an item's users) times this is added to its logit to rank."
    )

    epochs: int = setting(100, "Passes over the training pairs, at most.", least=1)
    optimizer: str = setting("adam", "The optimiser.", choices=("adam", "sgd"))
    lr: float = setting(1e-3, "Learning rate.", least=1e-12)
    warmup: int = setting(0, "Steps over which the rate rises from zero.")
    decay: float = setting(0.0, "Last share of the epochs, in which the rate falls to 0.", most=1)
    degree_power: float = setting(
        0.0, "A node's update is scaled by (degree / mean degree) to this power.", most=2
    )
    layer_lr: float = setting(1.0, "Rate of weights other than embeddings, as a multiple of lr.")
    precision: str = setting(
        "auto",
        "Arithmetic in training; auto takes bfloat16 where the processor has it.",
        choices=("auto", "float32", "bfloat16"),
    )

    check_every: int = setting(5, "Epochs between checks on validation.", least=1)
    patience: int = setting(
        0, "Stop after this many checks without a gain; 0 runs every epoch and keeps the last."
    )

    @property
    def uses_ngcf(self) -> bool:
        return False

    @property
    def ranks_by_cosine(self) -> bool:
        return self.loss == "softmax" and self.rank_by == "cosine"

    @property
    def contrasts_positives(self) -> bool:
        """Whether the negatives are the batch's own positives."""
        return self.loss == "softmax" and self.in_batch

    @property
    def needs_validation(self) -> bool:
        return self.patience > 0

    def unused(self) -> dict[str, str]:
        unused = [] if self.loss in ("log", "squared") else ["negative_weight"]
        unused += ["hardest_of"] if self.loss == "softmax" else _SOFTMAX
        reasons = dict.fromkeys(unused, f"with the {self.loss} loss")
        if self.contrasts_positives:
            reasons["negatives"] = "unless in_batch=false"
        if not (self.contrasts_positives and self.ranks_by_cosine):
            reasons.setdefault("popularity_weight", "unless in_batch=true and rank_by=cosine")
        return reasons

    def check(self, given: Collection[str]) -> None:
        if self.loss == "softmax" and not self.dot_product:
            raise UsageError(
                "The softmax loss needs a model that scores by a dot product, such as mf, "
                "two-tower or lightgcn. Use --loss bpr or log."
            )
        if self.contrasts_positives and "shared_by" in given and self.shared_by == 1:
            raise UsageError("In a group of one there is no other positive. Raise shared_by.")
        super().check(given)


@dataclass(frozen=True, kw_only=True)
class ContrastiveSettings(TrainedSettings):
    hops: int = setting(3, "Number of graph layers.", least=1, most=32)
    contrast_weight: float = setting(0.2, "Weight of the contrastive loss, λ.")
    contrast_temperature: float = setting(0.2, "Its cosines are divided by this.", least=1e-3)
    contrast_size: int = setting(
        1024, "Positives whose distinct users, and items, are contrasted together.", least=2
    )


@dataclass(frozen=True, kw_only=True)
class SGLSettings(ContrastiveSettings):
    edge_dropout: float = setting(0.1, "Share of the interactions that a view lacks.", most=0.99)


@dataclass(frozen=True, kw_only=True)
class SimGCLSettings(ContrastiveSettings):
    noise: float = setting(0.1, "Length of the noise added after each hop, ε.")


@dataclass(frozen=True, kw_only=True)
class XSimGCLSettings(SimGCLSettings):
    contrast_layer: int = setting(1, "The layer that the output is contrasted with.")

    def check(self, given: Collection[str]) -> None:
        if self.contrast_layer > self.hops:
            raise UsageError(f"contrast_layer must be at most the {self.hops} hops.")
        super().check(given)


@dataclass(frozen=True, kw_only=True)
class NGCFSettings(TrainedSettings):
    message_dropout: float = setting(0.1, "Share of each NGCF layer's output dropped.", most=0.99)
    node_dropout: float = setting(0.0, "Share of NGCF's edges dropped in each step.", most=0.99)
    layer_init: str = setting(
        "xavier",
        "NGCF's first weights: xavier, or identity (W1 = I and W2 small).",
        choices=("xavier", "identity"),
    )

    @property
    def uses_ngcf(self) -> bool:
        return self.hops > 0


@dataclass(frozen=True, kw_only=True)
class HeadSettings(NGCFSettings):
    """A model that has no hops unless asked, and then takes either layer."""

    hops: int = redefault(TrainedSettings, "hops", 0)
    encoder: str = setting("lightgcn", "The layer of any hops.", choices=("lightgcn", "ngcf"))

    @property
    def uses_ngcf(self) -> bool:
        return self.hops > 0 and self.encoder == "ngcf"

    def unused(self) -> dict[str, str]:
        unused = super().unused() | ({} if self.hops else {"encoder": "without hops"})
        if self.encoder != "ngcf":
            only_ngcf = ("message_dropout", "node_dropout", "layer_init")
            unused |= dict.fromkeys(only_ngcf, "without encoder=ngcf")
        return unused


@dataclass(frozen=True, kw_only=True)
class MFSettings(HeadSettings):
    biases: bool = setting(False, "Add global, user and item biases, in place of one factor.")


@dataclass(frozen=True, kw_only=True)
class GMFSettings(HeadSettings):
    loss: str = redefault(TrainedSettings, "loss", "log")


@dataclass(frozen=True, kw_only=True)
class MLPSettings(GMFSettings):
    dot_product = False

    hidden: Widths = setting(
        (128, 64, 32), "Widths of the MLP's layers, such as 64,32,16.", least=1
    )
    tower_init: str = setting(
        "random",
        "The tower's first weights: random, or distance (near minus the L1 distance).",
        choices=("random", "distance"),
    )


@dataclass(frozen=True, kw_only=True)
class TwoTowerSettings(GMFSettings):
    hidden: Widths = redefault(MLPSettings, "hidden", (128, 64))


@dataclass(frozen=True, kw_only=True)
class NeuMFSettings(MLPSettings):
    """`dim`, `lr`, `l2` and the sampler's settings are the GMF's, or from scratch the whole's."""

    mlp_dim: int = setting(64, "Width of the MLP's own embeddings.", least=1)
    pretrain: bool = setting(True, "Train GMF and MLP first, join them, and go on with SGD.")
    alpha: float = setting(0.5, "GMF's share in the joined score.", most=1)
    mlp_lr: float = setting(0.02, "Learning rate of the MLP's pre-training.", least=1e-12)
    mlp_layer_lr: float = setting(0.1, "Rate of its tower, as a multiple of mlp_lr.")
    mlp_l2: float = setting(8e-3, "Penalty on the MLP's embeddings in pre-training.")
    mlp_negatives: int = setting(4, "Negatives for a positive, once the MLP takes part.", least=1)
    joint_epochs: int = setting(2, "Epochs of SGD after joining.", least=1)
    joint_lr: float = setting(0.01, "Learning rate of SGD after joining.", least=1e-12)

    def unused(self) -> dict[str, str]:
        staged = (
            "alpha",
            "mlp_lr",
            "mlp_layer_lr",
            "mlp_l2",
            "mlp_negatives",
            "joint_epochs",
            "joint_lr",
        )
        return super().unused() | dict.fromkeys(() if self.pretrain else staged, "from scratch")


@dataclass(frozen=True, kw_only=True)
class FieldSettings(TrainedSettings):
    """A model over fields. On labelled rows it draws no negatives."""

    dot_product = False

    hops: int = redefault(TrainedSettings, "hops", 0)
    dim: int = redefault(TrainedSettings, "dim", 16)
    loss: str = redefault(TrainedSettings, "loss", "log")
    weight_decay: float = setting(0.0, "Penalty on all embeddings, in the batch or not.")


@dataclass(frozen=True, kw_only=True)
class LRSettings(FieldSettings):
    dim: int = setting(0, "A linear model has no embeddings.")

    def unused(self) -> dict[str, str]:
        return super().unused() | {"dim": "in a linear model"}


@dataclass(frozen=True, kw_only=True)
class DeepFieldSettings(FieldSettings):
    hidden: Widths = redefault(MLPSettings, "hidden", (64, 32))
    dropout: float = setting(0.0, "Share of each MLP layer's output dropped.", most=0.99)


@dataclass(frozen=True, kw_only=True)
class OwnLayerSettings(TrainedSettings):
    precision: str = redefault(TrainedSettings, "precision", "float32")  # it may not expect less


@dataclass(frozen=True, kw_only=True)
class OwnHeadSettings(OwnLayerSettings):
    dot_product = False

    hops: int = redefault(TrainedSettings, "hops", 0)


@dataclass(frozen=True, kw_only=True)
class ItemKNNSettings(Settings):
    neighbors: int = setting(200, "Similar items that count towards an item's score.", least=1)
    shrink: float = setting(10.0, "Added to the cosine's denominator, to distrust rare items.")


@dataclass(frozen=True, kw_only=True)
class EASESettings(Settings):
    l2: float = setting(500.0, "Penalty on the item-to-item weights.", least=1e-6)


@dataclass(frozen=True, kw_only=True)
class GFCFSettings(Settings):
    rank: int = setting(256, "Singular vectors in the low-rank term; 0 leaves it out.")
    alpha: float = setting(0.3, "Weight of the low-rank term.")


@dataclass(frozen=True, kw_only=True)
class ChebyCFSettings(GFCFSettings):
    order: int = setting(8, "Order of the Chebyshev polynomial.", least=1, most=64)
    flatness: float = setting(1.5, "How flat the filter is in its middle, φ.", least=0.01, most=50)
    beta: float = setting(0.4, "The power of an item's degree that scales the filter.", most=1)


@dataclass(frozen=True, kw_only=True)
class HybridSettings(TrainedSettings, ChebyCFSettings):
    """Those of its LightGCN, of its ChebyCF, and of the blend."""

    loss: str = redefault(TrainedSettings, "loss", "softmax")
    encoder_share: tuple[float, ...] = setting(
        (0.0, 0.15, 0.3, 0.5, 0.7, 1.0),
        "The encoder's share; of several, validation picks one.",
        most=1,
    )
    sharpness: float = setting(1.0, "The encoder's logits are multiplied by this.", least=1e-3)

    @property
    def needs_validation(self) -> bool:
        return super().needs_validation or len(self.encoder_share) > 1


@dataclass(frozen=True, kw_only=True)
class LeastSquaresSettings(Settings):
    dim: int = redefault(TrainedSettings, "dim", 64)
    epochs: int = setting(10, "Sweeps over the items and the users.", least=1)
    l2: float = setting(0.005, "Penalty on the embeddings.", least=1e-9)


@dataclass(frozen=True, kw_only=True)
class ALSSettings(LeastSquaresSettings):
    missing_weight: float = setting(0.1, "Weight that pulls every score towards 0.", least=1e-9)
    l2_power: float = setting(1.0, "l2 is scaled by a row's total weight to this power.", most=1)


@dataclass(frozen=True, kw_only=True)
class EALSSettings(LeastSquaresSettings):
    l2: float = redefault(LeastSquaresSettings, "l2", 1.0)
    missing_weight: float = setting(0.1, "Mean weight of a missing pair.", least=1e-9)
    popularity_power: float = setting(0.25, "That weight follows popularity to this power.", most=1)
