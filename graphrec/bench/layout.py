"""A benchmark's report as cells of plain text, which every output shows in its own way."""

from typing import Any, NamedTuple

from graphrec.wording import data_name, date_text, measured_on

LEGEND = (
    "A figure is the mean over seeds, ± their standard deviation if there are several. The "
    "interval is over users, or labelled rows. p is that of a paired t-test against the best "
    "model, with Holm's correction. Both are for the first metric, and leave out the luck of the "
    "seed. Bias is how popular the listed items are, as a multiple of the held-out ones. Novelty "
    "is how rare they are, in bits. Diversity is how unlike one list's items are, from 0 to 1."
)


class Sheet(NamedTuple):
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]  # a cell may have several lines
    best: set[tuple[int, int]]  # (row, column)
    notes: list[str]
    table: int | None = None  # its number in the report; None for a table's folds or segments


def sheets(report: dict[str, Any]) -> list[Sheet]:
    found = []
    for number, heading in enumerate(report["tables"]):
        results = [result for result in report["results"] if result["table"] == number]
        sheet = (_experiment if "experiment" in heading else _table)(heading, results)
        found.append(sheet._replace(table=number))
        for kind in ("folds", "segments"):
            if split := [result for result in results if kind in result]:
                found.append(_parts(kind, sheet.title, heading["metrics"][0], split))
    return found


def _parts(kind: str, title: str, metric: str, results: list[dict[str, Any]]) -> Sheet:
    """A row for each fold or segment, and a column for each model."""
    by = "window" if kind == "folds" else results[0]["segment_by"]
    rows, best = [], set()
    for number, parts in enumerate(zip(*(result[kind] for result in results), strict=True)):
        values = [part["metrics"][metric] for part in parts]
        name = date_text(parts[0]["cut"]) if kind == "folds" else parts[0]["value"]
        rows.append([name, f"{parts[0]['users']:,}", *map(figure, values)])
        top = min(values) if metric == "logloss" else max(values)
        best |= {(number, 2 + values.index(top))} if values.count(top) < len(values) else set()
    header = [by, "users", *(result["label"] for result in results)]
    return Sheet(f"{title}, by {by}", f"Each model's {metric}.", header, rows, best, [])


def figure(value: float, sign: str = "") -> str:
    """Four places, without the zero before the point."""
    text = f"{value:{sign}.4f}"
    return text.replace("0.", ".", 1) if text.lstrip("+-").startswith("0.") else text


def _seconds(value: float) -> str:
    return f"{value:.0f} s" if value >= 10 else f"{value:.1f} s"


def _table(heading: dict[str, Any], results: list[dict[str, Any]]) -> Sheet:
    metrics, protocol = heading["metrics"], heading["protocol"]
    cells = [_cells(result, metrics, heading["time_against"]) for result in results]
    header = list(dict.fromkeys(name for row in sorted(cells, key=len)[::-1] for name in row))
    header.sort(key=lambda name: name == "published, and our difference")
    best = {
        (number, header.index(name))
        for number, result in enumerate(results)
        for name, p in result.get("p_value", {}).items()
        if p is None and len(results) > 1
    }
    title = ": ".join(filter(None, [heading["title"], data_name(heading["dataset"])]))
    rows = [[row.get(name, "") for name in header] for row in cells]
    notes = _notes(results) + [
        f"{result['label']} was trained with {', '.join(f'{k}={v}' for k, v in differs.items())}."
        for result in results
        if (differs := result.get("differs"))
    ]
    if skipped := (protocol or {}).get("skipped_folds"):
        notes.append(f"Skipped, with nothing to score: {', '.join(map(date_text, skipped))}.")
    return Sheet(title, f"{measured_on(protocol)}." if protocol else "", header, rows, best, notes)


def _cells(result: dict[str, Any], metrics: list[str], against: str) -> dict[str, str]:
    cells = {"model": result["label"] + (" (blend)" if result.get("role") == "blend" else "")}
    first = metrics[0] if metrics else "result"
    if result["status"] != "ok":
        cells[first] = result["status"]
    else:
        for name in metrics:
            spread = result["spread"][name]
            cells[name] = figure(result["metrics"][name])
            cells[name] += "" if spread is None else f" ± {figure(spread)}"
        if bounds := result["interval"].get(first):
            cells["95% interval"] = "–".join(map(figure, bounds))
        if first in result["p_value"]:
            p = result["p_value"][first]
            cells["p"] = "best" if p is None else "< .001" if p < 0.001 else f"{p:.3f}".lstrip("0")
        k = first.partition("@")[2] or result["protocol"]["k"][0]
        for name, key, form in (
            ("coverage", "coverage", ".0%"),
            ("bias", "popularity_bias", ".2f"),
            ("novelty", "novelty", ".1f"),
            ("diversity", "diversity", ".2f"),
        ):
            if (value := result["metrics"].get(f"{key}@{k}")) is not None:
                cells[name] = format(value, form)
        cells["train"] = _seconds(result["train_seconds"])
        if "time_ratio" in result:
            cells[f"× {against}"] = f"{result['time_ratio']:.1f}"
        cells["rank"] = _seconds(result["rank_seconds"])
        cells["memory"] = f"{result['peak_gb']:.1f} GB" if result["peak_gb"] else "not measured"
    if published := [text for each in result["published"] if (text := _beside(each, metrics))]:
        cells["published, and our difference"] = "\n".join(published)
    return cells


def _beside(published: dict[str, Any], metrics: list[str]) -> str:
    theirs, difference = published["metrics"], published["difference"]
    names = [name for name in metrics or theirs if name in theirs]
    text = " / ".join(figure(theirs[name]) for name in names)
    if difference:
        text += f" ({' / '.join(figure(difference[name], '+') for name in names)})"
    return f"{text}: {published['source']}" if names else ""


def _experiment(heading: dict[str, Any], results: list[dict[str, Any]]) -> Sheet:
    names = next((list(result["figures"]) for result in results if "figures" in result), ["result"])

    def cell(result: dict[str, Any], name: str) -> str:
        if result["status"] != "ok":
            return result["status"]
        value = result["figures"][name]
        return "not installed" if value is None else f"{value:.3g}"

    rows = [[result["label"], *(cell(result, name) for name in names)] for result in results]
    return Sheet(heading["title"], "", ["run", *names], rows, set(), _notes(results))


def _notes(results: list[dict[str, Any]]) -> list[str]:
    labels: dict[str, list[str]] = {}
    for result in results:
        labels.setdefault(result["note"], []).append(result["label"])
    return [
        note if len(of) == len(results) > 1 else f"{', '.join(of)}: {note}"
        for note, of in labels.items()
        if note
    ]
