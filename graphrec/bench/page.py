"""The report as one HTML page that needs no other file and no script."""

from base64 import b64encode
from html import escape
from importlib.util import find_spec
from typing import Any

from graphrec.bench.comparison import Comparison
from graphrec.bench.layout import LEGEND, Sheet, sheets
from graphrec.bench.markup import marked_rows

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; margin: 0 auto;
       max-width: 1400px; padding: 1rem; overflow-wrap: anywhere }
h2 { margin: 2.5rem 0 0 }
p { max-width: 50rem; color: #555 }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .7rem; text-align: left; vertical-align: top; white-space: pre;
         border-bottom: 1px solid #ddd }
tr > :first-child { position: sticky; left: 0; background: #fff; white-space: normal;
                    min-width: 6rem; max-width: 14rem; overflow-wrap: break-word }
img { width: 27rem; max-width: 100%; margin: 1rem 1rem 0 0; vertical-align: top }
"""


def page(report: dict[str, Any], comparisons: list[Comparison]) -> str:
    title = escape(f"graphrec bench: {report['suite']}")
    parts = [f"<h1>{title}</h1>", *_paragraphs(report["about"])]
    for sheet in sheets(report, by_group=True):
        parts += _section(sheet)
        parts += [] if sheet.table is None else _images(comparisons[sheet.table])
    plots = "" if find_spec("matplotlib") else "For plots, install graphrec's plot extra."
    parts += _paragraphs(LEGEND, plots, f"graphrec {report['version']}", *report["machines"])
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>\n<style>{_STYLE}</style>",
            *parts,
            "</html>\n",
        ]
    )


def _paragraphs(*texts: str) -> list[str]:
    return [f"<p>{escape(text)}</p>" for text in texts if text]


def _section(sheet: Sheet) -> list[str]:
    header = "".join(f"<th>{escape(name)}</th>" for name in sheet.header)
    rows = marked_rows(sheet, escape, "<b>{}</b>")
    return [
        f"<h2>{escape(sheet.title)}</h2>",
        *_paragraphs(sheet.caption),
        f'<div class="scroll" tabindex="0"><table>\n<tr>{header}</tr>',
        *(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows),
        "</table></div>",
        *_paragraphs(*sheet.notes),
    ]


def _images(comparison: Comparison) -> list[str]:
    if not (comparison.heading.get("protocol") and find_spec("matplotlib")):
        return []
    from graphrec.bench.plots import plots

    return [
        f'<img alt="{escape(title)}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'
        for title, svg in plots(comparison)
    ]
