"""A report as tables to paste into a paper. They need the packages booktabs and graphicx."""

from typing import Any

from graphrec.bench.layout import Sheet, figure, gain_text, leaders, sheets
from graphrec.bench.markup import CONTROLS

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
_NAMES = {"recall": "Recall", "precision": "Precision", "logloss": "Log loss"}
_STARS = ((0.01, "$^{**}$"), (0.05, "$^{*}$"))
_WIDEST = 7  # columns that fit on a line unscaled


def latex(report: dict[str, Any]) -> str:
    tables = []
    for sheet in sheets(report, by_group=True):
        heading = {} if sheet.table is None else report["tables"][sheet.table]
        if heading.get("protocol"):
            results = [result for result in report["results"] if result["table"] == sheet.table]
            tables.append(_comparison(sheet, heading, results))
        else:
            tables.append(
                _table(sheet, [[*map(_text, row)] for row in (sheet.header, *sheet.rows)])
            )
    return "\n\n".join(tables) + "\n"


def _comparison(sheet: Sheet, heading: dict[str, Any], results: list[dict[str, Any]]) -> str:
    """The metrics alone, each with any gain over the baseline."""
    measured = [n for n, result in enumerate(results) if result["status"] == "ok"]
    with_gain = "gain" in results[measured[0]]
    columns, best, second = (
        [["Model", *(_text(result["label"]) for result in results)]],
        set(),
        set(),
    )
    for name in heading["metrics"]:
        first, following = leaders([results[n]["metrics"][name] for n in measured], name)
        best |= {(measured[n], len(columns)) for n in first}
        second |= {(measured[n], len(columns)) for n in following}
        kind, at, k = name.partition("@")
        columns.append([_NAMES.get(kind, kind.upper()) + at + k])
        columns[-1] += [_figure(result, name, results) for result in results]
        if with_gain:
            gains = (
                r["gain"][name] if _tested(r, name, results) is not None else None for r in results
            )
            columns.append(
                ["Gain", *(_text(gain_text(gain)).replace("-", "$-$") for gain in gains)]
            )
    against = heading["baseline"] if with_gain else "every other row"
    legend = (
        f"The best is bold, and the second underlined. * marks p < .05 and ** p < .01 against "
        f"{against}, by a paired t-test with Holm's correction."
    )
    caption = f"{sheet.caption} {legend}" if len(measured) > 1 else sheet.caption
    marked = sheet._replace(caption=caption, best=best, second=frozenset(second))
    return _table(marked, [list(row) for row in zip(*columns, strict=True)])


def _tested(result: dict[str, Any], name: str, results: list[dict[str, Any]]) -> float | None:
    """A row's p against the baseline. Without one, the best row's largest p against another."""
    if "gain" in result:
        return result["p_against_baseline"][name]
    if result.get("p_value", {}).get(name, 1) is not None:
        return None
    others = (each["p_value"][name] for each in results if "p_value" in each and each is not result)
    return max(others, default=None)


def _figure(result: dict[str, Any], name: str, results: list[dict[str, Any]]) -> str:
    """The figure, and after a tab what stays outside of any emphasis."""
    if result["status"] != "ok":
        return result["status"]
    p, spread = _tested(result, name, results), result["spread"][name]
    stars = next((mark for level, mark in _STARS if p is not None and p < level), "")
    rest = "" if spread is None else rf" $\pm$ {figure(spread)}"
    return f"{figure(result['metrics'][name])}\t{stars}{rest}"


def _table(sheet: Sheet, cells: list[list[str]]) -> str:
    """`cells` are LaTeX already, with the header first. The sheet's notes become comments."""

    def emphasised(cell: str, place: tuple[int, int]) -> str:
        text, _, rest = cell.partition("\t")
        command = "textbf" if place in sheet.best else "underline" if place in sheet.second else ""
        return (rf"\{command}{{{text}}}" if command else text) + rest

    header, *body = (
        " & ".join(emphasised(cell, (row, column)) for column, cell in enumerate(of)) + r" \\"
        for row, of in enumerate(cells, -1)
    )
    tabular = [
        rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
    ]
    if len(cells[0]) > _WIDEST:
        tabular = [r"\resizebox{\linewidth}{!}{%", *tabular[:-1], tabular[-1] + "}"]
    caption = _text(f"{sheet.title}. {sheet.caption}".strip())
    return "\n".join(
        [
            *(f"% {_text(note)}" for note in sheet.notes),
            *(r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", *tabular, r"\end{table}"),
        ]
    )


def _text(text: str) -> str:
    return CONTROLS.sub(" ", text).translate(str.maketrans(_LATEX))
