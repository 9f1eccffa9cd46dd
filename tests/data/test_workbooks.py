"""Workbooks as people keep them: merged cells, notes at the side, and several sheets."""

import zipfile
from pathlib import Path

import pytest
from openpyxl import Workbook

from graphrec import GraphrecError
from graphrec.data.read import table
from graphrec.data.schema.item_files import read_titles
from small_logs import read, rows_of


def save(rows, merged=(), **cells):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for area in merged:
        book.active.merged_cells.add(area)  # unlike merge_cells, this makes no object for each cell
    for place, value in cells.items():
        book.active[place] = value
    book.save("log.xlsx")
    return book


def test_a_merged_cell_belongs_to_each_of_its_rows():
    rows = [["Orders"], ["user", "item"], ["u1", "a"], [None, "b"], ["u2"], [None, "c"], ["Sum"]]
    save(rows, ["A1:B1", "A3:A4", "B4:B5", "A7:B7"])
    log = read("log.xlsx")
    assert rows_of(log.rows) == [("u1", "a"), ("u1", "b"), ("u2", "b")]
    assert log.reading["dropped"] == {"above the table": 1, "no user": 1, "no item": 1}


def test_a_range_may_be_merged_to_the_end_of_the_sheet():
    save([["user", "item"], ["u1", "a"], [None, "b"]], ["A2:A1048576", "C1:XFD1048576"])
    assert rows_of(read("log.xlsx").rows) == [("u1", "a"), ("u1", "b")]


@pytest.mark.parametrize("place", ["XFD1048576", "XFD1", "XFD2", "A1048576", "E2"])
@pytest.mark.parametrize("header", [[["user", "item"]], []])
def test_a_stray_cell_changes_nothing(place, header):
    save([*header, ["u1", "a"], ["u2", "b"]], **{place: "note"})
    assert rows_of(read("log.xlsx").rows) == [("u1", "a"), ("u2", "b")]


def test_positions_count_the_empty_columns_too():
    save([[None, "u1", None, "a"], [None, "u2", None, "b"]])
    assert rows_of(read("log.xlsx", user_col="2", item_col="4").rows) == [("u1", "a"), ("u2", "b")]


def test_scattered_cells_are_refused(monkeypatch):
    monkeypatch.setattr(table, "_MAX_SPARSE_CELLS", 1000)
    save([[*[None] * (n // 2), "x"] for n in range(300)])
    with pytest.raises(GraphrecError, match="spreads 300 values"):
        read("log.xlsx")


def test_baskets_in_a_workbook():
    save([["tea", "jam"], [], [7]])
    rows = rows_of(read("log.xlsx", format="baskets").rows)
    assert rows == [("1", "tea"), ("1", "jam"), ("2", "7")]


def test_a_side_file_cannot_name_its_sheet_so_the_advice_is_another():
    book = save([["item", "title"], ["a", "Mug"]])
    copy = book.copy_worksheet(book.active)
    book.save("log.xlsx")
    with pytest.raises(GraphrecError, match=r"Save one as a file of its own\.$"):
        read_titles("log.xlsx", "utf-8", "item")
    book.remove(copy)
    book.save("log.xlsx")
    assert read_titles("log.xlsx", "utf-8", "item") == {"a": "Mug"}


def test_an_old_excel_workbook():
    log = read(Path(__file__).with_name("orders.xls"))  # a title, a merged user, and dates
    assert rows_of(log.rows) == [("17850", "007"), ("17850", "tea")]
    assert log.first_rows[0]["time"] == "2011-05-03 09:05:00"


def save_ods(rows):
    """Save rows of text. A cell or a row that starts with `<` is XML already."""
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    cells = ("".join(c if c[0] == "<" else cell.format(c) for c in row) for row in rows)
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in cells)
    with zipfile.ZipFile("log.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Log">{body}</table:table>')
    return "log.ods"


def test_a_libreoffice_workbook_is_read_unless_cells_are_merged_down():
    rows = [["Orders"], ["user", "item"], ["ann", "007"], ["bob", "tea"]]
    assert rows_of(read(save_ods(rows)).rows) == [("ann", "007"), ("bob", "tea")]
    with pytest.raises(GraphrecError, match=r"merged down a column. Save it as \.xlsx"):
        read(save_ods([*rows, ['<table:table-cell table:number-rows-spanned="2"/>']]))
