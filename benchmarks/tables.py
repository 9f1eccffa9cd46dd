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
TABLES = {
    "headline": partial(accuracy.trainings, "gowalla", 3),
    "future": accuracy.future,
    "folds": accuracy.folds,
    "load": live.load,
    "nightly": live.nightly,
    "endurance": live.endurance,
    "history": accuracy.history,
    **{group: partial(accuracy.trainings, group) for group in accuracy.GROUPS},
    **{f"suite-{name}": partial(accuracy.suite, name) for name in accuracy.SUITES},
    "kernels": speed.kernels,
    "gains": speed.gains,
    "race": speed.race,
    "als": speed.als,
    "scale": speed.scale,
    "memory": speed.memory,
    "billion": speed.billion,
    "serving": speed.serving,
}


def main() -> None:
    for page in PAGES:
        old = page.read_text("utf-8")
        new = re.sub(
            r"<!-- table: (\S+) -->.*?<!-- end -->",
            lambda match: f"<!-- table: {match[1]} -->\n{TABLES[match[1]]()}\n<!-- end -->",
            old,
            flags=re.S,
        )
        if new != old and "--check" in sys.argv:
            raise SystemExit(f"{page.name} is out of date. Run benchmarks/tables.py.")
        if new != old:
            page.write_text(new, "utf-8")


if __name__ == "__main__":
    main()
