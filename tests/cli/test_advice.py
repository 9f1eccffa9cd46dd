"""A message names only options that the command in hand accepts, and the library spells no flag."""

import ast
import re
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import graphrec
from commands import COMMANDS, call, flags
from graphrec_cli.main import speller_for
from helpers import frame, write

SOURCES = sorted(Path(graphrec.__file__).parent.rglob("*.py"))
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# A cause of dropped rows in reports, and a suite's word for the user's own data.
RELEASED = {"below --min-count", "--dataset"}


@cache
def nodes():
    """The calls, constants and docstrings of the library."""
    every = (node for path in SOURCES for node in ast.walk(ast.parse(path.read_bytes())))
    return [node for node in every if isinstance(node, ast.Call | ast.Constant | ast.Expr)]


def test_the_library_spells_no_flag_outside_its_docstrings():
    found = nodes()
    docstrings = {id(node.value) for node in found if isinstance(node, ast.Expr)}
    texts = (n.value for n in found if isinstance(n, ast.Constant) and id(n) not in docstrings)
    assert {text for text in texts if isinstance(text, str) and FLAG.search(text)} <= RELEASED


def named_options():
    """Each `option("name", value)` of the library. A value that is computed counts as text."""
    for node in nodes():
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "option":
            name, value, *_ = *node.args, ast.Constant(None)
            if isinstance(name, ast.Constant):
                yield name.value, value.value if isinstance(value, ast.Constant) else "x"


def test_every_option_that_the_library_names_exists_and_is_spelled_for_the_command():
    settings = {name for model in graphrec.list_models() for name in model["settings"]}
    every, options = {flag for name in COMMANDS for flag in flags(name)}, set(named_options())
    assert len(options) > 40
    for name, value in options:
        own = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        assert own in every or name in settings
        for command in COMMANDS:
            spelled = speller_for(flags(command), flags("train"))(name, value)
            meant = "train" if spelled.endswith("(of graphrec train)") else command
            assert set(FLAG.findall(spelled)) <= set(flags(meant)), (command, spelled)


ROWS = "".join(f"u{n},{'abcd'[n % 4]}\n" for n in range(6))
BAD = {
    "empty.csv": "",
    "latin.csv": f"user,item\n{ROWS}u1,é\n".encode("cp1252"),
    "unclosed.csv": f'user,item\nu1,"a\n{ROWS}',
    "joined.csv": f'user,item\nu1,"a\n{ROWS}u2,b"\n',
    "tildes.txt": f"user,item\n{ROWS}".replace(",", "~"),
    "ragged.csv": "a,b\nb,c,d,a,e\nc\nd,a,b\na,b,c,d,e,f\nb,a,c,e\n",
    "narrow.csv": f"user,item,name,note\n{ROWS}",
    "unnamed.csv": "who,what,how\nx,y,z\nq,r,s\n",
    "doubtful.csv": "user,customer,item,product\nu1,u2,a,b\nu2,u1,b,a\n",
    "twice.csv": "user,item,item\nu1,a,b\nu2,b,a\n",
    "wide.csv": "user,a,b,c,d\nu1,1,0,0,1\nu2,0,1,1,0\nu3,1,1,0,0\n",
    "dates.csv": "user,item,time\nu1,a,01/02/03\nu2,b,02/03/04\nu1,b,03/04/05\n",
    "two-times.csv": "user,item,time,date\nu1,a,2020-01-01,2021-03-01\n"
    "u1,d,2020-02-01,2021-01-05\n",
    "label.csv": "user,item,clicked\nu1,d,1\nu2,b,0\nu1,c,0\nu2,d,1\n",
    "quantities.csv": "user,item,qty,quantity\nu1,d,1,2\nu2,b,2,1\n",
    "sheets.xlsx": None,
}
READERS = [
    "data inspect {}",
    "train pop --dataset {} --out new --overwrite",
    "train lr --dataset log.csv --item-features {} --epochs 1 --out new --overwrite",
    "evaluate run --test {}",
    "predict clicker {}",
    "recommend run --user u1 --titles {}",
    "recommend run --user u1 --block {}",
    "similar run --item a --titles {}",
    "bench --model pop --no-run --dataset {}",
    "tune pop --dataset {}",
]


@pytest.mark.parametrize("line", READERS)
def test_advice_on_a_bad_file_names_the_commands_own_flags(line, monkeypatch):
    monkeypatch.setattr("graphrec.bench.runner.write_outputs", lambda *_: None)
    log = frame("u1:a,b u2:a,c u3:a,b,d u4:b,c")
    log.to_csv("log.csv", index=False)
    graphrec.train("itemknn", log, out="run")
    clicks = pd.concat([log] * 5).assign(label=[0, 1, 1] * 15)
    graphrec.train("lr", clicks, label_col="label", epochs=1, out="clicker")
    with pd.ExcelWriter("sheets.xlsx") as book:
        for sheet in ("first", "second"):
            log.to_excel(book, sheet_name=sheet, index=False)
    command = next(name for name in COMMANDS if line.startswith(name))
    named, wrong = set(), []
    for name, content in BAD.items():
        messages = call(line.format(name if content is None else write(name, content))).stderr
        named |= (found := set(FLAG.findall(messages)))
        wrong += [messages] if found - set(flags(command)) else []
    assert wrong == []
    assert "--encoding" in named


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("train ease --dataset log.csv", "--min-count"),
        ("train als --dataset log.csv", "Lower --dim"),
        ("tune als --dataset log.csv", "Lower --set dim"),
        ("bench --model als --dataset log.csv", "Lower --set dim"),
    ],
)
def test_a_setting_is_named_as_the_command_takes_it(shop, in_process, monkeypatch, line, advice):
    monkeypatch.setattr("graphrec.ops.cgroup.memory_limit", lambda: 100)
    shop.to_csv("log.csv", index=False)
    assert advice in call(line).stderr
