"""A cell that is no number, or no date, fails a condition for its own item alone."""

import pandas as pd
import pytest

import graphrec
from commands import call
from servers import serving
from small_logs import frame, write


@pytest.fixture(scope="module")
def ladder():
    """Everyone's order is a to e."""
    return graphrec.train("pop", frame("u1:a u2:a,b u3:a,b,c u4:a,b,c,d u5:a,b,c,d,e"))


@pytest.mark.parametrize(
    ("cells", "condition", "expected", "named"),
    [
        ("4;ask us;0;2,5;", ">0", "ad", "'b'"),
        ("4;ask us;0;n/a;12 kg", "<=4", "ac", "'b', 'e'"),
        ("4;1,200;0;2;7", ">1", "ade", "'b'"),
        (";;gone;;", ">1", "", "'c'"),
        ("2024-05-01;soon;2023-01-01;;2024-06-01 10:00", ">2024-01-01", "ae", "'b'"),
        ("2024-02-31;2024-05-01;7;2023-01-01;2025-01-01", "<2024-12-01", "bd", "'a', 'c'"),
        ("2024-05-01;03/04/2024;2023-01-01;2024-07-01;", ">2024-01-01", "ad", "'b'"),
        ("01.03.2024;25.03.2024;31.02.2024;tba;02.01.2024", ">2024-02-15", "ab", "'c', 'd'"),
        ("01/03/2024;25/03/2024;26/01/2024;12/24/2024;", ">2024-02-15", "ab", "'d'"),
        ("1714521600;never;1614521600;;", ">2024-01-01", "a", "'b'"),
    ],
)
def test_only_its_item_fails_and_is_named(ladder, caplog, cells, condition, expected, named):
    table = pd.DataFrame({"item": list("abcde"), "x": cells.split(";")})
    rows = ladder.recommend("u1", include_seen=True, items=table, where=f"x{condition}")
    assert "".join(rows["item"]) == expected
    assert f"fail the condition: {named}." in caplog.text


def test_the_other_cells_are_still_equal_as_numbers(ladder):
    table = pd.DataFrame({"item": list("abcde"), "x": ["1", "2.0", "many", "2", "3"]})
    assert ladder.recommend("u1", items=table, where="x=2")["item"].tolist() == ["b", "d"]


def test_the_command_and_the_server_go_on(ladder):
    ladder.save("run")
    write("stock.csv", "item,stock\na,1\nb,3\nc,ask us\nd,2\ne,0\n")
    result = call("recommend run --all-users --items stock.csv --where 'stock>0'")
    assert result.exit_code == 0
    assert "'c'" in result.stderr
    with serving(items="stock.csv") as client:
        client.post("/items", [{"item": "b", "stock": "none left"}])
        reply = client.send("GET", "/recommend?user=u1&where=stock%3E0")
    assert [row["item"] for row in reply.value] == ["d"]
    assert "'b', 'c'" in reply.headers["Graphrec-Warning"]
