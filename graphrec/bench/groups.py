"""Groups and their figures: users by fold, segment or activity, and items by popularity."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.terms import segment_values
from graphrec.core.features.values import plain
from graphrec.data.schema.log import read_log
from graphrec.data.sources import entry_for
from graphrec.data.splits import Window
from graphrec.errors import GraphrecError, UsageError, option, unsaid
from graphrec.evaluation.next_event import weighed_by_cases
from graphrec.settings.data import DataOptions, options_taken_by

FOLD = "fold"  # the column of a user's figures that numbers their fold
_DEGREE_GROUPS = 4
_MOST_FOLDS = 1000
_MOST_SEGMENTS = 30

Groups = list[dict[str, Any]]


def require_folds(folds: int, options: DataOptions) -> None:
    if not (isinstance(folds, int) and 1 <= folds <= _MOST_FOLDS):
        raise UsageError(f"{option('folds')} must be from 1 to {_MOST_FOLDS}, not {folds!r}.")
    if not options.horizon:
        raise UsageError(
            f"{option('folds')} needs their length, such as {option('horizon', '7d')}."
        )


def fold_cuts(times: Tensor, options: DataOptions, folds: int) -> dict[str, bool]:
    """Give each window's start, and whether there are events both in it and before it.

    The first window starts at `options.cut`. Without that, the last one ends with the log.
    """
    window = Window.of(options)
    assert window.length
    first = window.start(times) - (0 if options.cut else (folds - 1) * window.length)
    earliest, latest = (int(time) for time in times.aminmax())
    if first + folds * window.length > 2 * latest - earliest + window.length or first < -(2**62):
        raise UsageError(f"{folds} windows of {options.horizon} reach far beyond the log.")
    cuts = {}
    for cut in range(first, first + folds * window.length, window.length):
        inside = (times >= cut) & (times < cut + window.length)
        cuts[pd.Timestamp(cut).isoformat()] = earliest < cut and bool(inside.any())
    return cuts


def by_fold(cases: pd.DataFrame, cuts: list[str], metrics: list[str]) -> Groups:
    folds = [users for _, users in cases.groupby(FOLD)]
    return [{"cut": cut} | _means(users, metrics) for cut, users in zip(cuts, folds, strict=True)]


def over_folds(cases: pd.DataFrame, weigh: bool = False) -> pd.DataFrame:
    """Average each user's figures over their folds, since those are far from independent.

    With `weigh`, a user's folds count as their `cases`, so that the pooled mean can be recovered.
    """
    if FOLD not in cases or cases.index.name != "user":
        return cases
    counts = cases["cases"] if "cases" in cases else pd.Series(1, cases.index)
    figures = cases[[name for name in cases if "@" in name]].mul(counts.to_numpy(), axis=0)
    totals = counts.groupby(level=0).sum()
    means = figures.groupby(level=0).sum().div(totals, axis=0)
    return means.assign(cases=totals) if weigh or "cases" in cases else means


def read_segments(column: str, rows: Events, source: Any, options: DataOptions) -> pd.Series:
    """Find each user's value: in their features, or else the commonest in their rows of the log."""
    table = rows.users.features
    if table is not None and (names := [name for name in table if plain(name) == plain(column)]):
        return segment_values(table[names[:1]], options.categorical_cols).iloc[:, 0]
    absent = UsageError(
        f"{option('segment_by')} names a column of {option('user_features')} or of your own log, "
        f"and {column!r} is neither."
    )
    if entry_for(source):
        raise absent
    # Read the log again with the column in place of the items. `predict` takes just the options
    # that say how a file is saved and where its ids are.
    reading = {name: getattr(options, name) for name in options_taken_by("predict")}
    reading |= {"item_col": column, "time_col": "none"}
    try:
        with unsaid():
            pairs = read_log(source, DataOptions(**reading)).rows.frame()
    except GraphrecError:
        raise absent from None
    commonest = pairs.astype(str).value_counts().reset_index().drop_duplicates("user")
    return segment_values(commonest.set_index("user")[["item"]]).iloc[:, 0]


def by_segment(cases: pd.DataFrame, segments: pd.Series, metrics: list[str]) -> Groups:
    """Group users by their value in `segments`. The largest come first; the smallest are joined."""
    values = segments.reindex(cases.index).fillna("").replace("", "(blank)")
    by_size = values.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    masks = {value: values == value for value in by_size[:_MOST_SEGMENTS]}
    if len(others := by_size[_MOST_SEGMENTS:]):
        masks[f"({len(others):,} others)"] = values.isin(others)
    return [{"value": v} | _means(cases[mask.to_numpy()], metrics) for v, mask in masks.items()]


def by_activity(cases: pd.DataFrame, metrics: list[str]) -> Groups:
    """Group users by their number of training items, as the NGCF paper's study of sparsity does."""
    return [
        {"value": _span(users["training_items"], users["training_items"])} | _means(users, metrics)
        for _, users in cases.groupby(_degree_groups(cases["training_items"]))
    ]


def count_by_popularity(items: pd.DataFrame) -> Groups:
    """Sum `Measurement.per_item` over each group of items. Sums can be pooled over runs."""
    groups = items.groupby(_degree_groups(items["users"]))
    sizes = groups["users"].agg(items="size", least="min", most="max")
    sums = sizes.join(groups.sum().drop(columns="users")).reset_index(names="group")
    return [{str(name): value for name, value in row.items()} for row in sums.to_dict("records")]


def by_popularity(groups: Groups, seeds: int) -> Groups:
    """Give the share of each group's held-out pairs that were found, and its share of the lists.

    `groups` holds `count_by_popularity` of every seed and fold.
    """
    counts, found = pd.DataFrame(groups), []
    totals = counts.sum()
    ks = [name.partition("@")[2] for name in counts if name.startswith("hits@")]
    for _, runs in counts.groupby("group"):
        sums, metrics = runs.sum(), {}
        for k in ks:
            metrics[f"found@{k}"] = float(sums[f"hits@{k}"] / max(sums["held_out"], 1))
            metrics[f"listed@{k}"] = float(sums[f"listed@{k}"] / max(totals[f"listed@{k}"], 1))
        sizes = {"items": round(runs["items"].mean()), "held_out": round(sums["held_out"] / seeds)}
        found.append({"value": _span(runs["least"], runs["most"]), **sizes, "metrics": metrics})
    return found


def _means(cases: pd.DataFrame, metrics: list[str]) -> dict[str, Any]:
    weighed = weighed_by_cases(cases)
    means = {name: weighed[name].mean().item() for name in metrics if name in cases}
    return {"users": len(cases), "metrics": means}


def _degree_groups(degrees: pd.Series) -> np.ndarray:
    """Number groups with about equal sums of degrees, from the lowest. Equals stay together."""
    values, places, counts = np.unique(degrees, return_inverse=True, return_counts=True)
    sums = values * counts
    midpoints = sums.cumsum() - sums / 2
    return (_DEGREE_GROUPS * midpoints / sums.sum()).astype(int)[places]


def _span(lows: pd.Series, highs: pd.Series) -> str:
    low, high = lows.min(), highs.max()
    return f"{low:.0f}" if low == high else f"{low:.0f}–{high:.0f}"
