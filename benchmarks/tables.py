"""Write the recorded results into the tables of the README and the docs.

    python benchmarks/tables.py [--check]

A table stands between `<!-- table: NAME -->` and `<!-- end -->`. With --check, nothing is written,
and the exit code says whether every table is current.
"""

import re
import sys
from functools import partial
from pathlib import Path

import tables_accuracy as accuracy
import tables_live as live
import tables_speed as speed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MARKED_TABLE = re.compile(r"<!-- table: (\S+) -->.*?<!-- end -->", re.S)
TABLES = {
    "headline": partial(accuracy.trainings, "gowalla", 3),
    "future": accuracy.future,
    "folds": accuracy.folds,
    "load": live.load,
    "recording": live.recording,
    "coverage": live.coverage,
    "outcomes": live.outcomes,
    "nightly": live.nightly,
    "endurance": live.endurance,
    "history": accuracy.history,
    **{group: partial(accuracy.trainings, group) for group in accuracy.GROUPS},
    **{group: partial(accuracy.questions, group) for group in accuracy.OF_ORDER_AND_KINDS},
    "likes": accuracy.likes,
    **{f"suite-{name}": partial(accuracy.suite, name) for name in accuracy.SUITES},
    "waiting": speed.waiting,
    "auto-lists": speed.auto_lists,
    "growth": speed.growth,
    "libraries": speed.libraries,
    "gpu": speed.gpu,
    "kernels": speed.kernels,
    "gains": speed.gains,
    "race": speed.race,
    "als": speed.als,
    "scale": speed.scale,
    "memory": speed.memory,
    "billion": speed.billion,
    "serving": speed.serving,
}


def outdated_pages() -> dict[Path, str]:
    """Give the new text of each page whose tables are not those of the recorded results."""

    def table(match: re.Match[str]) -> str:
        return f"<!-- table: {match[1]} -->\n{TABLES[match[1]]()}\n<!-- end -->"

    old = {page: page.read_text("utf-8") for page in PAGES}
    new = {page: MARKED_TABLE.sub(table, text) for page, text in old.items()}
    return {page: text for page, text in new.items() if text != old[page]}


def main() -> None:
    for page, text in outdated_pages().items():
        if "--check" in sys.argv:
            raise SystemExit(f"{page.name} is out of date. Run benchmarks/tables.py.")
        page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
