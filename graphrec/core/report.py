"""The JSON values that describe a result. Released keys stay, so these only grow."""

from typing import Any, TypedDict

Figures = dict[str, float]  # by metric, such as "recall@20"


class Training(TypedDict):
    epochs: int
    kept_epoch: int
    chosen: dict[str, Any]
    refit: bool
    interrupted: bool
    device: str
    processes: int
    threads: int
    precision: str


class Report(TypedDict, total=False):
    """What `train` and `evaluate` tell. The docs' page on runs explains each key."""

    model: str
    preset: str | None
    settings: dict[str, Any]
    dataset: dict[str, Any]
    data_options: dict[str, Any]
    protocol: dict[str, Any]
    published: dict[str, Figures]
    metrics: Figures
    intervals: dict[str, list[float]]
    baselines: dict[str, Figures]
    new_user_metrics: Figures | None
    unknown_values: dict[str, dict[str, int]]
    training: Training
    update: dict[str, Any]
    identity: dict[str, Any]
    seconds: float
    run: str | None
