"""Finished runs as tables: means over seeds, intervals over users, and tests against the best."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

import numpy as np
import pandas as pd

from graphrec.bench.groups import FOLD, by_activity, by_fold, by_popularity, by_segment, over_folds
from graphrec.bench.jobs import JobFailed
from graphrec.bench.layout import Json
from graphrec.bench.planning import Row
from graphrec.bench.suite import Table
from graphrec.evaluation.next_event import weighed_by_cases
from graphrec.evaluation.significance import against_best, against_one, interval
from graphrec.settings.base import EmbeddingSettings, RankingSettings
from graphrec.settings.data import LOWER_IS_BETTER
from graphrec.settings.fields import specs

_COUNTS = ("cases", "users", "skipped_users", "new_users", "interactions", "unknown_items", "rows")
_TIMES = ("seconds", "train_seconds", "rank_seconds")

Failures = dict[str, JobFailed]  # by the name of the job's folder
Finished = tuple[Json, pd.DataFrame]  # a job's result, and the figures of each user or labelled row


@dataclass
class MeasuredRow:
    """What a row's jobs found. Only `result` goes into the report."""

    result: Json
    protocol: Json | None = None  # None unless a model was measured
    cases: pd.DataFrame = field(default_factory=pd.DataFrame)  # each user's mean over the seeds
    curve: list[Json] = field(default_factory=list)  # the first seed's learning curve
    unused: list[str] = field(default_factory=list)  # the settings that had no effect

    def values(self, metric: str) -> np.ndarray:
        """Give a test its units: one value for each user or labelled row, however many cases."""
        return weighed_by_cases(over_folds(self.cases))[metric].to_numpy()


@dataclass
class Comparison:
    """Rows that were measured in the same way. `heading` is its entry in the report's `tables`."""

    heading: Json
    rows: list[MeasuredRow]


def compare(tables: list[list[Row]], failures: Failures, ks: list[int] | None) -> list[Comparison]:
    """Make a comparison for each table of the suite, each of its data sets, and each protocol."""
    comparisons = []
    for planned in tables:
        source, measured = planned[0].source, [_collect(row, failures) for row in planned]
        if not isinstance(source, Table):
            heading = {"title": source.title or source.name, "experiment": source.name}
            comparisons.append(Comparison(heading, measured))
            continue
        # A row without figures joins the first table.
        usual = next((row.protocol for row in measured if row.protocol), None)
        protocols = [json.dumps(row.protocol or usual) for row in measured]
        for protocol in dict.fromkeys(protocols):
            alike = [row for row, its in zip(measured, protocols, strict=True) if its == protocol]
            dataset = planned[protocols.index(protocol)].dataset
            comparisons.append(_compare_models(source, dataset, alike, ks))
    for number, comparison in enumerate(comparisons):
        for row in comparison.rows:
            row.result = {"table": number, **row.result}
    return comparisons


def _compare_models(
    table: Table, dataset: Json, rows: list[MeasuredRow], ks: list[int] | None
) -> Comparison:
    """Choose the metrics to show, and add to each result what depends on the other rows."""
    finished = [row for row in rows if row.protocol]
    protocol = finished[0].protocol if finished else None
    metrics = [m for m in table.metrics if not finished or m in finished[0].result["metrics"]]
    if protocol and (ks or not metrics):
        metrics = list(dict.fromkeys(metrics + _usual_metrics(protocol, ks)))

    by_label = {row.result["label"]: row for row in finished}
    for metric in metrics:
        _test_against_best(finished, metric)
        if table.baseline in by_label:
            _test_against_baseline(finished, metric, list(by_label).index(table.baseline))
    if unit := by_label.get(table.time_against):
        for row in finished:
            row.result["time_ratio"] = row.result["train_seconds"] / unit.result["train_seconds"]
    _add_differing_settings(finished)
    for row in finished:
        row.result["recipe"] = _recipe_of(row.result)

    heading = {"title": table.title, "dataset": dataset, "protocol": protocol, "metrics": metrics}
    references = {"time_against": table.time_against, "baseline": table.baseline}
    return Comparison(heading | references, rows)


def _usual_metrics(protocol: Json, ks: list[int] | None) -> list[str]:
    if "rows" in protocol:
        return ["auc", "logloss"]
    first = "hr" if protocol["ranking"] == "sampled" or protocol.get("next") else "recall"
    return [f"{name}@{k}" for k in ks or protocol["k"] for name in (first, "ndcg")]


def _collect(row: Row, failures: Failures) -> MeasuredRow:
    """Read a row's finished jobs, or say why it has no figures."""
    result: Json = {"label": row.label}
    if isinstance(row.source, Table):
        result |= {"model": row.model, "role": row.role, "dataset": row.dataset["name"]}
    runs = [] if row.awaits_tuning else [run for job in row.jobs if (run := job.result())]
    if row.absent or len(runs) < len(row.jobs):
        failed = [failures[job.folder.name] for job in row.jobs if job.folder.name in failures]
        status, note = "no data" if row.absent else "not run", row.absent
        if failed:
            status, note = failed[0].status, failed[0].cause
        result |= {"status": status, "note": note, "published": _published(row, {})}
        return MeasuredRow(result)

    result |= {"status": "ok", "note": "", "machines": sorted({run["machine"] for run in runs})}
    if not isinstance(row.source, Table):
        result |= {key: runs[0][key] for key in ("peak_gb", "seconds", "figures")}
        return MeasuredRow(result)
    finished = [(run, job.cases()) for run, job in zip(runs, row.jobs, strict=True)]
    if row.folds:
        seeds = len(runs) // row.folds
        finished = [_pool_folds(finished[seed::seeds], row.skipped) for seed in range(seeds)]
    return _average_seeds(row, result, finished)


def _pool_folds(folds: list[Finished], skipped: list[str]) -> Finished:
    """Join the folds of one seed. A user counts once in each fold that scores them."""
    runs = [run for run, _ in folds]
    sizes = [run["protocol"].get("cases") or len(cases) for run, cases in folds]

    def mean(figures: list[dict[str, float]]) -> dict[str, float]:
        shared = (name for name in figures[0] if all(name in each for each in figures))
        return {name: fmean([each[name] for each in figures], sizes) for name in shared}

    protocols = [run["protocol"] for run in runs]
    protocol = protocols[0] | {"folds": [p["cut"] for p in protocols], "skipped_folds": skipped}
    for key in _COUNTS:
        if protocol.get(key) is not None:
            protocol[key] = sum(each.get(key) or 0 for each in protocols)
    baselines = [name for name in runs[0]["baselines"] if all(name in r["baselines"] for r in runs)]
    pooled = runs[-1] | {
        "metrics": mean([run["metrics"] for run in runs]),
        "baselines": {name: mean([run["baselines"][name] for run in runs]) for name in baselines},
        "protocol": protocol,
        "popularity": [group for run in runs for group in run["popularity"]],
        "peak_gb": max(run["peak_gb"] or 0 for run in runs),
        **{key: sum(run[key] for run in runs) for key in _TIMES},
    }
    if "metrics_by_familiarity" in pooled:
        pooled |= _by_familiarity(runs)
    return pooled, pd.concat([cases.assign(**{FOLD: n}) for n, (_, cases) in enumerate(folds, 1)])


def _by_familiarity(runs: list[Json], seeds: int = 1) -> Json:
    """Pool the figures on visited and on unvisited items, over folds or over `seeds`."""

    def pooled(figures: list[Json]) -> Json:
        found = {}
        for part in ("visited", "unvisited"):
            if having := [each[part] for each in figures if part in each]:
                sizes = [each["users"] for each in having]
                means = {name: fmean([each[name] for each in having], sizes) for name in having[0]}
                found[part] = means | {"users": sum(sizes) // seeds}
        return found

    rivals = [run["baselines_by_familiarity"] for run in runs]
    shared = (name for name in rivals[0] if all(name in each for each in rivals))
    return {
        "metrics_by_familiarity": pooled([run["metrics_by_familiarity"] for run in runs]),
        "baselines_by_familiarity": {name: pooled([of[name] for of in rivals]) for name in shared},
    }


def _average_seeds(row: Row, result: Json, seeds: list[Finished]) -> MeasuredRow:
    """Add to `result` the mean of each figure over the seeds, for all users and by groups."""
    runs, first = [run for run, _ in seeds], seeds[0][0]
    cases: Any = sum(of_seed for _, of_seed in seeds) / len(seeds)
    weighed = weighed_by_cases(over_folds(cases, weigh=True))
    values = {name: [run["metrics"][name] for run in runs] for name in first["metrics"]}
    means = {name: fmean(values[name]) for name in values}
    result |= {
        "peak_gb": max(run["peak_gb"] or 0 for run in runs) or None,
        "seeds": len(runs),
        **{key: fmean(run[key] for run in runs) for key in _TIMES},
        "metrics": means,
        "spread": {name: stdev(values[name]) if len(runs) > 1 else None for name in values},
        "interval": {name: interval(weighed[name].to_numpy()) for name in means if name in cases},
        "p_value": {},
        "published": _published(row, means),
        **{key: first[key] for key in ("baselines", "settings", "protocol", "training")},
    }
    if row.tuning:
        result["tuning"] = row.tuning
    if "metrics_by_familiarity" in first:
        result |= _by_familiarity(runs, len(runs))
    if "training_items" in cases:
        result["activity"] = by_activity(cases, list(means))
    if groups := [group for run in runs for group in run["popularity"]]:
        result["popularity"] = by_popularity(groups, len(runs))
    if row.folds:
        result["folds"] = by_fold(cases, first["protocol"]["folds"], list(means))
    if row.segments is not None:
        result["segment_by"] = row.segments.name
        result["segments"] = by_segment(cases, row.segments, list(means))

    metric, ours = next(iter(means.items()))
    unbeaten = [name for name, its in first["baselines"].items() if its.get(metric, -1) >= ours]
    if unbeaten and row.role != "baseline":
        baseline = unbeaten[0].replace("_", " ")
        result["note"] = f"Its {metric} is not above the {baseline} baseline's."
    # Rows with other seeds or samplers are still comparable.
    protocol = {k: v for k, v in first["protocol"].items() if k not in ("seed", "sampler")}
    return MeasuredRow(result, protocol, cases, first["curve"], first["unused"])


def _published(row: Row, ours: dict[str, float]) -> list[Json]:
    return [
        {
            "source": source,
            "metrics": theirs,
            "difference": {name: ours[name] - theirs[name] for name in theirs if name in ours},
        }
        for source, theirs in row.published.items()
    ]


def _test_against_best(rows: list[MeasuredRow], metric: str) -> None:
    """Add each row's `p_value` against the best row in this metric. The best row's is None."""
    cases = [row.values(metric) for row in rows if metric in row.cases]
    if not cases:
        return
    means = [row.result["metrics"][metric] for row in rows]
    best = means.index(min(means) if metric in LOWER_IS_BETTER else max(means))
    for row, p in zip(rows, against_best(cases, best), strict=True):
        row.result["p_value"][metric] = p


def _test_against_baseline(rows: list[MeasuredRow], metric: str, baseline: int) -> None:
    """Add each row's p and `gain`, in percent of the baseline's figure. Above 0 is better."""
    theirs = rows[baseline].result["metrics"][metric]
    sign = -1 if metric in LOWER_IS_BETTER else 1
    p_values = against_one([row.values(metric) for row in rows], baseline)
    for row, p in zip(rows, p_values, strict=True):
        gain = 100 * sign * (row.result["metrics"][metric] - theirs) / theirs if theirs else None
        row.result.setdefault("gain", {})[metric] = gain
        row.result.setdefault("p_against_baseline", {})[metric] = p


def _add_differing_settings(rows: list[MeasuredRow]) -> None:
    """Give each trained row, as `differs`, the shared settings on which those rows disagree."""
    shared = specs(EmbeddingSettings).keys()
    trained = [row for row in rows if shared <= row.result["settings"].keys()]
    recipes = [
        {name: value for name, value in row.result["settings"].items() if name not in row.unused}
        | row.result["training"]["chosen"]
        | {"precision": row.result["training"]["precision"]}
        for row in trained
    ]
    names = [n for n in specs(RankingSettings) if len({r[n] for r in recipes if n in r}) > 1]
    for row, recipe in zip(trained, recipes, strict=True):
        row.result["differs"] = {n: recipe[n] for n in names if recipe.get(n) is not None}


def _recipe_of(result: Json) -> dict[str, str]:
    """Say in words those of a row's negatives, start and time terms that its model has."""
    settings = result["settings"] | result["training"]["chosen"]
    recipe = {}
    if sampler := result["protocol"].get("sampler"):
        recipe["Negatives"] = sampler
    if "init_hops" in settings:
        recipe["Start"] = ", ".join(_start_of(settings))
    if {"half_life", "trend"} <= settings.keys():
        forms = {"half_life": "a half-life of {:g} days", "trend": "a trend of {:g}"}
        terms = [form.format(settings[name]) for name, form in forms.items() if settings[name] > 0]
        recipe["Time terms"] = " and ".join(terms) or "none"
    return recipe


def _start_of(settings: Json) -> Iterator[str]:
    yield f"smoothed over {settings['init_hops']} hops" if settings["init_hops"] else "random"
    if settings.get("init_offset"):
        yield "with all scores lowered"
    if settings.get("layer_init") == "identity" and settings["hops"]:
        yield "layers as the identity"
    if settings.get("tower_init") == "distance":
        yield "the tower as a distance"
