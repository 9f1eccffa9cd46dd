"""What a run is asked, and when two of its answers are the same."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np

import graphrec
from promise.cases import as_matrix

REFUSED = "raises GraphrecError"
EVERY_ITEM = 100
_LATER = {
    "log.csv": "later.csv",
    "log-of-kinds.csv": "later-of-kinds.csv",
    "pairs.csv": "later-pairs.csv",
    "clicks.csv": "later-clicks.csv",
    "fields.csv": "later-fields.csv",
}
_FIGURES = ("metrics", "baselines", "new_user_metrics")


def questions(call):
    """Give each question as `[verb, keywords]`. They are stored beside their answers."""
    matrix = call.get("as_matrix", False)
    users = ["1", "5", "24"] if matrix else ["u1", "007", "Zoë"]
    items = list("123456") if matrix else ["tea-0", "yarn-1", "café-2", "tea-3", "yarn-4", "café-5"]
    whole, later = {"k": EVERY_ITEM}, {"test": _LATER[call["dataset"]], "as_matrix": matrix}
    return {
        "one user": ["recommend", {"users": users[0], **whole}],
        "several users": ["recommend", {"users": [users[1], "nobody", users[2], "0"], **whole}],
        "every user": ["recommend", {"k": 2}],
        "unknown user": ["recommend", {"users": "nobody", "k": 5}],
        "history": ["recommend", {"history": [*items[:3], "nothing"], **whole}],
        "include seen": ["recommend", {"users": users[0], "include_seen": True, **whole}],
        "allow": ["recommend", {"users": users, "allow": items, "block": items[:1], **whole}],
        "block": ["recommend", {"users": users[1], "block": items, **whole}],
        "similar": ["similar", {"item": items[2], **whole}],
        **{f"explain {user}": ["explain", {"user": user, "item": items[4]}] for user in users},
        "export": ["export", {}],
        "evaluate": ["evaluate", {}],
        "evaluate at 5": ["evaluate", {"k": 5}],
        "evaluate a test": ["evaluate", later],
        "predict": ["predict", {"rows": "new-rows.csv"}],
        "graph": ["graph", {}],
        "metrics": ["metrics", {}],
        "curve": ["curve", {}],
        "report": ["report", {}],
        "per user": ["per_user", {"k": 3}],
        "split": ["split", {}],
    }


def answer(run, verb, keywords):
    """Give the run's answer as JSON's types."""
    try:
        return json.loads(json.dumps(_VERBS[verb](run, **keywords)))
    except graphrec.GraphrecError:
        return REFUSED


def _lists(frame):
    """One entry for each user, in the order of the rows."""
    groups = frame.groupby("user", sort=False) if "user" in frame else [("", frame)]
    return [
        {"user": user, **rows.drop(columns="user", errors="ignore").to_dict("list")}
        for user, rows in groups
    ]


def _explain(run, user, item):
    found = run.explain(user, item).to_dict()
    parts = found.pop("contributions")
    return found | {"parts": {key: [part[key] for part in parts] for key in ("item", "value")}}


def _export(run):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "vectors")
        summary = run.export(folder)
        found = {key: summary[key] for key in ("users", "items", "dim", "metric")}
        for side in ("user", "item"):
            found[f"{side}_ids"] = json.loads((folder / f"{side}_ids.json").read_bytes())
            found[f"{side}_vectors"] = np.load(folder / f"{side}_vectors.npy").ravel().tolist()
        return found


def _evaluate(run, test=None, **keywords):
    if keywords.pop("as_matrix", False):
        test = as_matrix(test)
    report = run.evaluate(test, **keywords)
    return {key: report[key] for key in (*_FIGURES, "protocol") if key in report}


def _graph(run):
    graph = run.graph
    ids = {kind: list(graph[kind].ids) for kind in graph.node_types if "ids" in graph[kind]}
    edges = {
        " ".join(kind): " ".join(f"{a}>{b}" for a, b in sorted(index.T.tolist()))
        for kind, index in graph.collect("edge_index", allow_empty=True).items()
    }
    return {"ids": ids, "edges": edges}


def _curve(run):
    curve = run.curve.drop(columns="seconds", errors="ignore")
    return curve.astype(object).where(curve.notna(), None).to_dict("list")


def _report(run):
    """All but what depends on the machine or the folder, and what only resuming reads."""
    left_out = ("seconds", "run", "identity")
    report = {key: value for key, value in run.report.items() if key not in left_out}
    return report | {"training": {k: v for k, v in report["training"].items() if k != "threads"}}


_VERBS = {
    "recommend": lambda run, **keywords: _lists(run.recommend(**keywords)),
    "similar": lambda run, **keywords: _lists(run.similar(**keywords)),
    "explain": _explain,
    "export": _export,
    "evaluate": _evaluate,
    "predict": lambda run, rows: run.predict(rows).astype(object).fillna("").to_dict("list"),
    "graph": _graph,
    "metrics": lambda run: run.metrics,
    "curve": _curve,
    "report": _report,
    "per_user": lambda run, k: run.per_user(k=k).to_dict("list"),
    "split": lambda run: [" ".join(part["user"] + ">" + part["item"]) for part in run.split()],
}


def changes(run, asked, tolerance=2e-5):
    """Say where the run's answers are not the recorded ones. Keys may have been added."""
    found = []
    for name, (verb, keywords, expected) in asked.items():
        if (verb, expected) == ("predict", REFUSED):  # it once took only click models
            continue
        found += differences(expected, answer(run, verb, keywords), name, tolerance)
    return found


def differences(expected, found, where, tolerance):
    """Yield a line for each difference."""
    if isinstance(expected, dict) and isinstance(found, dict):
        ranked = isinstance(expected.get("item"), list) and {"rank", "value"} & expected.keys()
        for key, value in expected.items():
            if key not in found:
                yield f"{where}/{key} is gone"
            elif key == "item" and ranked and not _counted(expected):
                yield from _misplaced(expected, found["item"], where, tolerance)
            else:
                yield from differences(value, found[key], f"{where}/{key}", tolerance)
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        for place, pair in enumerate(zip(expected, found, strict=True)):
            yield from differences(*pair, f"{where}/{place}", tolerance)
    elif not _same(expected, found, tolerance):
        yield f"{where} was {expected!r}, and is {found!r}"


def _same(expected, found, tolerance):
    if isinstance(expected, float) and isinstance(found, int | float):
        return math.isclose(expected, found, rel_tol=tolerance, abs_tol=tolerance / 10)
    return expected == found


def _counted(ranked):
    """Whether the scores are counts, whose ties fall the same way on every processor."""
    scores = ranked.get("score", [])
    return any(ranked.get("fallback", [])) or (
        bool(scores) and all(score >= 1 and score % 1 == 0 for score in scores)
    )


def _misplaced(ranked, items, where, tolerance):
    """Items may trade places only with those of nearly the same score."""
    scores = ranked["score" if "score" in ranked else "value"]
    recorded = dict(zip(ranked["item"], scores, strict=True))
    fits = len(items) == len(set(items)) == len(scores) and all(
        _same(score, recorded.get(item), tolerance)
        for item, score in zip(items, scores, strict=True)
    )
    if not fits:
        yield f"{where}/item was {ranked['item']}, and is {items}"
