"""A benchmark's report as cells of plain text, which every output shows in its own way."""

from typing import Any, NamedTuple

from graphrec.settings.data import LOWER_IS_BETTER
from graphrec.wording import data_name, date_text, measured_on

LEGEND = (
    "A figure is the mean over seeds, ± their standard deviation if there are several. The "
    "interval is over users, or labelled rows. p is that of a paired t-test against the best "
    "model, with Holm's correction. Both are for the first metric, and leave out the luck of the "
    "seed. Bias is how popular the listed items are, as a multiple of the held-out ones. Novelty "
    "is how rare they are, in bits. Diversity is how unlike one list's items are, from 0 to 1."
)
_PARTS = {  # what a table is divided by, its first column, and any caption
    "folds": ("window", "window", ""),
    "activity": (
        "activity",
        "training items",
        "Users are grouped by their number of training items, so that each group has about as "
        "many interactions.",
    ),
    "popularity": (
        "popularity",
        "training users",
        "Items are grouped by their number of users in training, so that each group has about as "
        "many interactions. found is the share of a group's held-out pairs that were in their "
        "user's list. listed is the group's share of all lists.",
    ),
}


class Sheet(NamedTuple):
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]  # a cell may have several lines
    best: set[tuple[int, int]]  # (row, column)
    notes: list[str]
    table: int | None = None  # its number in the report; None for a table's parts
    second: frozenset[tuple[int, int]] = frozenset()


def sheets(report: dict[str, Any], by_group: bool = False) -> list[Sheet]:
    """`by_group` adds the figures by users' activity and by items' popularity."""
    found = []
    for number, heading in enumerate(report["tables"]):
        results = [result for result in report["results"] if result["table"] == number]
        sheet = (_experiment if "experiment" in heading else _table)(heading, results)
        found.append(sheet._replace(table=number))
        for kind in ("folds", "segments", *(("activity", "popularity") if by_group else ())):
            if split := [result for result in results if kind in result]:
                found.append(_parts(kind, sheet.title, heading["metrics"], split))
    return found


def _parts(kind: str, title: str, metrics: list[str], results: list[dict[str, Any]]) -> Sheet:
    """A row for each fold, segment or group, and a column for each model."""
    segment = results[0].get("segment_by", "")
    by, column, caption = _PARTS.get(kind, (segment, segment, ""))
    unit, names = "users", metrics if kind == "activity" else metrics[:1]
    if kind == "popularity":
        k = metrics[0].partition("@")[2]
        unit, names = "items", [f"found@{k}", f"listed@{k}"]
    rows, best, second = list[list[str]](), set(), set()
    labels = [column, unit, *["figure"] * (len(names) > 1)]
    alike = kind != "popularity"  # a model that reads an item table has more items to group
    for name in names:
        for parts in zip(*(result[kind] for result in results), strict=alike):
            values = [part["metrics"][name] for part in parts]
            if not name.startswith("listed"):
                first, following = leaders(values, name)
                best |= {(len(rows), len(labels) + n) for n in first}
                second |= {(len(rows), len(labels) + n) for n in following}
            label = date_text(parts[0]["cut"]) if kind == "folds" else parts[0]["value"]
            cells = [label, f"{parts[0][unit]:,}", name][: len(labels)]
            rows.append([*cells, *map(figure, values)])
    header = [*labels, *(result["label"] for result in results)]
    caption = caption or f"Each model's {names[0]}."
    return Sheet(f"{title}, by {by}", caption, header, rows, best, [], second=frozenset(second))


def leaders(values: list[float], metric: str) -> tuple[list[int], list[int]]:
    """The places of the best and of the second best figure, as shown. If all tie, none."""
    shown = [round(value, 4) for value in values]
    levels = sorted({*shown}, reverse=metric not in LOWER_IS_BETTER)
    levels = levels if len(levels) > 1 else []
    first, second = ([n for n, v in enumerate(shown) if v in levels[at : at + 1]] for at in (0, 1))
    return first, second


def figure(value: float, sign: str = "") -> str:
    """Four places, without the zero before the point."""
    text = f"{value:{sign}.4f}"
    return text.replace("0.", ".", 1) if text.lstrip("+-").startswith("0.") else text


def gain_text(gain: float | None) -> str:
    return "" if gain is None else f"{gain:+.1f}%"


def _p_text(p: float) -> str:
    return "< .001" if p < 0.001 else f"{p:.3f}".lstrip("0")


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
    if any("gain" in result for result in results):
        notes.append(
            f"A gain is over {heading['baseline']}, in the first metric. Its p is that of a paired "
            "t-test against that row, with Holm's correction."
        )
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
            cells["p"] = "best" if p is None else _p_text(p)
        if "gain" in result:
            p = result["p_against_baseline"][first]
            cells["gain"] = "baseline" if p is None else gain_text(result["gain"][first])
            cells["its p"] = "" if p is None else _p_text(p)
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
