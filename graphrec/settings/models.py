"""The settings of each family of models."""

from dataclasses import dataclass

from graphrec.settings.fields import setting


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every model has."""

    seed: int = setting(0, "Seed of the first weights and the batches.", most=2**32 - 1)


@dataclass(frozen=True, kw_only=True)
class TrainedSettings(Settings):
    """A model that goes through the trainer."""

    hops: int = setting(3, "Number of graph layers.", most=32)
    dim: int = setting(64, "Width of the embeddings.", least=1)
    init_std: float = setting(0.1, "Spread of the first embeddings; 0 takes Xavier's rule.")

    loss: str = setting("bpr", "The loss.", choices=("bpr", "log"))
    l2: float = setting(1e-4, "Penalty on the batch's layer-0 embeddings.")

    batch_size: int = setting(2048, "Positive pairs in a step.", least=1)
    draw: str = setting(
        "users", "Draw positives uniformly over users, or over edges.", choices=("users", "edges")
    )
    negatives: int = setting(1, "Negatives that each positive meets in the loss.", least=1)
    hardest_of: int = setting(1, "Each negative is the hardest of this many candidates.", least=1)
    shared_by: int = setting(1, "Positives that share one set of candidates.", least=1)
    mask_seen: bool = setting(True, "Never use a user's training item as their negative.")

    epochs: int = setting(100, "Passes over the training pairs, at most.", least=1)
    lr: float = setting(1e-3, "Adam's learning rate.", least=1e-12)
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


@dataclass(frozen=True, kw_only=True)
class MFSettings(TrainedSettings):
    hops: int = setting(0, "Number of graph layers.", most=32)


@dataclass(frozen=True, kw_only=True)
class NGCFSettings(TrainedSettings):
    message_dropout: float = setting(0.1, "Share of each layer's output dropped.", most=0.99)
    node_dropout: float = setting(0.0, "Share of the edges dropped in each step.", most=0.99)
    layer_init: str = setting(
        "xavier",
        "First layer weights: xavier, or identity (W1 = I and W2 small).",
        choices=("xavier", "identity"),
    )
