"""Figures over several windows in time, and for parts of the users."""

from statistics import fmean
from typing import Any

import pandas as pd

_COUNTS = ("users", "skipped_users", "new_users", "interactions", "unknown_items", "rows")
_TIMES = ("seconds", "train_seconds", "rank_seconds")
_MOST_SEGMENTS = 30
FOLD = "fold"

Measured = tuple[dict[str, Any], pd.DataFrame]  # a job's result, and its cases


def pooled(folds: list[Measured], skipped: list[str]) -> Measured:
    """Join the folds of one seed. A user counts once in each fold that scores them."""
    runs, sizes = [run for run, _ in folds], [len(cases) for _, cases in folds]

    def mean(figures: list[dict[str, float]]) -> dict[str, float]:
        shared = (name for name in figures[0] if all(name in each for each in figures))
        return {name: fmean([each[name] for each in figures], sizes) for name in shared}

    rivals = [name for name in runs[0]["baselines"] if all(name in r["baselines"] for r in runs)]
    protocols = [run["protocol"] for run in runs]
    protocol = protocols[0] | {
        "folds": [each["cut"] for each in protocols],
        "skipped_folds": skipped,
    }
    protocol |= {
        k: sum(p.get(k) or 0 for p in protocols) for k in _COUNTS if protocol.get(k) is not None
    }
    run = runs[-1] | {
        "metrics": mean([run["metrics"] for run in runs]),
        "baselines": {name: mean([run["baselines"][name] for run in runs]) for name in rivals},
        "protocol": protocol,
        "popularity": [group for run in runs for group in run["popularity"]],
        "peak_gb": max(run["peak_gb"] or 0 for run in runs),
        **{key: sum(run[key] for run in runs) for key in _TIMES},
    }
    return run, pd.concat([cases.assign(**{FOLD: n}) for n, (_, cases) in enumerate(folds, 1)])


def by_fold(cases: pd.DataFrame, cuts: list[str], metrics: list[str]) -> list[dict[str, Any]]:
    groups = (group for _, group in cases.groupby(FOLD))
    return [{"cut": cut, **mean_figures(of, metrics)} for cut, of in zip(cuts, groups, strict=True)]


def by_segment(cases: pd.DataFrame, values: pd.Series, metrics: list[str]) -> list[dict[str, Any]]:
    """`values` has each user's segment. The largest come first, and the smallest are joined."""
    of_cases = values.reindex(cases.index).fillna("").replace("", "(blank)")
    largest = of_cases.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    groups = {value: of_cases == value for value in largest[:_MOST_SEGMENTS]}
    if len(others := largest[_MOST_SEGMENTS:]):
        groups[f"({len(others):,} others)"] = of_cases.isin(others)
    return [
        {"value": v, **mean_figures(cases[rows.to_numpy()], metrics)} for v, rows in groups.items()
    ]


def mean_figures(cases: pd.DataFrame, metrics: list[str]) -> dict[str, Any]:
    return {
        "users": len(cases),
        "metrics": {m: cases[m].mean().item() for m in metrics if m in cases},
    }
