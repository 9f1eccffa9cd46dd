"""Sheets as Markdown and LaTeX. Whatever a name holds, it stays text."""

import re
from collections.abc import Callable

from graphrec.bench.layout import Sheet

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
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f]")
# An underscore within a word, and an @ before a digit, mean nothing in Markdown.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|@(?=\D)|:(?=//)|(?<=www)\.")


def _markdown(text: str) -> str:
    text = _MARKDOWN.sub(r"\\\g<0>", _CONTROLS.sub(" ", text))
    text = re.sub(r"&(?! )", "&amp;", text).replace("<", "&lt;").replace(">", "&gt;")
    return text.replace("\n", "<br>")


def _latex(text: str) -> str:
    return _CONTROLS.sub(" ", text).translate(str.maketrans(_LATEX))


def marked_rows(sheet: Sheet, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The cells, escaped, with the best ones put into the format string `bold`."""
    return [
        [
            bold.format(escape(cell)) if (number, column) in sheet.best else escape(cell)
            for column, cell in enumerate(row)
        ]
        for number, row in enumerate(sheet.rows)
    ]


def markdown(sheet: Sheet, level: int = 2) -> str:
    rows = [list(map(_markdown, sheet.header)), *marked_rows(sheet, _markdown, "**{}**")]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|" + "---|" * len(sheet.header))
    title, notes = f"{'#' * level} {_markdown(sheet.title)}", map(_markdown, sheet.notes)
    return "\n\n".join(filter(None, [title, _markdown(sheet.caption), "\n".join(lines), *notes]))


def latex(sheet: Sheet) -> str:
    """A table for the packages booktabs and graphicx."""
    rows = [list(map(_latex, sheet.header)), *marked_rows(sheet, _latex, r"\textbf{{{}}}")]
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    caption = _latex(" ".join([f"{sheet.title}.", sheet.caption, *sheet.notes]).strip())
    return "\n".join(
        [
            r"\begin{table}",
            rf"\caption{{{caption}}}",
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(sheet.header)}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    )
