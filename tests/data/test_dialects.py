"""Random tables, written in random dialects by Python's own CSV writer, read back the same."""

import csv
import io
import json
import random
from pathlib import Path

import pytest
from openpyxl import Workbook

from graphrec import GraphrecError
from graphrec.data.read import regular
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.sources import read_table
from graphrec.data.schema.log import read_log
from graphrec.settings.data import DataOptions
from small_logs import write

WORDS = ("tea", "Flat 2", "é", "東京", "4.5", "007", "book", "customer", "item", "NA", "#", "'")
MARKS = (",", ", ", ";", "\t", "|", "::", " ", '"', '""', "\n", "\n\n", "\\")
HEADERS = (("user", "item"), ("Customer Id", "SKU"), ("USER_ID", "movieId"))
NOTES = ("note", "address", "Paid, in €", 'size 7"', "two\nlines", "a;b", "a|b")


def some_text(rng):
    pieces = [rng.choice(rng.choice((WORDS, MARKS))) for _ in range(rng.randrange(8))]
    return "".join(pieces).strip()


def some_table(rng, odd_ids=False):
    """Return a header and rows. The ids may lie in any two columns."""
    notes = rng.sample(NOTES, rng.randrange(4))
    rows = [[*rng.choice(HEADERS), *notes]]
    for _ in range(rng.choice((1, 2, 5, 30))):
        ids = [f"{side}{rng.randrange(9)}" for side in "ui"]
        ids = [name + some_text(rng) for name in ids] if odd_ids else ids
        rows.append([*ids, *(some_text(rng) for _ in notes)])
    order = rng.sample(range(len(rows[0])), len(rows[0]))
    return [[row[place] for place in order] for row in rows]


def as_text(rows, rng, separator):
    quoting = rng.choice((csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL))
    if separator == " " and any(not cell or "\t" in cell for row in rows for cell in row):
        quoting = csv.QUOTE_ALL  # a run of spaces and tabs is one separator
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    text = rng.choice(("", "", "\ufeff", "Orders of May\n\n")) + buffer.getvalue()
    text = text.removesuffix("\n") + rng.choice(("", "\n", "\n", "\n\n"))
    return text.replace("\n", rng.choice(("\n", "\r\n", "\r")))


def read_back(name, **options):
    options = DataOptions(**options)
    table = read_table(Path(name), ColumnSpec.for_log(options), options)
    rows = [[cell.strip() for cell in row] for row in table.frame.to_numpy().tolist()]
    return [table.names, *filter(any, rows)]


def check_found(seed):
    """Return whether the table came back at once. If not, the advice must bring it back."""
    rng = random.Random(seed)
    rows = some_table(rng, odd_ids=seed % 3 == 0)
    write("log.txt", as_text(rows, rng, rng.choice(",;\t| ")))
    try:
        found, message = read_back("log.txt"), ""
    except GraphrecError as error:
        found, message = read_back("log.txt", quotes="enclose"), str(error)
    assert found == rows, seed
    assert not message or 'quotes="enclose"' in message, seed
    return not message


def test_the_dialect_is_found():
    assert sum(map(check_found, range(150))) >= 149


@pytest.mark.parametrize("separator", ["~", "§", "::", "<=>", " "])
def test_a_given_dialect_is_followed(separator):
    for seed in range(10):
        rows = some_table(random.Random(seed), odd_ids=True)
        quoted = (['"' + cell.replace('"', '""') + '"' for cell in row] for row in rows)
        write("log.txt", "\n".join(map(separator.join, quoted)))
        assert read_back("log.txt", separator=separator, quotes="enclose") == rows, seed


def test_quotes_may_follow_a_space_or_be_escaped_with_a_backslash():
    for seed in range(20):
        rng = random.Random(seed)
        rows = some_table(rng)
        rows[-1][-1] += '7" wide'
        padded = (['"' + cell.replace('"', '""') + '"' for cell in row] for row in rows)
        write("padded.csv", "\n".join(map(", ".join, padded)))
        assert read_back("padded.csv") == rows, seed
        with Path("spark.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL)
            writer.writerows(rows)
        assert read_back("spark.csv") == rows, seed


def test_json_and_workbooks_hold_the_same_table():
    for seed in range(8):
        rows = some_table(random.Random(seed), odd_ids=True)
        records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        write("list.json", json.dumps(records, indent=seed % 2 or None))
        write("lines.json", "\n".join(map(json.dumps, records)))
        book = Workbook()
        for row in rows:
            book.active.append(row)
        book.save("log.xlsx")
        for name in ("list.json", "lines.json", "log.xlsx"):
            assert read_back(name) == rows, (name, seed)


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_field_may_first_span_lines_far_below_the_rows_that_tell_the_layout(separator):
    rows = [["user", "item", "note"], *([f"u{n}", "tea", "fine"] for n in range(3000))]
    rows[-2][2] = f"Good{separator} strong.\n\nQuick, quiet, cheap"
    write("log.txt", as_text(rows, random.Random(0), separator))
    assert read_back("log.txt") == rows


ODD_NUMBERS = ("007", "-3", "+4", " 5", "1.0", "", "x", "4294967296", "9" * 19, "\n")


@pytest.mark.parametrize("seed", range(40))
def test_a_log_of_numbers_keeps_each_cells_spelling_wherever_it_is_cut(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(regular, "_PIECE", rng.choice((1, 9, 40, 10_000)))
    rows = [[str(rng.randrange(50)) for _ in range(3)] for _ in range(30)]
    for odd in rng.sample(ODD_NUMBERS, rng.randrange(3)):
        rng.choice(rows)[rng.randrange(3)] = odd
    with Path("log.csv").open("w", newline="") as file:
        file.write("Orders\n\n" * rng.randrange(2) + '"user","item","n"\n')
        csv.writer(file).writerows(rows)
        file.write("\n" * rng.choice((0, 50)))
    table = read_table(Path("log.csv"), ColumnSpec.for_log(DataOptions()), DataOptions())
    assert table.frame.astype(str).to_numpy().tolist() == rows


@pytest.mark.parametrize("blank", [False, True])
def test_times_in_seconds_are_read_from_several_files_and_pieces(blank, monkeypatch):
    monkeypatch.setattr(regular, "_PIECE", 50)
    rows = [f"{n % 7},{n % 11},{1_600_000_000 + n}\n" for n in range(40)]
    Path("a.csv").write_text("user,item,time\n" + "".join(rows[:20]))
    Path("b.csv").write_text("user,item,time\n" + "".join(rows[20:]) + "8,1,\n" * blank)
    times = read_log(["a.csv", "b.csv"], DataOptions()).ledger.rows.time
    assert times[:40].tolist() == [(1_600_000_000 + n) * 10**9 for n in range(40)]
