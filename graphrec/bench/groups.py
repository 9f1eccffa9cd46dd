"""Figures by how active a user is, and by how popular an item is."""

from typing import Any

import numpy as np
import pandas as pd

from graphrec.bench.pooling import mean_figures

GROUPS = 4


def by_activity(cases: pd.DataFrame, metrics: list[str]) -> list[dict[str, Any]]:
    """The users' mean figures in each group, as in the NGCF paper's study of sparsity."""
    return [
        {
            "value": _span(of["training_items"].min(), of["training_items"].max()),
            **mean_figures(of, metrics),
        }
        for _, of in cases.groupby(_group_of(cases["training_items"]))
    ]


def count_by_popularity(items: pd.DataFrame) -> list[dict[str, float]]:
    """Sum `Measurement.per_item` over each group of items, so that runs can be pooled."""
    return [
        {
            "group": int(group),
            "items": len(of),
            "least": int(of["users"].min()),
            "most": int(of["users"].max()),
        }
        | {name: float(of[name].sum()) for name in of if name != "users"}
        for group, of in items.groupby(_group_of(items["users"]))
    ]


def by_popularity(groups: list[dict[str, float]], seeds: int) -> list[dict[str, Any]]:
    """For each group, the share of its held-out pairs that were found, and its share of the lists.

    `groups` joins `count_by_popularity` of each seed and fold.
    """
    counts, found = pd.DataFrame(groups), []
    ks = [name.partition("@")[2] for name in counts if name.startswith("hits@")]
    for _, of in counts.groupby("group"):
        sums, metrics = of.sum(), {}
        for k in ks:
            metrics[f"found@{k}"] = float(sums[f"hits@{k}"] / max(sums["held_out"], 1))
            metrics[f"listed@{k}"] = float(
                sums[f"listed@{k}"] / max(counts[f"listed@{k}"].sum(), 1)
            )
        found.append(
            {
                "value": _span(of["least"].min(), of["most"].max()),
                "items": round(of["items"].mean()),
                "held_out": round(sums["held_out"] / seeds),
                "metrics": metrics,
            }
        )
    return found


def _group_of(degrees: pd.Series) -> np.ndarray:
    """Number groups of about equal sums, from the lowest degrees up. Equals stay together."""
    values, places, counts = np.unique(degrees, return_inverse=True, return_counts=True)
    sums = values * counts
    return (GROUPS * (sums.cumsum() - sums / 2) / sums.sum()).astype(int)[places]


def _span(low: float, high: float) -> str:
    return f"{low:.0f}" if low == high else f"{low:.0f}–{high:.0f}"
