"""Sheets as Markdown. Whatever a name holds, it stays text."""

import re
from collections.abc import Callable

from graphrec.bench.layout import Sheet

CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f]")
# An underscore within a word, and an @ before a digit, mean nothing in Markdown.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|@(?=\D)|:(?=//)|(?<=www)\.")


def _markdown(text: str) -> str:
    text = _MARKDOWN.sub(r"\\\g<0>", CONTROLS.sub(" ", text))
    text = re.sub(r"&(?! )", "&amp;", text).replace("<", "&lt;").replace(">", "&gt;")
    return text.replace("\n", "<br>")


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
