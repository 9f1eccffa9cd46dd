"""A benchmark's report, and the files that hold it."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import jinja2
import pandas as pd

from graphrec.bench.comparison import Comparison
from graphrec.bench.groups import FOLD
from graphrec.bench.layout import LEGEND, Json, sheets
from graphrec.bench.markup import latex, markdown
from graphrec.files import read_current, replacing_files, sole_writer
from graphrec.serving.output import write_rows

logger = logging.getLogger(__name__)

_PER_USER = "per-user.csv"
OUTPUT_FILES = (*(f"results.{kind}" for kind in ("json", "md", "tex", "html", "csv")), _PER_USER)
LOCK_WAIT = 60  # seconds; another call holds the folder only while it writes its files


def as_frame(report: Json) -> pd.DataFrame:
    """Flatten the results, so that each cell has one value."""
    return pd.DataFrame(map(_flat, report["results"]))


def _flat(result: Json) -> Json:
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
    """Give each measured model's figures by user, in blocks that all have the same columns."""
    rows = [row for comparison in comparisons for row in comparison.rows if row.protocol]
    shown = [FOLD, *(name for each in comparisons for name in each.heading.get("metrics", ()))]
    columns = [row.cases.index.name for row in rows]
    columns += [name for name in shown if any(name in row.cases for row in rows)]
    for row in rows:
        labels = {key: row.result[key] for key in ("table", "dataset", "label")}
        cases = row.cases.astype({FOLD: int} if FOLD in row.cases else {}).reset_index()
        yield cases.assign(**labels).reindex(columns=[*labels, *dict.fromkeys(columns)])


def _page(report: Json, comparisons: list[Comparison]) -> str:
    """Write one HTML page that needs no other file and no script."""
    images = {}
    if can_plot := find_spec("matplotlib"):
        from graphrec.bench.plots import plots

        images = {n: plots(c) for n, c in enumerate(comparisons) if c.heading.get("protocol")}
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    tables = sheets(report, by_group=True)
    return templates.get_template("page.html").render(
        report=report, sheets=tables, images=images, can_plot=can_plot, legend=LEGEND
    )


def folder_for(results: list[Json], folder: Path) -> Path:
    """Give `folder`, or one beside it if these results would replace figures with failures."""

    def names(rows: list[Json], ok: bool) -> set[tuple[str, ...]]:
        chosen = (row for row in rows if (row["status"] == "ok") == ok)
        return {tuple(str(row.get(key)) for key in ("table", "dataset", "label")) for row in chosen}

    earlier: set[tuple[str, ...]] = set()
    with suppress(OSError, ValueError, KeyError, TypeError):
        earlier = names(json.loads(read_current(folder, "results.json"))["results"], ok=True)
    lost = earlier & names(results, ok=False) if names(results, ok=True) else earlier
    if not lost:
        return folder
    beside = folder.with_name(f"{folder.name}.incomplete")
    logger.warning("%s has figures that these tables lack, so they go to %s.", folder, beside)
    return beside


def write_outputs(report: Json, comparisons: list[Comparison], folder: Path) -> None:
    """Replace all the `OUTPUT_FILES` in `folder` at once."""
    texts = {
        "results.json": json.dumps(report, indent=1) + "\n",
        "results.md": "\n\n".join([*map(markdown, sheets(report, by_group=True)), LEGEND]) + "\n",
        "results.tex": latex(report),
        "results.html": _page(report, comparisons),
    }
    with sole_writer(folder, LOCK_WAIT), replacing_files(folder, stale=[_PER_USER]) as draft:
        for name, text in texts.items():
            (draft / name).write_text(text, "utf-8")
        write_rows([as_frame(report)], draft / "results.csv")
        if any(row.protocol for comparison in comparisons for row in comparison.rows):
            write_rows(_per_user(comparisons), draft / _PER_USER)
