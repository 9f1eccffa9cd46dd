"""How a user's own data is read and split."""

from dataclasses import dataclass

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


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The options for reading and splitting a log. Any left empty is worked out from the data."""

    user_col: str = setting("", "Column of users: a name, or a position from 1.")
    item_col: str = setting("", "Column of items: a name, or a position from 1.")
    time_col: str = setting("", "Column of times; 'none' ignores them.")
    rating_col: str = setting("", "Column of ratings.")
    weight_col: str = setting("", "Column of weights, such as quantities or play counts.")
    label_col: str = setting(
        "", "Column of 1 and 0, such as clicks. Ranking models keep only the rows with 1."
    )
    positive_from: float = setting(
        float("-inf"), "Label a row 1 if rated at least this, and else 0.", least=float("-inf")
    )
    min_rating: float = setting(float("-inf"), "Drop rows rated below this.", least=float("-inf"))
    min_count: int = setting(1, "Drop users and items with fewer interactions.", least=1)

    split: str = setting("", "How to hold out the test part.", choices=SPLITS)
    validation_split: str = setting(
        "", "How to cut validation; by default as the test part is cut.", choices=SPLITS[:2]
    )
    split_seed: int = setting(0, "Seed of the split, apart from the model's.", most=2**32 - 1)
    sampled_negatives: int = setting(0, "Rank each held-out item against this many others only.")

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
    def labelled(self) -> bool:
        """Whether each row is to get a label of 1 or 0."""
        return bool(self.label_col) or self.positive_from > float("-inf")
