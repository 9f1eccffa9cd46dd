"""Sheets as Markdown and as LaTeX. Whatever a name holds, it stays text."""

import re

from graphrec.bench.layout import Json, Sheet, gain_text, metric_text, ranks, results_of, sheets

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f]")
# An underscore within a word, and an @ before a digit, mean nothing in Markdown.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|@(?=\D)|:(?=//)|(?<=www)\.")
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or the line break before it would take it for its argument
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "\n": "; ",
}
_EMPHASIS = {1: r"\textbf{%s}", 2: r"\underline{%s}"}  # by rank
_METRIC_NAMES = {"recall": "Recall", "precision": "Precision", "logloss": "Log loss"}
_WIDEST = 7  # columns that fit on a line unscaled


def markdown(sheet: Sheet, level: int = 2) -> str:
    """Write a sheet under a heading of this level, with its best figures in bold."""
    rows = [[_markdown_text(name) for name in sheet.header]]
    for row in sheet.ranked_rows():
        rows.append([("**%s**" if rank == 1 else "%s") % _markdown_text(t) for t, rank in row])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|" + "---|" * len(sheet.header))
    title = f"{'#' * level} {_markdown_text(sheet.title)}"
    blocks = [title, _markdown_text(sheet.caption), "\n".join(lines)]
    return "\n\n".join(filter(None, [*blocks, *map(_markdown_text, sheet.notes)]))


def _markdown_text(text: str) -> str:
    text = _MARKDOWN.sub(r"\\\g<0>", _CONTROLS.sub(" ", text))
    text = re.sub(r"&(?! )", "&amp;", text).replace("<", "&lt;").replace(">", "&gt;")
    return text.replace("\n", "<br>")


def latex(report: Json) -> str:
    """Write every table for a paper. They need the packages booktabs and graphicx."""
    tables = []
    for sheet in sheets(report, by_group=True):
        heading = {} if sheet.number is None else report["tables"][sheet.number]
        if heading.get("protocol"):
            tables.append(_metrics_table(sheet, heading, results_of(report, sheet.number)))
        else:
            rows = [[_latex_text(*cell) for cell in row] for row in sheet.ranked_rows()]
            tables.append(_latex_table(sheet, [[*map(_latex_text, sheet.header)], *rows]))
    return "\n\n".join(tables) + "\n"


def _metrics_table(sheet: Sheet, heading: Json, results: list[Json]) -> str:
    """Write the models' metrics alone, each with its stars and any gain over the baseline."""
    measured = {result["label"]: result for result in results if result["status"] == "ok"}
    with_gain = any("gain" in result for result in results)
    header, rows = ["Model"], [[_latex_text(result["label"])] for result in results]
    for metric in heading["metrics"]:
        kind, at, k = metric.partition("@")
        header += [_METRIC_NAMES.get(kind, kind.upper()) + at + k, *["Gain"] * with_gain]
        values = [result["metrics"][metric] for result in measured.values()]
        rank_of = dict(zip(measured, ranks(values, metric), strict=True))
        for row, result in zip(rows, results, strict=True):
            p = _p_for_stars(result, metric, results)
            is_loss = (result.get("gain", {}).get(metric) or 0) < 0
            marks = 0 if p is None or p >= 0.05 else 1 if p >= 0.01 else 2
            stars = "$^{%s}$" % (marks * (r"\dagger" if is_loss else "*")) if marks else ""
            mean, *spread = metric_text(result, metric).partition(" ±")
            emphasised = _latex_text(mean, rank_of.get(result["label"], 0))
            row.append(emphasised + stars + _latex_text("".join(spread)))
            if with_gain:
                gain = "" if p is None else gain_text(result["gain"][metric])
                row.append(_latex_text(gain).replace("-", "$-$"))
    if len(measured) > 1:
        against = heading["baseline"] if with_gain else "every other row"
        sheet.caption += (
            " The best is bold, and the second underlined. * marks a lead with p < .05 and ** one "
            f"with p < .01 over {against}, by a paired t-test with Holm's correction."
        )
        sheet.caption += " Daggers mark a loss in the same way." * with_gain
    return _latex_table(sheet, [header, *rows])


def _p_for_stars(result: Json, metric: str, results: list[Json]) -> float | None:
    """Give a row's p against the baseline, or without one the best row's largest p."""
    if "gain" in result:
        return result["p_against_baseline"][metric]
    if result.get("p_value", {}).get(metric, 1) is not None:  # only the best row's p is None
        return None
    others = [each for each in results if "p_value" in each and each is not result]
    return max((each["p_value"][metric] for each in others), default=None)


def _latex_table(sheet: Sheet, rows: list[list[str]]) -> str:
    """Wrap rows of LaTeX, the header first, in a table. The sheet's notes become comments."""
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    columns = len(rows[0])
    lines = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    tabular = "\n".join([rf"\begin{{tabular}}{{{'l' * columns}}}", *lines, r"\end{tabular}"])
    if columns > _WIDEST:
        tabular = "\\resizebox{\\linewidth}{!}{%\n" + tabular + "}"
    caption = _latex_text(f"{sheet.title}. {sheet.caption}".strip())
    comments = [f"% {_latex_text(note)}" for note in sheet.notes]
    table = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", tabular, r"\end{table}"]
    return "\n".join(comments + table)


def _latex_text(text: str, rank: int = 0) -> str:
    escaped = _CONTROLS.sub(" ", text).translate(str.maketrans(_LATEX))
    return _EMPHASIS.get(rank, "%s") % escaped
