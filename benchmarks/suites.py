"""Run shipped suites beside PyG's LightGCN, and record their tables.

    python benchmarks/suites.py SUITE... [--out DIR] [--model MODEL]...

Run it on an idle machine, with GRAPHREC_DATA set. Each suite's report goes into results/suites as
it finishes; tables.py then writes them into the docs. With --model, only those rows are run, and
the others show what --out holds already.
"""

import argparse
import json
import logging

import graphrec
from measure import HERE, measure_yardstick


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+")
    parser.add_argument("--out", default="bench", help="the suites share the finished runs here")
    parser.add_argument("--model", action="append", default=[])
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    yardstick = measure_yardstick()
    for suite in arguments.suites:
        report = graphrec.benchmark(suite, models=arguments.model, out=arguments.out).report
        if arguments.model:
            report = graphrec.benchmark(suite, run=False, out=arguments.out).report
        del report["out"]
        path = HERE / "results" / "suites" / f"{report['suite']}.json"
        path.parent.mkdir(exist_ok=True)
        recorded = {"command": f"graphrec bench {suite}", "yardstick": yardstick, **report}
        path.write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main()
