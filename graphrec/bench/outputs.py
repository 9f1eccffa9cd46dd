"""A benchmark's report, and the files that hold it."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from graphrec.bench.comparison import Comparison
from graphrec.bench.latex import latex
from graphrec.bench.layout import LEGEND, sheets
from graphrec.bench.markup import markdown
from graphrec.bench.page import page
from graphrec.bench.pooling import FOLD
from graphrec.files import read_current, replacing_files, sole_writer
from graphrec.serving.output import write_rows

logger = logging.getLogger(__name__)

PER_USER = "per-user.csv"
TABLES = (*(f"results.{kind}" for kind in ("json", "md", "tex", "html", "csv")), PER_USER)
PATIENCE = 60  # seconds; another call needs the folder only while it writes the tables


def as_frame(report: dict[str, Any]) -> pd.DataFrame:
    """The results with one value in a cell."""
    return pd.DataFrame(map(_flat, report["results"]))


def _flat(result: dict[str, Any]) -> dict[str, Any]:
    row = {key: value for key, value in result.items() if not isinstance(value, dict | list)}
    row |= result.get("figures", {})
    for name, value in result.get("metrics", {}).items():
        row |= {name: value, f"{name} spread": result["spread"][name]}
        if bounds := result["interval"].get(name):
            row |= {f"{name} low": bounds[0], f"{name} high": bounds[1]}
        if name in result["p_value"]:
            row[f"{name} p"] = result["p_value"][name]
        if name in result.get("gain", {}):
            row[f"{name} gain"] = result["gain"][name]
            row[f"{name} p against baseline"] = result["p_against_baseline"][name]
    for first in result.get("published", [])[:1]:
        row["published by"] = first["source"]
        row |= {f"{name} published": value for name, value in first["metrics"].items()}
        row |= {f"{name} difference": value for name, value in first["difference"].items()}
    return row


def _per_user(comparisons: list[Comparison]) -> Iterator[pd.DataFrame]:
    """A block for each model, all with the same columns."""
    shown = [
        (each.heading["metrics"], line)
        for each in comparisons
        for line in each.lines
        if line.protocol
    ]
    units = dict.fromkeys(line.cases.index.name for _, line in shown)
    names = dict.fromkeys(n for metrics, line in shown for n in (FOLD, *metrics) if n in line.cases)
    for _, line in shown:
        where = {key: line.result[key] for key in ("table", "dataset", "label")}
        cases = line.cases.astype({FOLD: int} if FOLD in line.cases else {})
        yield cases.reset_index().assign(**where).reindex(columns=[*where, *units, *names])


def folder_for(results: list[dict[str, Any]], folder: Path) -> Path:
    """The tables' usual folder, or one beside it if a row that has figures there has none here."""

    def rows(of: list[dict[str, Any]], ok: bool) -> set[tuple[str, ...]]:
        named = (row for row in of if (row["status"] == "ok") == ok)
        return {tuple(str(row.get(key)) for key in ("table", "dataset", "label")) for row in named}

    earlier: set[tuple[str, ...]] = set()
    with suppress(OSError, ValueError, KeyError, TypeError):
        earlier = rows(json.loads(read_current(folder, "results.json"))["results"], ok=True)
    if not earlier or (rows(results, ok=True) and earlier.isdisjoint(rows(results, ok=False))):
        return folder
    beside = folder.with_name(f"{folder.name}.incomplete")
    logger.warning("%s has figures that these tables lack, so they go to %s.", folder, beside)
    return beside


def write_outputs(report: dict[str, Any], comparisons: list[Comparison], folder: Path) -> None:
    tables = sheets(report, by_group=True)
    texts = {
        "results.json": json.dumps(report, indent=1) + "\n",
        "results.md": "\n\n".join([*map(markdown, tables), LEGEND]) + "\n",
        "results.tex": latex(report),
        "results.html": page(report, comparisons),
    }
    with sole_writer(folder, PATIENCE), replacing_files(folder, stale=[PER_USER]) as draft:
        for name, text in texts.items():
            (draft / name).write_text(text, "utf-8")
        write_rows([as_frame(report)], draft / "results.csv")
        if any(line.protocol for each in comparisons for line in each.lines):
            write_rows(_per_user(comparisons), draft / PER_USER)
