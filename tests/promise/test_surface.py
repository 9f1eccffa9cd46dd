"""The names, flags, settings and JSON keys of surface.toml still exist. Additions are free."""

import inspect
import json
import pkgutil
import re
import shutil
import tomllib
from inspect import Parameter
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import graphrec
from graphrec_cli.main import app

HERE = Path(__file__).parent
PROMISED = tomllib.loads((HERE / "surface.toml").read_text("utf-8"))
# A member's name, its parameters, or both. Parameters without a name are those of the owner.
MEMBER = re.compile(r"^(\w*)\((.*?)\)$|(\w+)", re.M | re.S)


def broken_calls(promised, function):
    """Name the parameters that would break a call which suits the promised ones."""
    old = inspect.signature(eval(f"(lambda {promised}: None)")).parameters
    new = dict(inspect.signature(function).parameters)
    new.pop("self", None)
    kinds = {parameter.kind for parameter in new.values()}
    positional = [name for name in new if new[name].kind is Parameter.POSITIONAL_OR_KEYWORD]

    def is_kept(place, was):
        if was.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            return was.kind in kinds
        if was.kind is not Parameter.KEYWORD_ONLY and positional[place : place + 1] != [was.name]:
            return False
        if was.name not in new:
            return Parameter.VAR_KEYWORD in kinds
        default = new[was.name].default
        if was.default is ...:
            return default is not Parameter.empty
        return was.default in (Parameter.empty, default)

    def is_required(now):
        variadic = now.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        return now.default is Parameter.empty and not variadic

    lost = [was.name for place, was in enumerate(old.values()) if not is_kept(place, was)]
    return lost + [name for name in new if name not in old and is_required(new[name])]


def lost_members(promised, owner):
    annotated = {n for base in getattr(owner, "__mro__", ()) for n in inspect.get_annotations(base)}
    lost = []
    for method, parameters, attribute in MEMBER.findall(promised):
        name = method or attribute
        if name and not (hasattr(owner, name) or name in annotated):
            lost.append(name)
        elif not attribute:
            function = getattr(owner, method) if method else owner
            lost += [f"{method}({each})" for each in broken_calls(parameters, function)]
    return lost


def json_keys(value):
    if isinstance(value, list):
        return set().union(*map(json_keys, value))
    if isinstance(value, dict):
        return {*value, *(f"{key}.{inner}" for key in value for inner in json_keys(value[key]))}
    return set()


def test_python_names_and_their_parameters_remain():
    lost = {
        name: lost_members(members, pkgutil.resolve_name(name))
        for name, members in PROMISED["python"].items()
    }
    assert {name: members for name, members in lost.items() if members} == {}
    assert issubclass(graphrec.UsageError, graphrec.GraphrecError)


def test_flags_remain():
    root = typer.main.get_command(app)
    for words, flags in PROMISED["flags"].items():
        command = root
        for word in words.split()[1:]:
            command = command.commands[word]
        today = {flag for each in command.params for flag in each.opts + each.secondary_opts}
        assert set(flags.split()) - today == set(), words


def test_models_and_their_settings_remain():
    today = {model["name"]: model["settings"] for model in graphrec.list_models()}
    for group in PROMISED["settings"]:
        for model in group["models"].split():
            assert set(group["names"].split()) - set(today[model]) == set(), model


def test_json_keys_remain():
    shutil.copytree(HERE / "format-1" / "inputs", ".", dirs_exist_ok=True)
    for line, keys in PROMISED["json"].items():
        result = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        assert set(keys.split()) - json_keys(json.loads(result.stdout)) == set(), line


@pytest.mark.parametrize(
    ("today", "lost"),
    [
        (lambda self, user, k=20, *, titles=None: 0, []),
        (lambda self, user=None, k=20, titles=None, *, more=1: 0, []),
        (lambda self, user, k=20, **options: 0, []),
        (lambda self, user, k=20: 0, ["top(titles)"]),
        (lambda self, user, k=10, *, titles=None: 0, ["top(k)"]),
        (lambda self, user, *, k=20, titles=None: 0, ["top(k)"]),
        (lambda self, user, more=1, k=20, *, titles=None: 0, ["top(k)"]),
        (lambda self, user, k=20, *, titles=None, more: 0, ["top(more)"]),
    ],
)
def test_a_change_that_breaks_a_call_is_noticed(today, lost):
    owner = type("Owner", (), {"top": today})
    assert lost_members("top(user, k=20, *, titles=None)", owner) == lost


def test_a_removed_member_is_noticed():
    assert lost_members("metrics gone\nsplit()\nalso_gone(k)", graphrec.Run) == [
        "gone",
        "also_gone",
    ]
