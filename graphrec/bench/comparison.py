"""Finished runs as tables: means over seeds, intervals over users, and tests against the best."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean, stdev
from typing import Any

import pandas as pd

from graphrec.bench.groups import by_activity, by_popularity
from graphrec.bench.jobs import JobFailed
from graphrec.bench.planning import Row
from graphrec.bench.pooling import by_fold, by_segment, pooled
from graphrec.bench.suite import Table
from graphrec.evaluation.significance import against_best, against_one, interval
from graphrec.settings.base import EmbeddingSettings, RankingSettings
from graphrec.settings.data import LOWER_IS_BETTER
from graphrec.settings.fields import specs

_OWN_TO_A_RUN = ("seed", "sampler")  # of a protocol's keys

Failures = dict[str, JobFailed]  # by the name of the job's folder


@dataclass
class Line:
    """A row with what its runs found. `result` is what the JSON holds."""

    result: dict[str, Any]
    protocol: dict[str, Any] | None = None
    cases: pd.DataFrame = field(default_factory=pd.DataFrame)  # the mean over seeds
    curve: list[dict[str, Any]] = field(default_factory=list)  # that of the first seed
    unused: list[str] = field(default_factory=list)  # the settings that had no effect


@dataclass
class Comparison:
    """Rows that were measured in the same way. `heading` is what the JSON holds about it."""

    heading: dict[str, Any]
    lines: list[Line]


def compare(rows: list[Row], failures: Failures, ks: list[int] | None) -> list[Comparison]:
    comparisons = [
        comparison
        for _, group in groupby(rows, lambda row: (id(row.source), row.dataset.get("name")))
        for comparison in _by_protocol(list(group), failures, ks)
    ]
    for number, comparison in enumerate(comparisons):
        for line in comparison.lines:
            line.result = {"table": number, **line.result}
    return comparisons


def _by_protocol(rows: list[Row], failures: Failures, ks: list[int] | None) -> Iterator[Comparison]:
    """A row that was measured in another way goes to a table of its own."""
    source, lines = rows[0].source, [_line(row, failures) for row in rows]
    if not isinstance(source, Table):
        yield Comparison({"title": source.title or source.name, "experiment": source.name}, lines)
        return
    usual = next((line.protocol for line in lines if line.protocol), None)
    groups: dict[str, list[tuple[Row, Line]]] = {}
    for row, line in zip(rows, lines, strict=True):
        groups.setdefault(json.dumps(line.protocol or usual), []).append((row, line))
    for text, members in groups.items():
        protocol, lines = json.loads(text), [line for _, line in members]
        finished = [line for line in lines if line.protocol]
        measured = finished[0].result["metrics"] if finished else source.metrics
        wanted = _usual_metrics(protocol, ks) if protocol else []
        metrics = [name for name in source.metrics if name in measured]
        metrics += [name for name in wanted if name not in metrics and (ks or not metrics)]
        _test_against_best(finished, metrics)
        _test_against_baseline(finished, metrics, source.baseline)
        _add_time_ratios(finished, source.time_against)
        _add_recipes(finished)
        heading = {"title": source.title, "dataset": members[0][0].dataset, "protocol": protocol}
        rivals = {"time_against": source.time_against, "baseline": source.baseline}
        yield Comparison(heading | {"metrics": metrics} | rivals, lines)


def _usual_metrics(protocol: dict[str, Any], ks: list[int] | None) -> list[str]:
    if "rows" in protocol:
        return ["auc", "logloss"]
    first = "hr" if protocol["ranking"] == "sampled" else "recall"
    return [f"{name}@{k}" for k in ks or protocol["k"] for name in (first, "ndcg")]


def _line(row: Row, failures: Failures) -> Line:
    result: dict[str, Any] = {"label": row.label}
    if isinstance(row.source, Table):
        result |= {"model": row.model, "role": row.role, "dataset": row.dataset["name"]}
    runs = [run for job in row.jobs if (run := job.result())]
    failed = [failures[job.folder.name] for job in row.jobs if job.folder.name in failures]
    if row.absent or len(runs) < len(row.jobs):
        status, note = ("no data", row.absent) if row.absent else ("not run", "")
        status, note = (failed[0].status, failed[0].cause) if failed else (status, note)
        return Line(result | {"status": status, "note": note, "published": _published(row, {})})

    result |= {"status": "ok", "note": "", "machines": sorted({run["machine"] for run in runs})}
    if not isinstance(row.source, Table):
        return Line(result | {key: runs[0][key] for key in ("peak_gb", "seconds", "figures")})
    measured = [(run, job.cases()) for run, job in zip(runs, row.jobs, strict=True)]
    if row.folds:
        seeds = len(runs) // row.folds
        measured = [pooled(measured[seed::seeds], row.skipped) for seed in range(seeds)]
    runs = [run for run, _ in measured]
    result["peak_gb"] = max(run["peak_gb"] or 0 for run in runs) or None
    result["seconds"] = fmean(run["seconds"] for run in runs)
    by_seed = {name: [run["metrics"][name] for run in runs] for name in runs[0]["metrics"]}
    metrics = {name: fmean(values) for name, values in by_seed.items()}
    cases: Any = sum(of for _, of in measured) / len(runs)
    result |= {
        "seeds": len(runs),
        "metrics": metrics,
        "spread": {name: stdev(of) if len(of) > 1 else None for name, of in by_seed.items()},
        "interval": {name: interval(cases[name].to_numpy()) for name in metrics if name in cases},
        **{key: fmean(run[key] for run in runs) for key in ("train_seconds", "rank_seconds")},
        "published": _published(row, metrics),
        **{key: runs[0][key] for key in ("baselines", "settings", "protocol", "training")},
    }
    if "training_items" in cases:
        result["activity"] = by_activity(cases, list(metrics))
    if groups := [group for run in runs for group in run["popularity"]]:
        result["popularity"] = by_popularity(groups, len(runs))
    if row.folds:
        result["folds"] = by_fold(cases, result["protocol"]["folds"], list(metrics))
    if row.segments is not None:
        result["segment_by"] = row.segments.name
        result["segments"] = by_segment(cases, row.segments, list(metrics))
    result["note"] = _doubt(result)
    protocol = {
        key: value for key, value in runs[0]["protocol"].items() if key not in _OWN_TO_A_RUN
    }
    return Line(result, protocol, cases, runs[0]["curve"], runs[0]["unused"])


def _doubt(result: dict[str, Any]) -> str:
    name, value = next(iter(result["metrics"].items()))
    beaten_by = [key for key, of in result["baselines"].items() if of.get(name, -1) >= value]
    if result["role"] == "baseline" or not beaten_by:
        return ""
    return f"Its {name} is not above the {beaten_by[0].replace('_', ' ')} baseline's."


def _published(row: Row, ours: dict[str, float]) -> list[dict[str, Any]]:
    return [
        {
            "source": source,
            "metrics": theirs,
            "difference": {name: ours[name] - theirs[name] for name in theirs if name in ours},
        }
        for source, theirs in row.published.items()
    ]


def _test_against_best(lines: list[Line], metrics: list[str]) -> None:
    """Each metric has its own best model, whose `p_value` is None."""
    for line in lines:
        line.result["p_value"] = {}
    for name in metrics:
        values = [line.cases[name].to_numpy() for line in lines if name in line.cases]
        if not values:
            continue
        sign = -1 if name in LOWER_IS_BETTER else 1
        best = max(range(len(values)), key=lambda n: sign * lines[n].result["metrics"][name])
        for line, p in zip(lines, against_best(values, best), strict=True):
            line.result["p_value"][name] = p


def _test_against_baseline(lines: list[Line], metrics: list[str], label: str) -> None:
    """A `gain` is in percent of the baseline's figure, and above 0 where a row is the better."""
    labels = [line.result["label"] for line in lines]
    if label not in labels:
        return
    chosen = labels.index(label)
    for name in metrics:
        theirs, sign = lines[chosen].result["metrics"][name], -1 if name in LOWER_IS_BETTER else 1
        tests = against_one([line.cases[name].to_numpy() for line in lines], chosen)
        for result, p in zip((line.result for line in lines), tests, strict=True):
            gain = 100 * sign * (result["metrics"][name] - theirs) / theirs if theirs else None
            result.setdefault("gain", {})[name] = gain
            result.setdefault("p_against_baseline", {})[name] = p


def _add_time_ratios(lines: list[Line], against: str) -> None:
    for unit in (line.result["train_seconds"] for line in lines if line.result["label"] == against):
        for line in lines:
            line.result["time_ratio"] = line.result["train_seconds"] / unit


def _add_recipes(lines: list[Line]) -> None:
    """Give each trained row, as `differs`, the shared settings on which those rows disagree."""
    shared = specs(EmbeddingSettings).keys()
    trained = [line for line in lines if shared <= line.result["settings"].keys()]
    recipes = [
        {name: value for name, value in line.result["settings"].items() if name not in line.unused}
        | {"precision": line.result["training"]["precision"]}
        for line in trained
    ]
    names = [n for n in specs(RankingSettings) if len({r[n] for r in recipes if n in r}) > 1]
    for line, recipe in zip(trained, recipes, strict=True):
        line.result["differs"] = {n: recipe[n] for n in names if recipe.get(n) is not None}
