"""The record of a result. A run's `run.json` and its report are this record as JSON.

Fields that no code reads, such as the sizes of a named data set's parts, pass through undeclared.
"""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from graphrec.core.report import Report
from graphrec.settings.data import DataOptions

Figures = dict[str, float]  # by metric, such as "recall@20"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    def replace(self, **values: Any) -> Self:
        """Copy the record, with other values in some fields."""
        return self.model_copy(update=values)

    def to_json(self) -> dict[str, Any]:
        """Give the fields that were set, so that a stored record is written as it was read."""
        return self.model_dump(exclude_unset=True)


class DatasetRecord(_Record):
    """The data's name and sizes. Labelled rows may have no users or items."""

    name: str
    users: int | None
    items: int | None
    interactions: int | None
    reading: dict[str, Any] = {}  # for the user's own log: its columns, and its rows' fate

    @property
    def columns(self) -> dict[str, str]:
        """The name of the log's column for each role, such as `user` or `time`."""
        return self.reading.get("columns", {})


class ProtocolRecord(_Record):
    """How the figures were measured, and who was counted."""

    split: str
    part: str  # "test" or "validation"
    ranking: str | None  # "full" or "sampled"; None for labelled rows with no users
    k: list[int]
    cut: str | None = None  # the instant of a split by time
    repeats: bool = False
    next: bool = False  # whether each held-out event was asked for in turn
    target: list[str] = []
    validation_apart: bool = False  # whether given validation rows were masked, and not learned
    before_refit: bool  # whether the saved model has since learned the held-out rows
    users: int | None = None
    new_users: int | None = None
    skipped_users: int | None = None
    unknown_items: int | None = None
    rows: int | None = None  # the number of labelled rows
    training_rate: float | None = None  # the share of 1s among the labelled training rows
    sampler: str | None
    fingerprint: str
    seed: int
    split_seed: int


class TrainingRecord(_Record):
    """How the fit went, and where it ran."""

    epochs: int
    kept_epoch: int
    chosen: dict[str, Any] = {}  # what validation picked, by name
    refit: bool = False
    interrupted: bool
    validation_split: str = ""
    device: str = ""
    processes: int = 1
    threads: int = 1
    precision: str = ""


class UpdateCheck(_Record):
    """How a run and the simple lists did on an update's new rows, before these were learned."""

    date: str
    rows: int
    users: int | None
    metrics: Figures
    baselines: dict[str, Figures]


class UpdateRecord(_Record):
    """What the latest update did. Each of its `rows` was added, known or dropped."""

    number: int = 0  # of the updates that have changed the run
    changed: bool = False
    rows: int = 0
    added_rows: int = 0
    known_rows: int = 0
    replaced_posts: int = 0
    dropped_rows: int = 0
    dropped: dict[str, int] = {}  # by cause
    new_users: int = 0
    new_items: int = 0
    forgotten_users: int = 0
    predating: list[str] = []  # the report's keys that are still those of the training
    checks: list[UpdateCheck] = []
    dry_run: bool = False


class RunRecord(_Record):
    """A run's model, data, protocol and figures. docs/runs.md explains each key."""

    model: str
    preset: str | None = None
    settings: dict[str, Any]
    dataset: DatasetRecord
    data_options: dict[str, Any]
    protocol: ProtocolRecord
    published: dict[str, Figures]
    metrics: Figures = Field(min_length=1)
    baselines: dict[str, Figures]
    new_user_metrics: Figures | None
    intervals: dict[str, list[float]] = {}
    training: TrainingRecord
    update: UpdateRecord = Field(default_factory=UpdateRecord)
    identity: dict[str, Any] = {}  # what a resumed training must have in common with this one
    seconds: float

    @property
    def options(self) -> DataOptions:
        """The `data_options`, with the defaults of the others."""
        return DataOptions.parsed(self.data_options)

    def to_report(self) -> Report:
        """Give what `--json` prints."""
        return self.model_dump(exclude_unset=True, exclude={"identity"})
