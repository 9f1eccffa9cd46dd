"""How a user's own data is read and split."""

import re
from dataclasses import dataclass

from graphrec.errors import UsageError, option, unknown_name
from graphrec.settings.fields import setting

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
SPLITS = ("time", "random", "leave-one-out")
LIST_METRICS = ("recall", "ndcg", "precision", "hr", "map", "mrr")
METRIC = re.compile(rf"auc|logloss|({'|'.join(LIST_METRICS)})@[1-9]\d{{0,8}}")
USUAL_METRICS = (*(f"{name}@20" for name in LIST_METRICS), "auc", "logloss")
LOWER_IS_BETTER = {"logloss"}


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The options for reading and splitting a log. Any left empty is worked out from the data."""

    user_col: str = setting("", "Column of users: a name, or a position from 1.")
    item_col: str = setting("", "Column of items: a name, or a position from 1.")
    time_col: str = setting("", "Column of times; 'none' ignores them.")
    rating_col: str = setting("", "Column of ratings.")
    weight_col: str = setting("", "Column of weights, such as quantities or play counts.")
    event_col: str = setting("", "Column of the kinds of event, such as view; 'none' ignores it.")
    event_weight: tuple[str, ...] = setting((), "Declare a kind's weight, as NAME=X; 0 drops it.")
    reject: tuple[str, ...] = setting(
        (), "Kinds that mean 'not this item', as dislike always does."
    )
    basket_col: str = setting("", "Column of orders or sessions, so that guests' rows count too.")
    missing: tuple[str, ...] = setting((), "Spellings of a missing id, such as NA.")
    label_col: str = setting(
        "", "Column of 1 and 0, such as clicks. Ranking models keep only the rows with 1."
    )
    positive_from: float = setting(
        float("-inf"), "Label a row 1 if rated at least this, and else 0.", least=float("-inf")
    )
    min_rating: float = setting(
        float("-inf"), "Take rows rated below this as rejections.", least=float("-inf")
    )
    min_count: int = setting(1, "Drop users and items with fewer interactions.", least=1)
    exclude: tuple[str, ...] = setting((), "Item ids to leave out, with wildcards such as POST*.")
    keep_returned: bool = setting(False, "Keep a purchase that a return reverses.")

    split: str = setting("", "How to hold out the test part.", choices=SPLITS)
    fractions: str = setting("", "Shares of training, validation and test, such as 8:1:1.")
    cut: str = setting("", "Hold out all from this instant, such as 2024-03-01.")
    horizon: str = setting("", "Hold out this long, such as 12h, 30d or 4w.")
    repeats: bool = setting(False, "Items that a user already has count, and are recommended.")
    validation_split: str = setting(
        "",
        "How to cut validation; by default as the test part is cut.",
        choices=(*SPLITS[:2], "order"),
    )
    monitor: str = setting("", "The figure that validation maximises, such as ndcg@10.")
    split_seed: int = setting(0, "Seed of the split, apart from the model's.", most=2**32 - 1)
    sampled_negatives: int = setting(0, "Rank each held-out item against this many others only.")

    listed_col: str = setting("", "Column of the item table: when each item became available.")
    ignore_cols: tuple[str, ...] = setting((), "Columns to leave out of the features.")
    categorical_cols: tuple[str, ...] = setting((), "Columns whose numbers are categories.")

    format: str = setting("", "The file's format, if its name does not tell.", choices=FORMATS)
    encoding: str = setting("utf-8-sig", "Encoding of a text file, such as cp1252.")
    time_format: str = setting("", "Spelling of the times, such as '%d/%m/%Y %H:%M'.")
    separator: str = setting("", "What separates the fields of a text file.")
    quotes: str = setting(
        "", "Whether quotes in a text file enclose fields.", choices=("enclose", "literal")
    )
    sheet: str = setting("", "The sheet to read from a workbook.")
    query: str = setting("", "The SQL that selects the log from a database URL.")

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

    def require_one_meaning(self) -> None:
        """Refuse a kind that is both a rejection and a weighed interaction."""
        for kind in sorted(self.rejecting_kinds):
            if self.weights_by_kind.get(kind):
                raise UsageError(
                    f"The kind {kind!r} is a rejection, so it has no {option('event_weight')}."
                )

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
        return bool(self.label_col) or self.positive_from > float("-inf")
