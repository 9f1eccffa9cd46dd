"""The options for reading and splitting a user's own data. Each is declared here, once."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from graphrec.errors import UsageError, option, unknown_name
from graphrec.settings.fields import parse, setting

FORMATS = (
    "csv",
    "tsv",
    "adjacency",
    "jsonl",
    "parquet",
    "xlsx",
    "libfm",
    "criteo",
    "baskets",
    "wide",
    "mtx",
)
SPLITS = ("time", "random", "leave-one-out", "last")
LIST_METRICS = ("recall", "ndcg", "precision", "hr", "map", "mrr")
METRIC = re.compile(rf"auc|logloss|({'|'.join(LIST_METRICS)})@[1-9]\d{{0,8}}")
USUAL_METRICS = (*(f"{name}@20" for name in LIST_METRICS), "auc", "logloss")
LOWER_IS_BETTER = {"logloss"}

# `train`, `bench` and `tune` take every option. These are the other commands that take one.
_ANY_TABLE = ("inspect", "update", "score", "evaluate", "predict")
_ANY_LOG = ("inspect", "update", "score", "evaluate")
_TRAINING_LOG = ("inspect", "update", "score")  # of a test part, only the pairs are read
_FILTERS = ("inspect", "score", "evaluate")  # an update keeps the run's filters


class Usage(NamedTuple):
    """How the commands offer an option."""

    metavar: str | None  # what stands for its value in the help
    commands: tuple[str, ...]  # those that take it, besides `train`, `bench` and `tune`


def data_option(
    default: Any, about: str, metavar: str | None, commands: tuple[str, ...] = (), **limits: Any
) -> Any:
    """Declare a field of `DataOptions`. The `limits` are those of `setting`."""
    metadata = setting(default, about, **limits).metadata | {"usage": Usage(metavar, commands)}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The options for reading and splitting a log. Any left empty is worked out from the data."""

    # What the columns mean
    user_col: str = data_option(
        "", "Column of users: a name, or a position from 1.", "C", _ANY_TABLE
    )
    item_col: str = data_option(
        "", "Column of items: a name, or a position from 1.", "C", _ANY_TABLE
    )
    time_col: str = data_option("", "Column of times; 'none' ignores them.", "C", _TRAINING_LOG)
    rating_col: str = data_option("", "Column of ratings.", "C", _ANY_LOG)
    weight_col: str = data_option(
        "", "Column of weights, such as quantities or play counts.", "C", _TRAINING_LOG
    )
    event_col: str = data_option(
        "", "Column of the kinds of event, such as view; 'none' ignores it.", "C", _ANY_LOG
    )
    event_weight: tuple[str, ...] = data_option(
        (), "Declare a kind's weight, as NAME=X; 0 drops it.", "NAME=X", _ANY_LOG
    )
    reject: tuple[str, ...] = data_option(
        (), "Kinds that mean 'not this item', as dislike always does.", "KIND", _ANY_LOG
    )
    basket_col: str = data_option(
        "", "Column of orders or sessions, so that guests' rows count too.", "C", _TRAINING_LOG
    )
    missing: tuple[str, ...] = data_option(
        (), "Spellings of a missing id, such as NA.", "TEXT", _ANY_TABLE
    )
    label_col: str = data_option(
        "",
        "Column of 1 and 0, such as clicks. Ranking models keep only the rows with 1.",
        "C",
        _ANY_LOG,
    )

    # Which rows count
    positive_from: float = data_option(
        -math.inf,
        "Label a row 1 if rated at least this, and else 0.",
        "X",
        _FILTERS,
        least=-math.inf,
    )
    min_rating: float = data_option(
        -math.inf, "Take rows rated below this as rejections.", "X", _FILTERS, least=-math.inf
    )
    min_count: int = data_option(
        1, "Drop users and items with fewer interactions.", "N", ("inspect",), least=1
    )
    exclude: tuple[str, ...] = data_option(
        (), "Item ids to leave out, with wildcards such as POST*.", "PATTERN", _FILTERS
    )
    keep_returned: bool = data_option(
        False, "Keep a purchase that a return reverses.", None, _FILTERS
    )

    # What is held out, and how it is scored
    split: str = data_option("", "How to hold out the test part.", "S", choices=SPLITS)
    fractions: str = data_option(
        "", "Shares of training, validation and test, such as 8:1:1.", "8:1:1"
    )
    cut: str = data_option("", "Hold out all from this instant, such as 2024-03-01.", "TIME")
    horizon: str = data_option("", "Hold out this long, such as 12h, 30d or 4w.", "30d")
    repeats: bool = data_option(
        False, "Items that a user already has count, and are recommended.", None, ("score",)
    )
    target: tuple[str, ...] = data_option(
        (), "Kinds of event to foresee, such as buy. The others are evidence.", "KIND", ("score",)
    )
    next: bool = data_option(
        False, "Ask for each held-out event in turn, given the user's earlier ones.", None
    )
    validation_split: str = data_option(
        "",
        "How to cut validation; by default as the test part is cut.",
        "S",
        choices=("time", "random", "order"),
    )
    monitor: str = data_option(
        "", "The figure that validation maximises, such as ndcg@10.", "METRIC"
    )
    split_seed: int = data_option(
        0, "Seed of the split, apart from the model's.", "N", most=2**32 - 1
    )
    sampled_negatives: int = data_option(
        0, "Rank each held-out item against this many others only.", "N"
    )

    # Features
    listed_col: str = data_option(
        "", "Column of the item table: when each item became available.", "C", ("update",)
    )
    ignore_cols: tuple[str, ...] = data_option((), "Columns to leave out of the features.", "C,C")
    categorical_cols: tuple[str, ...] = data_option(
        (), "Columns whose numbers are categories.", "C,C"
    )

    # How a file is saved
    format: str = data_option(
        "", "The file's format, if its name does not tell.", "F", _ANY_TABLE, choices=FORMATS
    )
    encoding: str = data_option(
        "utf-8-sig", "Encoding of a text file, such as cp1252.", "E", _ANY_TABLE
    )
    time_format: str = data_option(
        "", "Spelling of the times, such as '%d/%m/%Y %H:%M'.", "F", _TRAINING_LOG
    )
    separator: str = data_option("", "What separates the fields of a text file.", "S", _ANY_TABLE)
    quotes: str = data_option(
        "",
        "Whether quotes in a text file enclose fields.",
        "Q",
        _ANY_TABLE,
        choices=("enclose", "literal"),
    )
    sheet: str = data_option("", "The sheet to read from a workbook.", "NAME", _ANY_TABLE)
    query: str = data_option(
        "", "The SQL that selects the log from a database URL.", "SQL", _ANY_TABLE
    )

    @classmethod
    def parsed(cls, given: Mapping[str, Any]) -> "DataOptions":
        """Make the options from values that are typed or are text, and check each of them."""
        return cls(**parse(cls, given, "data"))

    @property
    def ignores_times(self) -> bool:
        """Whether the user asked for no times at all."""
        return self.time_col.lower() == "none"

    @property
    def ignores_weights(self) -> bool:
        """Whether the user asked to leave out the weights of a graph or matrix."""
        return self.weight_col.lower() == "none"

    @property
    def ignores_kinds(self) -> bool:
        """Whether the user asked to read no kinds of event."""
        return self.event_col.lower() == "none"

    @property
    def rejecting_kinds(self) -> set[str]:
        """`reject` in lower case, and `dislike`."""
        return {"dislike", *(kind.strip().casefold() for kind in self.reject)} - {""}

    @property
    def target_kinds(self) -> tuple[str, ...]:
        """`target` in lower case."""
        return tuple(dict.fromkeys(kind.strip().casefold() for kind in self.target))

    @property
    def weighs_evidence(self) -> bool:
        """Whether `event_weight` gives a weight to a kind that is not the target."""
        weighed = {kind for kind, weight in self.weights_by_kind.items() if weight}
        return bool(self.target and weighed - {*self.target_kinds})

    @property
    def asks_next(self) -> bool:
        """Whether the question is each user's next event."""
        return self.next or self.split == "last"

    def check(self) -> None:
        """Refuse a misspelled value, and options that contradict each other."""
        _ = self.shares, self.monitored  # reading these checks them
        self._check_question()
        for kind in sorted(self.rejecting_kinds):
            if self.weights_by_kind.get(kind):
                raise UsageError(
                    f"The kind {kind!r} is a rejection, so it has no {option('event_weight')}."
                )

    def _check_question(self) -> None:
        for kind in self.target_kinds:
            if not kind or kind in self.rejecting_kinds | self.weightless_kinds:
                raise UsageError(
                    f"{option('target', kind)} needs a kind that is no rejection and has a weight."
                )
        labels = {"label_col": self.label_col, "positive_from": self.labelled}
        rivals: dict[str, dict[str, object]] = {
            "target": labels | {"event_col": self.ignores_kinds}
        }
        rivals["next"] = labels | {
            "split": self.split in ("random", "leave-one-out"),
            "validation_split": self.validation_split,
            "sampled_negatives": self.sampled_negatives,
        }
        rivals["split"] = rivals["next"] | {"fractions": self.fractions}
        asked = {"target": self.target, "next": self.next, "split": self.split == "last"}
        for question in filter(asked.get, asked):
            for name in filter(rivals[question].get, rivals[question]):
                own, other = (option(each, getattr(self, each)) for each in (question, name))
                own = option("target") if question == "target" else own
                raise UsageError(f"{own} does not go with {other}. Leave one of them out.")

    @property
    def weightless_kinds(self) -> set[str]:
        """The kinds that `event_weight` drops."""
        return {kind for kind, weight in self.weights_by_kind.items() if not weight}

    @property
    def weighs_kinds(self) -> bool:
        """Whether some kind of event weighs neither 0 nor 1."""
        return bool(set(self.weights_by_kind.values()) - {0, 1})

    @property
    def weights_by_kind(self) -> dict[str, float]:
        """`event_weight`, by each kind's name in lower case."""
        weights = {}
        for text in self.event_weight:
            name, _, number = (part.strip() for part in text.rpartition("="))
            valid = name and re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", number)
            if not valid or name.casefold() in weights:
                raise UsageError(
                    f"{option('event_weight')} gives each kind one weight of 0 or more, such as "
                    f"purchase=5, and not {text!r}."
                )
            weights[name.casefold()] = float(number)
        return weights

    @property
    def shares(self) -> tuple[float, float] | None:
        """`fractions`, as validation's share of what the test leaves, and the test's of all."""
        if not self.fractions:
            return None
        parts = re.split(r"\s*[:/,]\s*|\s+", self.fractions.strip("[]() "))
        if len(parts) in (2, 3) and all(
            re.fullmatch(r"(\d{1,9}\.?|\.\d)\d{0,20}%?", p) for p in parts
        ):
            train, *valid, test = (float(part.rstrip("%")) for part in parts)
            if train and test:
                return sum(valid) / (train + sum(valid)), test / (train + sum(valid) + test)
        raise UsageError(
            f"{option('fractions')} takes the shares of training, validation and test, such as "
            f"8:1:1, or of training and test, such as 8:2, and not {self.fractions!r}."
        )

    @property
    def monitored(self) -> str:
        """`monitor`, as a key of the metrics. It is empty unless the user chose one."""
        name = re.sub(r"^hit@", "hr@", self.monitor.lower().replace(" ", ""))
        if name and not METRIC.fullmatch(name):
            raise unknown_name("metric", self.monitor, USUAL_METRICS)
        return name

    @property
    def weighs_rows(self) -> bool:
        """Whether the user asked for weights, and not only to drop some kinds of event."""
        return self.weighs_kinds or bool(self.weight_col and not self.ignores_weights)

    @property
    def labelled(self) -> bool:
        """Whether each row is to get a label of 1 or 0."""
        return bool(self.label_col) or self.positive_from > -math.inf


def options_taken_by(command: str) -> dict[str, Usage]:
    """List the data options that a command takes, such as `update` or `inspect`."""
    every = {each.name: each.metadata["usage"] for each in fields(DataOptions)}
    if command in ("train", "bench", "tune"):
        return every
    return {name: usage for name, usage in every.items() if command in usage.commands}
