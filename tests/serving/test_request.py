"""Each option of a list is declared once, and reaches Python, the commands and the server."""

import inspect
import re

import pandas as pd
import pytest

import graphrec
from commands import call, call_json, flags
from graphrec.serving.request import OPTIONS, ListRequest, options_of
from helpers import frame, write
from servers import serving

LOG = frame("u1:a u2:a,b,c u3:a,b u4:b,c")
TABLE = pd.DataFrame({"item": [*"abc"], "title": ["Ash", "Beech", "Cedar"], "latin": [*"FGH"]})


@pytest.fixture
def run():
    return graphrec.train("ease", LOG, item_features=TABLE, out="run")


def test_the_docstrings_describe_each_option():
    assert inspect.signature(graphrec.Run.recommend).parameters["k"].default == ListRequest().k
    assert all(re.search(rf"  {name}(: | \()", graphrec.Run.recommend.__doc__) for name in OPTIONS)
    for command in ("similar", "explain"):
        about = getattr(graphrec.Run, command).__doc__
        assert all(f"`{name}`" in about for name in options_of(command) if name != "k")


@pytest.mark.usefixtures("run")
def test_the_flags_and_the_parameters_are_the_options():
    with serving() as client:
        routes = client.get("/openapi.json")["paths"]
    for command, subject in (("recommend", "user"), ("similar", "item")):
        names = options_of(command)
        assert {f"--{name.replace('_', '-')}" for name in names} < set(flags(command))
        schemas = {
            each["name"]: each["schema"] for each in routes[f"/{command}"]["get"]["parameters"]
        }
        assert schemas.keys() - {"surface", "skip_shown"} == {
            subject,
            *(name for name in names if OPTIONS[name].http),
        }
        assert (schemas["k"]["minimum"], schemas["k"]["maximum"]) == (1, 1000)


@pytest.mark.parametrize("option", [{"history": "a"}, {"max_seen": 1}, {"reasons": True}])
def test_similar_refuses_what_is_about_a_user(run, option):
    with pytest.raises(graphrec.UsageError, match="does not apply to similar"):
        run.similar("a", **option)


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("line", ["recommend run --user u1", "similar run --item a"])
@pytest.mark.parametrize(
    ("more", "title"),
    [
        ("--titles trees.csv", "Buche"),
        ("--titles trees.csv --title-col latin", "Fagus"),
        ("--titles trees.csv --title-col 3", "Fagus"),
        ("--title-col latin", "G"),
    ],
)
def test_the_column_of_titles_can_be_chosen(line, more, title):
    write("trees.csv", "item,name,latin\nb,Buche,Fagus\n")
    assert call_json(f"{line} --k 1 {more}")[0]["title"] == title


def test_explain_has_the_titles_of_the_run_or_of_a_file(run):
    def titles(more):
        why = call_json(f"explain run --user u1 --item b {more}")
        return why["title"], why["contributions"][0]["title"]

    write("trees.csv", "item,name,latin\nb,Buche,Fagus\n")
    assert titles("") == ("Beech", "Ash")
    assert titles("--titles trees.csv --title-col latin") == ("Fagus", "")
    assert run.explain("u1", "b", titles={"a": "Esche"}).contributions[0]["title"] == "Esche"
    printed = call("explain run --user u1 --item b").stdout
    assert ("b (Beech)" in printed, "Ash" in printed) == (True, True)


def test_without_an_item_table_there_are_no_titles():
    run = graphrec.train("ease", LOG)
    why = run.explain("u1", "b").to_dict()
    assert "title" not in {*why, *why["contributions"][0]}
    with pytest.raises(graphrec.UsageError, match="`title_col` needs a table"):
        run.recommend("u1", title_col="name")
