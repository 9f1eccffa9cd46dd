"""A benchmark's report as tables of plain text, for the terminal and every file to show."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

from graphrec.settings.data import LOWER_IS_BETTER
from graphrec.wording import counted, data_name, date_text, in_plain_words, measured_on

Json = dict[str, Any]

LEGEND = (
    "A figure is the mean over seeds, ± their standard deviation if there are several. The "
    "interval is over users, or labelled rows. p is that of a paired t-test against the best "
    "model, with Holm's correction. Both are for the first metric, and leave out the luck of the "
    "seed. Bias is how popular the listed items are, as a multiple of the held-out ones. Novelty "
    "is how rare they are, in bits. Diversity is how unlike one list's items are, from 0 to 1."
)
_CAPTIONS = {
    "activity": "Users are grouped by their number of training items, so that each group has about "
    "as many interactions.",
    "popularity": "Items are grouped by their number of users in training, so that each group has "
    "about as many interactions. found is the share of a group's held-out pairs that were in their "
    "user's list. listed is the group's share of all lists.",
}
_SIMPLE_LISTS = {
    "follows": "follows lists what most often came after the user's last item.",
    "visited": "visited lists the items that the user has touched by another kind of event.",
}
_GROUP_COLUMNS = {"activity": "training items", "popularity": "training users"}
_LIST_COLUMNS = {  # each column's metric and number format
    "coverage": ("coverage", ".0%"),
    "bias": ("popularity_bias", ".2f"),
    "novelty": ("novelty", ".1f"),
    "diversity": ("diversity", ".2f"),
}
_PUBLISHED = "published, and our difference"


@dataclass
class Sheet:
    """One table as text. A cell may have several lines."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    ranks: dict[tuple[int, int], int] = field(default_factory=dict)  # by (row, column); 1 is best
    number: int | None = None  # its place in the report's `tables`; None for a table by groups

    def ranked_rows(self) -> list[list[tuple[str, int]]]:
        """Pair each cell with its rank, or with 0 if it has none."""
        return [
            [(cell, self.ranks.get((row, column), 0)) for column, cell in enumerate(cells)]
            for row, cells in enumerate(self.rows)
        ]


def sheets(report: Json, by_group: bool = False) -> list[Sheet]:
    """Lay out each table. `by_group` adds the figures by activity and by popularity."""
    groupings = ["folds", "segments", *(["activity", "popularity"] if by_group else [])]
    found = []
    for number, heading in enumerate(report["tables"]):
        results = results_of(report, number)
        lay_out = _experiment_sheet if "experiment" in heading else _model_sheet
        sheet = lay_out(heading, results)
        sheet.number = number
        found.append(sheet)
        protocol = heading.get("protocol") or {}
        if protocol.get("next") or protocol.get("target"):
            found.append(_question_sheet(sheet.title, heading["metrics"], results))
        for grouping in groupings:
            if grouped := [result for result in results if grouping in result]:
                found.append(_group_sheet(grouping, sheet.title, heading["metrics"], grouped))
    return found


def best_in_plain_words(report: Json) -> str | None:
    """Say in a sentence how the best row did, of the first table that has a finished model."""
    for number, heading in enumerate(report["tables"]):
        results = results_of(report, number)
        finished = [each for each in results if each["status"] == "ok" and "protocol" in each]
        if finished:
            metric = heading["metrics"][0]
            places = ranks([each["metrics"][metric] for each in finished], metric)
            best = finished[places.index(min(places))]
            words = in_plain_words(best["metrics"], best["baselines"], best["protocol"])
            where = f" on {data_name(heading['dataset'])}" if len(report["tables"]) > 1 else ""
            return f"With {best['label']}, the best row{where}: {words[0].lower()}{words[1:]}"
    return None


def results_of(report: Json, number: int | None) -> list[Json]:
    return [result for result in report["results"] if result["table"] == number]


def ranks(values: list[float], metric: str) -> list[int]:
    """Rank figures as they are shown, from 1 for the best. If all tie, each gets 0."""
    shown = [round(value, 4) for value in values]
    levels = sorted(set(shown), reverse=metric not in LOWER_IS_BETTER)
    return [levels.index(value) + 1 if len(levels) > 1 else 0 for value in shown]


def figure(value: float, sign: str = "") -> str:
    """Write four decimal places, without the zero before the point."""
    text = f"{value:{sign}.4f}"
    return text.replace("0.", ".", 1) if text.lstrip("+-").startswith("0.") else text


def metric_text(result: Json, metric: str) -> str:
    if result["status"] != "ok":
        return result["status"]
    mean, spread = figure(result["metrics"][metric]), result["spread"][metric]
    return mean if spread is None else f"{mean} ± {figure(spread)}"


def gain_text(gain: float | None) -> str:
    return "" if gain is None else f"{gain:+.1f}%"


def _p_text(p: float) -> str:
    return "< .001" if p < 0.001 else f"{p:.3f}".lstrip("0")


def _seconds_text(value: float) -> str:
    return f"{value:.0f} s" if value >= 10 else f"{value:.1f} s"


def _model_sheet(heading: Json, results: list[Json]) -> Sheet:
    """Lay out a row for each model, with a column for each cell that any row has."""
    cells = [_cells(result, heading) for result in results]
    fullest_first = sorted(cells, key=len, reverse=True)
    header = list(dict.fromkeys(name for row in fullest_first for name in row))
    header.sort(key=lambda name: name == _PUBLISHED)
    rows = [[row.get(name, "") for name in header] for row in cells]
    title = ": ".join(filter(None, [heading["title"], data_name(heading["dataset"])]))
    protocol = heading["protocol"]
    sheet = Sheet(title, f"{measured_on(protocol)}." if protocol else "", header, rows)

    sheet.notes = _result_notes(results)
    for row, result in enumerate(results):
        for metric, p in result.get("p_value", {}).items():
            if p is None and len(results) > 1:
                sheet.ranks[row, header.index(metric)] = 1
        differs = [f"{key}={_short(value)}" for key, value in result.get("differs", {}).items()]
        if unlabelled := [each for each in differs if each not in result["label"].split()]:
            sheet.notes.append(f"{result['label']} was trained with {', '.join(unlabelled)}.")
    sheet.notes += _recipe_notes(results)
    if "gain" in header:
        sheet.notes.append(
            f"A gain is over {heading['baseline']}, in the first metric. Its p is that of a paired "
            "t-test against that row, with Holm's correction."
        )
    if protocol and (skipped := ", ".join(map(date_text, protocol.get("skipped_folds", ())))):
        sheet.notes.append(f"Skipped, with nothing to score: {skipped}.")
    return sheet


def _recipe_notes(results: list[Json]) -> list[str]:
    """Name every row's negatives and its tuning, and its start and time terms if rows differ."""
    notes = []
    for part in ("Negatives", "Start", "Time terms"):
        labels: dict[str, list[str]] = {}
        for result in (each for each in results if part in each.get("recipe", ())):
            labels.setdefault(result["recipe"][part], []).append(result["label"])
        if len(labels) > 1 or part == "Negatives":
            notes += [f"{part} of {', '.join(rows)}: {text}." for text, rows in labels.items()]
    for result in (each for each in results if "tuning" in each):
        trials, settings = (result["tuning"][key] for key in ("trials", "settings"))
        chosen = ", ".join(f"{key}={_short(value)}" for key, value in settings.items())
        outcome = f"had {counted(trials, 'trial')} on validation, which chose {chosen}"
        notes.append(f"{result['label']} {outcome if trials else 'has no setting to tune'}.")
    if any("tuning" in each and each["protocol"]["part"] == "validation" for each in results):
        notes.append("These figures are on the rows that chose the settings, so they are too high.")
    return notes


def _short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _cells(result: Json, heading: Json) -> dict[str, str]:
    """Write one model's cells, by the names of their columns."""
    metrics = heading["metrics"]
    cells = {"model": result["label"] + (" (blend)" if result.get("role") == "blend" else "")}
    if published := [text for each in result["published"] if (text := _published(each, metrics))]:
        cells[_PUBLISHED] = "\n".join(published)
    first = metrics[0] if metrics else "result"
    if result["status"] != "ok":
        return cells | {first: result["status"]}

    cells[first] = metric_text(result, first)
    if bounds := result["interval"].get(first):
        cells["95% interval"] = "–".join(map(figure, bounds))
    if first in result["p_value"]:
        p = result["p_value"][first]
        cells["p"] = "best" if p is None else _p_text(p)
    if "gain" in result:
        p = result["p_against_baseline"][first]
        cells["gain"] = "baseline" if p is None else gain_text(result["gain"][first])
        cells["its p"] = "" if p is None else _p_text(p)
    cells |= {metric: metric_text(result, metric) for metric in metrics[1:]}
    k = first.partition("@")[2] or result["protocol"]["k"][0]
    for column, (metric, form) in _LIST_COLUMNS.items():
        if (value := result["metrics"].get(f"{metric}@{k}")) is not None:
            cells[column] = format(value, form)
    cells["train"] = _seconds_text(result["train_seconds"])
    if "time_ratio" in result:
        cells[f"× {heading['time_against']}"] = f"{result['time_ratio']:.1f}"
    cells["rank"] = _seconds_text(result["rank_seconds"])
    cells["memory"] = f"{result['peak_gb']:.1f} GB" if result["peak_gb"] else "not measured"
    return cells


def _published(published: Json, metrics: list[str]) -> str:
    """Write a source's figures and our difference, or nothing if it has none of the metrics."""
    theirs, difference = published["metrics"], published["difference"]
    names = [name for name in metrics or theirs if name in theirs]
    text = " / ".join(figure(theirs[name]) for name in names)
    if difference:
        text += f" ({' / '.join(figure(difference[name], '+') for name in names)})"
    return f"{text}: {published['source']}" if names else ""


def _question_sheet(title: str, metrics: list[str], results: list[Json]) -> Sheet:
    """Lay out the models beside the question's own simple lists, on all items and on each part."""
    results = [result for result in results if result["status"] == "ok"]
    first = results[0]
    columns = {
        result["label"]: {"all": result["metrics"]} | result.get("metrics_by_familiarity", {})
        for result in results
    }
    for name in (name for name in _SIMPLE_LISTS if name in first["baselines"]):
        parts = first.get("baselines_by_familiarity", {}).get(name, {})
        columns.setdefault(name, {"all": first["baselines"][name]} | parts)
    caption = " ".join(text for name, text in _SIMPLE_LISTS.items() if name in first["baselines"])
    sheet = Sheet(f"{title}, beside the simple lists", caption, ["items", "figure", *columns], [])

    for part, metric in product(columns[first["label"]], metrics):
        if all(metric in each.get(part, ()) for each in columns.values()):
            values = [each[part][metric] for each in columns.values()]
            for column, rank in enumerate(ranks(values, metric), 2):
                sheet.ranks[len(sheet.rows), column] = rank
            sheet.rows.append([part, metric, *map(figure, values)])
    return sheet


def _group_sheet(grouping: str, title: str, metrics: list[str], results: list[Json]) -> Sheet:
    """Lay out a row for each fold, segment or other group, and a column for each model."""
    by = {"folds": "window", "segments": results[0].get("segment_by", "")}.get(grouping, grouping)
    unit, names = "users", metrics if grouping == "activity" else metrics[:1]
    if grouping == "popularity":
        k = metrics[0].partition("@")[2]
        unit, names = "items", [f"found@{k}", f"listed@{k}"]
    labels = [_GROUP_COLUMNS.get(grouping, by), unit, *(["figure"] if len(names) > 1 else [])]
    caption = _CAPTIONS.get(grouping, f"Each model's {names[0]}.")
    sheet = Sheet(f"{title}, by {by}", caption, labels + [each["label"] for each in results], [])

    for name in names:
        # A model that reads an item table has more items, and so may have more groups of them.
        for groups in zip(*(result[grouping] for result in results), strict=unit == "users"):
            values = [group["metrics"][name] for group in groups]
            if not name.startswith("listed"):  # a larger share of the lists is no better
                for column, rank in enumerate(ranks(values, name), len(labels)):
                    sheet.ranks[len(sheet.rows), column] = rank
            label = date_text(groups[0]["cut"]) if grouping == "folds" else groups[0]["value"]
            cells = [label, f"{groups[0][unit]:,}", name][: len(labels)]
            sheet.rows.append([*cells, *map(figure, values)])
    return sheet


def _experiment_sheet(heading: Json, results: list[Json]) -> Sheet:
    names = next((list(result["figures"]) for result in results if "figures" in result), ["result"])

    def cell(result: Json, name: str) -> str:
        if result["status"] != "ok":
            return result["status"]
        value = result["figures"][name]
        return "not installed" if value is None else f"{value:.3g}"

    rows = [[result["label"], *(cell(result, name) for name in names)] for result in results]
    return Sheet(heading["title"], "", ["run", *names], rows, _result_notes(results))


def _result_notes(results: list[Json]) -> list[str]:
    """List each distinct note once, after the labels of its rows unless all rows have it."""
    labels_by_note: dict[str, list[str]] = {}
    for result in results:
        labels_by_note.setdefault(result["note"], []).append(result["label"])
    return [
        note if len(labels) == len(results) > 1 else f"{', '.join(labels)}: {note}"
        for note, labels in labels_by_note.items()
        if note
    ]
