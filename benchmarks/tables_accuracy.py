"""The docs' tables of what models reach: the suites, and single commands."""

import re
import tomllib
from pathlib import Path

from future import TASKS
from graphrec.bench import layout, markup
from recorded import NOT_RUN, figures, in_yardsticks, markdown, recorded, sittings

GROUPS = tomllib.loads((Path(__file__).parent / "jobs.toml").read_text())
SUITES = ["equal-terms", "graph", "ngcf", "ncf", "dot-vs-mlp", "movielens", "ctr"]
OF_ORDER_AND_KINDS = ["next-item", "sessions", "live-counts", "kinds"]
QUESTIONS = {"new": "new to the user", "all": "all, with `--repeats`", "cold": "that nobody had"}


def beside(published: dict[str, dict], names: list[str]) -> str:
    shown = {source: figures(theirs, names) for source, theirs in published.items()}
    return "<br>".join(f"{text}: {source}" for source, text in shown.items() if text)


def cost(result: dict) -> list[str]:
    return [in_yardsticks(result["seconds"], result["yardstick"]), f"{result['peak_gb']:.1f} GB"]


def trainings(group: str, count: int | None = None) -> str:
    names, results, rows = GROUPS[group]["metrics"], recorded(group), []
    timed = GROUPS[group].get("timed", True)
    header = ["`graphrec train`", " / ".join(names), "Beside", *["Time", "Peak memory"] * timed]
    for job in GROUPS[group]["jobs"][:count]:
        command = "`" + re.sub(r"\{\w+\}/", "", job) + "`"
        if (result := results.get(job)) is None:
            rows.append([command, "not run", *[""] * (len(header) - 2)])
            continue
        baselines = {name.replace("_", " "): of for name, of in result["baselines"].items()}
        rows.append(
            [
                command,
                f"**{figures(result['metrics'], names)}**",
                beside(result["published"] or baselines, names),
                *(cost(result) if timed else ()),
            ]
        )
    return f"{markdown(header, rows)}\n\n{sittings(results.values())}".strip()


def suite(name: str) -> str:
    """Its tables as `bench` writes them, with the whole time of each row's process added."""
    if not (report := recorded(f"suites/{name}")):
        return NOT_RUN
    machine = {"machine": " and ".join(report["machines"]), "yardstick": report["yardstick"]}
    parts, absent = [f"`{report['command']}` on {sittings([machine])}"], []
    for sheet in layout.sheets(report, by_group=name == "ngcf"):  # its paper studies sparsity
        results = layout.results_of(report, sheet.number)
        if results and all(result["status"] == "no data" for result in results):
            absent.append(report["tables"][sheet.number]["dataset"]["name"])
            continue
        if "memory" in sheet.header:
            column = sheet.header.index("memory")
            sheet.header.insert(column, "in all")
            for row, result in zip(sheet.rows, results, strict=True):
                done = result["status"] == "ok"
                row.insert(
                    column, in_yardsticks(result["seconds"], report["yardstick"]) if done else ""
                )
        parts.append(markup.markdown(sheet, level=3))
    if absent := [each for each in dict.fromkeys(absent) if each != "your file"]:
        parts.append(f"Not run, for lack of the data: {', '.join(absent)}.")
    return "\n\n".join(parts)


def future(models: tuple[str, ...] = ("trending", "again", "lightgcn", "auto")) -> str:
    results, rows = recorded("future"), []
    for log, task in TASKS:
        found = [results.get(f"{log}, {task}, {model}", {}) for model in models]
        cells = [figures(result, ["ndcg@20"]) for result in found]
        cells = [f"**{cell}**" if cell and cell == max(cells) else cell for cell in cells]
        if auto := found[-1]:
            cost = f"{in_yardsticks(auto['seconds'], auto['yardstick'])}, {auto['peak_gb']:.1f} GB"
            rows.append([f"`{log}`", QUESTIONS[task], f"{auto['users']:,}", *cells, cost])
    header = ["Log", "Items that count", "Users", *(f"`{m}`" for m in models), "`train auto`"]
    return f"{markdown(header, rows)}\n\n{sittings(results.values())}".strip()


def folds() -> str:
    found = recorded("folds").get("deskdrop", {"results": {}})["results"]
    rows = [[f"`{name}`", figures(of, ["recall@20", "ndcg@20"])] for name, of in found.items()]
    return markdown(["Model", "Recall@20 / NDCG@20"], rows)


def likes() -> str:
    names, ways, rows = ["recall@20", "ndcg@20"], ("all kinds", "likes"), []
    for tenth, row in recorded("likes").items():
        rows.append([tenth, str(row["likes"]["users"]), *(figures(row[w], names) for w in ways)])
    return markdown(["Tenth", "Users", "`--target LIKE`", "The likes alone"], rows)


def questions(group: str) -> str:
    """Each run beside the best simple list for its question, and any parts of its test."""
    names, results, rows = GROUPS[group]["metrics"], recorded(group), []
    for job, result in results.items():
        model, data = job.split()[0], re.findall(r"\{data\}/([^/]+)", job)[0]
        model += "".join(re.findall(r" --dim \d+", job))
        simple, theirs = max(result["baselines"].items(), key=lambda each: each[1][names[-1]])
        parts = [figures(part, names) for part in result.get("metrics_by_familiarity", {}).values()]
        cases = result["protocol"].get("cases") or result["protocol"]["users"]
        ours = f"**{figures(result['metrics'], names)}**"
        beside = f"{figures(theirs, names)}: `{simple}`"
        rows.append([f"`{data}`", f"{cases:,}", f"`{model}`", ours, *parts, beside, *cost(result)])
    parts = ["Visited", "Unvisited"] * (group == "kinds")
    header = ["Data", "Cases", "Model", " / ".join(names), *parts, "Best simple list"]
    table = markdown([*header, "Time", "Peak memory"], rows)
    return f"{table}\n\n{sittings(results.values())}".strip()


def history() -> str:
    rivals = ("similar users", "links alone", "mean of items", "least squares")
    ways = ("trained", "history", *rivals, "fallback")
    rows = [
        [key.removeprefix("history, "), str(row["users"]), *(figures(row, [way]) for way in ways)]
        for key, row in recorded("serving").items()
        if key.startswith("history")
    ]
    names = ("`fold_in=similar_users`", "Links alone", "Mean of items", "Plain least squares")
    header = ["Trained on", "`--history`", *names, "Popular items"]
    return markdown(["File, model", "Users", *header], rows)
