"""The plots of one table. It needs the `plot` extra."""

import warnings
from base64 import b64encode
from io import BytesIO
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from graphrec.bench.comparison import Comparison, MeasuredRow

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "date.converter": "concise",
    "svg.hashsalt": "graphrec",  # the same results give the same page
}
_MARKERS = "osD^vP*"

Points = list[tuple[Any, float]]
PlotLabels = tuple[str, str, str]  # the title, and the names of x and y


def plots(comparison: Comparison) -> list[tuple[str, str]]:
    """Draw each plot that has any points. Give its title, and its SVG in base64."""
    rows = [row for row in comparison.rows if row.protocol]
    figures = (name for row in rows for epoch in row.curve for name in epoch)
    monitored = next((name for name in figures if name not in ("epoch", "loss", "seconds")), "")
    by_row = [_points(row, comparison.heading["metrics"][0], monitored) for row in rows]
    names = [row.result["label"][:40] for row in rows]
    return [
        (labels[0], _draw(labels, names, series))
        for labels in by_row[0]
        if any(series := [points[labels] for points in by_row])
    ]


def _points(row: MeasuredRow, metric: str, monitored: str) -> dict[PlotLabels, Points]:
    """Give one model's points in every plot."""
    result, found = row.result, f"found@{metric.partition('@')[2]}"

    def by_group(grouping: str, name: str) -> Points:
        groups = result.get(grouping, [])
        return [(each["value"], each["metrics"][name]) for each in groups if len(groups) > 1]

    def curve(name: str) -> Points:
        epochs = pd.DataFrame(row.curve).reindex(columns=["seconds", name])
        epochs["seconds"] = epochs["seconds"].cumsum()
        return list(epochs.dropna().itertuples(index=False))

    cost = [(result["train_seconds"] + result["rank_seconds"], result["metrics"][metric])]
    folds = [(pd.Timestamp(f["cut"]), f["metrics"][metric]) for f in result.get("folds", [])]
    return {
        ("Accuracy against time", "seconds to train and rank", metric): cost,
        ("Accuracy in each fold", "the window's start", metric): folds,
        ("Accuracy by activity", "a user's training items", metric): by_group("activity", metric),
        ("Accuracy by popularity", "an item's users", found): by_group("popularity", found),
        ("Learning curves", "seconds", f"validation {monitored}"): curve(monitored),
        ("Training loss", "seconds", "each model's own loss"): curve("loss"),
    }


def _draw(labels: PlotLabels, names: list[str], series: list[Points]) -> str:
    title, x, y = labels
    shown = [n for n, points in enumerate(series) if points]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name's letters may be missing from the font
        figure = Figure((5, 3.4 + 0.1 * len(shown)), layout="constrained")
        axes = figure.add_subplot(title=title, xlabel=x, ylabel=y)
        for n in shown:  # a model has the same colour and marker in every plot
            xs, ys = zip(*series[n], strict=True)
            marker, step = _MARKERS[n % len(_MARKERS)], max(1, len(xs) // 16)
            axes.plot(xs, ys, color=f"C{n}", marker=marker, markersize=5, markevery=step)
        if x.startswith("seconds"):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
        legend = [names[n] for n in shown]
        columns = 3 if max(map(len, legend)) < 15 else 2
        figure.legend(axes.lines, legend, loc="outside lower center", ncols=columns, frameon=False)
        figure.savefig(svg := BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return b64encode(svg.getvalue()).decode()
