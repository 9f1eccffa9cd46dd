"""Write the recorded results into the tables of the README and docs/results.md.

    python benchmarks/tables.py [--check]

A table stands between `<!-- table: NAME -->` and `<!-- end -->`. With --check, nothing is written,
and the exit code says whether every table is current.
"""

import json
import re
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
GROUPS = tomllib.loads((HERE / "jobs.toml").read_text())
PAGES = [HERE.parent / "README.md", HERE.parent / "docs" / "results.md"]


def results(group: str) -> dict:
    path = HERE / "results" / f"{group}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def figures(found: dict, names: list[str]) -> str:
    return " / ".join(f"{found[name]:.4f}".lstrip("0") for name in names if name in found)


def beside(result: dict, names: list[str]) -> str:
    """The published figures, or without any the baselines."""
    baselines = {name.replace("_", " "): found for name, found in result["baselines"].items()}
    others = {name: figures(of, names) for name, of in (result["published"] or baselines).items()}
    return "<br>".join(f"{shown}: {name}" for name, shown in others.items() if shown)


def trainings(group: str, first: int | None = None) -> str:
    names, recorded, rows = GROUPS[group]["metrics"], results(group), []
    for job in GROUPS[group]["jobs"][:first]:
        command = "`" + re.sub(r"\{\w+\}/| --k \d+", "", job) + "`"
        if (result := recorded.get(job)) is None:
            rows.append([command, "not run", "", "", ""])
            continue
        time = f"under {result['seconds']:.0f} s †"
        if result["yardstick"]:
            time = f"{result['seconds']:.0f} s, {result['seconds'] / result['yardstick']:.2f} Y"
        ours = figures(result["metrics"], names)
        rows.append(
            [command, f"**{ours}**", beside(result, names), time, f"{result['peak_gb']:.1f} GB"]
        )
    return markdown(["`graphrec train`", " / ".join(names), "Beside", "Time", "Peak memory"], rows)


def serving(kind: str) -> dict:
    rows = results("serving").items()
    return {key.removeprefix(f"{kind}, "): row for key, row in rows if key.startswith(kind)}


def history() -> str:
    rows = [
        [
            key,
            str(row["users"]),
            *(figures(row, [way]) for way in ("trained", "history", "fallback")),
        ]
        for key, row in serving("history").items()
    ]
    return markdown(["File, model", "Users", "Trained on", "`--history`", "Popular items"], rows)


def speed() -> str:
    rows = []
    for key, row in serving("latency").items():
        ours, bare = row["recommend"], row["bare"]
        shown = [
            f"{ours:.2f} ms",
            f"{bare:.2f} ms, the bare product and `topk`",
            f"{ours / bare:.1f}",
        ]
        rows.append([f"One user's top 20 ({key})", *shown])
    for row in serving("reading").values():
        ours = f"{row['graphrec']:.1f} s, {row['graphrec_peak_gb']:.1f} GB"
        bare, ratio = f"{row['pandas']:.1f} s, `pandas.read_csv`", row["graphrec"] / row["pandas"]
        rows.append(["A CSV of 10 million rows, to a graph", ours, bare, f"{ratio:.1f}"])
    return markdown(["Job", "graphrec", "Beside", "Ratio"], rows)


def machine() -> str:
    rows = [row for group in GROUPS for row in results(group).values()]
    machines = "; ".join(sorted({row["machine"] for row in rows}))
    yardsticks = sorted({round(row["yardstick"]) for row in rows if row["yardstick"]})
    return f"Machine: {machines}. Y, in the sittings below: {', '.join(map(str, yardsticks))} s."


def render(name: str) -> str:
    others = {"headline": lambda: trainings("gowalla", 3), "history": history, "speed": speed}
    others["machine"] = machine
    return others[name]() if name in others else trainings(name)


def main() -> None:
    for page in PAGES:
        old = page.read_text("utf-8")
        new = re.sub(
            r"<!-- table: (\S+) -->.*?<!-- end -->",
            lambda match: f"<!-- table: {match[1]} -->\n{render(match[1])}\n<!-- end -->",
            old,
            flags=re.S,
        )
        if new != old and "--check" in sys.argv:
            raise SystemExit(f"{page.name} is out of date. Run benchmarks/tables.py.")
        if new != old:
            page.write_text(new, "utf-8")


if __name__ == "__main__":
    main()
