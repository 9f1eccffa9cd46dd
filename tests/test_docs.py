"""The docs' `python` and `console` blocks run, links lead somewhere, and tables are current."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from graphrec_cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [page for place in ("", "docs/", "datasets/") for page in sorted(ROOT.glob(f"{place}*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.M | re.S)
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page):
    names = {"__name__": __name__}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if '"__main__"' in code:
            Path("example.py").write_text(code, "utf-8")
            subprocess.run([sys.executable, "example.py"], check=True)
            assert '"failed"' not in Path("bench/demo/results.json").read_text()
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line)
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert (program, result.exit_code) == ("graphrec", 0), result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_tables_are_those_of_the_recorded_results():
    check = subprocess.run([sys.executable, ROOT / "benchmarks" / "tables.py", "--check"])
    assert check.returncode == 0
