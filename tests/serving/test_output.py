"""Rows that are written as text read back as they were."""

import csv
from pathlib import Path

import pandas as pd
import pytest

from graphrec.serving.output import write_rows

IDS = ["a\rb", "\r", "a\r\nb", "a\nb", 'say "hi"\r', '"', "a,b", "a\tb", "plain"]


@pytest.mark.parametrize(("name", "separator"), [("rows.csv", ","), ("rows.tsv", "\t")])
def test_line_breaks_in_ids_and_names_are_quoted(name, separator):
    block = pd.DataFrame({"user": IDS, "odd\rname": IDS[::-1]})
    write_rows([block[:4], block[4:]], Path(name))
    with Path(name).open(newline="") as file:
        rows = list(csv.reader(file, delimiter=separator))
    assert rows == [list(block.columns), *block.to_numpy().tolist()]


def test_only_what_needs_quotes_gets_them_and_rows_end_in_a_line_feed():
    write_rows([pd.DataFrame({"item": ["a\rb", "c"], "rank": [1, 2]})], Path("rows.csv"))
    assert Path("rows.csv").read_bytes() == b'item,rank\n"a\rb",1\nc,2\n'
