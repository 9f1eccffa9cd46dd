"""The plots of one table, as SVG. It needs the `plot` extra."""

import warnings
from collections.abc import Iterator
from io import BytesIO
from itertools import accumulate
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from graphrec.bench.comparison import Comparison, Line

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "date.converter": "concise",
    "svg.hashsalt": "graphrec",  # the same results give the same page
}
_MARKERS = "osD^vP*"

Series = dict[int, tuple[list[Any], list[float]]]  # x and y, by the line's place in the table


def plots(comparison: Comparison) -> Iterator[tuple[str, bytes]]:
    """Each plot that has anything to show, with its title."""
    lines = {n: line for n, line in enumerate(comparison.lines) if line.protocol}
    metric = comparison.heading["metrics"][0]
    found = f"found@{metric.partition('@')[2]}"
    watched = next(filter(None, map(_watched, lines.values())), "")
    accuracy = {
        n: (
            [line.result["train_seconds"] + line.result["rank_seconds"]],
            [line.result["metrics"][metric]],
        )
        for n, line in lines.items()
    }
    for title, x, y, series in (
        ("Accuracy against time", "seconds to train and rank", metric, accuracy),
        ("Accuracy in each fold", "the window's start", metric, _by_fold(lines, metric)),
        (
            "Accuracy by activity",
            "a user's training items",
            metric,
            _by_group(lines, "activity", metric),
        ),
        ("Accuracy by popularity", "an item's users", found, _by_group(lines, "popularity", found)),
        ("Learning curves", "seconds", f"validation {watched}", _curves(lines, watched)),
        ("Training loss", "seconds", "each model's own loss", _curves(lines, "loss")),
    ):
        if series:
            yield title, _draw(title, x, y, series, lines)


def _watched(line: Line) -> str:
    names = (name for row in line.curve for name in row if name not in ("epoch", "loss", "seconds"))
    return next(names, "")


def _curves(lines: dict[int, Line], name: str) -> Series:
    series = {}
    for n, line in lines.items():
        if not all("seconds" in row for row in line.curve):
            continue
        times = accumulate(row["seconds"] for row in line.curve)
        points = [(at, row[name]) for at, row in zip(times, line.curve, strict=True) if name in row]
        if points:
            series[n] = [at for at, _ in points], [value for _, value in points]
    return series


def _by_fold(lines: dict[int, Line], metric: str) -> Series:
    folds = {n: line.result["folds"] for n, line in lines.items() if "folds" in line.result}
    return {
        n: ([pd.Timestamp(each["cut"]) for each in of], [each["metrics"][metric] for each in of])
        for n, of in folds.items()
    }


def _by_group(lines: dict[int, Line], kind: str, metric: str) -> Series:
    groups = {n: of for n, line in lines.items() if len(of := line.result.get(kind, ())) > 1}
    return {
        n: ([each["value"] for each in of], [each["metrics"][metric] for each in of])
        for n, of in groups.items()
    }


def _draw(title: str, x: str, y: str, series: Series, lines: dict[int, Line]) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name's letters may be missing from the font
        figure = Figure((5, 3.4 + 0.1 * len(series)), layout="constrained")
        axes = figure.add_subplot(title=title, xlabel=x, ylabel=y)
        drawn = [
            axes.plot(
                *points,
                color=f"C{n}",
                marker=_MARKERS[n % len(_MARKERS)],
                markersize=5,
                markevery=max(1, len(points[0]) // 16),
            )[0]
            for n, points in series.items()
        ]
        if x.startswith("seconds"):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
        labels = [lines[n].result["label"][:40] for n in series]
        columns = 3 if max(map(len, labels)) < 15 else 2
        figure.legend(drawn, labels, loc="outside lower center", ncols=columns, frameon=False)
        figure.savefig(svg := BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
