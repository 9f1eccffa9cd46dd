"""MkDocs hooks: pages from outside docs/, and the parts of pages that are made from the source.

A page asks for such a part with a comment on a line of its own, which a plain view does not show:

    <!-- settings -->                                     a table for each model
    <!-- reference: graphrec.train graphrec.nn.* -->      docstrings; * is the rest of __all__
"""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from settings_tables import settings_tables

ROOT = Path(__file__).parents[2]
PUBLISHED = (
    *("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE"),
    *("docs/*.md", "docs/site/*.css", "datasets/*.md", "benchmarks/results/*.png"),
)
_REFERENCE = re.compile(r"^<!-- reference: (.+) -->$", re.M)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Make the repository's root the site's root, in place of docs/."""
    themes = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT) for pattern in PUBLISHED for path in ROOT.glob(pattern)]
    place = str(ROOT), config.site_dir, config.use_directory_urls
    return Files([*themes, *(File(path.as_posix(), *place) for path in paths)])


def on_page_markdown(markdown: str, **_: Any) -> str:
    named = {name for names in _REFERENCE.findall(markdown) for name in names.split()}
    markdown = _REFERENCE.sub(lambda match: _reference(match[1].split(), named), markdown)
    markdown = re.sub(r"^<!-- settings -->$", lambda _: settings_tables(), markdown, flags=re.M)
    # Python-Markdown would take a comment that touches a table for one of its rows.
    return re.sub(r"^<!--.*-->$", "", markdown, flags=re.M)


def on_page_content(html: str, **_: Any) -> str:
    r"""In a table, `\|` is a bar. Python-Markdown keeps the backslash if it stands in code."""
    return re.sub(r"<td>.*</td>", lambda cell: cell[0].replace(r"\|", "|"), html)


def _reference(names: list[str], named: set[str]) -> str:
    """A mkdocstrings block for each name. A `*` leaves out those that the page has `named`."""
    shown = []
    for name in names:
        module, _, last = name.rpartition(".")
        if last == "*":
            public = (f"{module}.{each}" for each in import_module(module).__all__)
            shown += [each for each in public if each not in named]
        else:
            shown.append(name)
    return "\n\n".join(f"::: {name}" for name in shown)
