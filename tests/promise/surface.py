"""The public names, signatures, flags, settings and JSON keys, and what of them has been lost.

A surface maps each name to the facts about it, such as a default.
"""

import dataclasses
import inspect
import json

import torch
import typer
from torch_geometric.nn import MessagePassing
from typer.testing import CliRunner

import graphrec
import graphrec.nn
from graphrec_cli.main import app

_TINY = "--dim 4 --epochs 2 --device cpu"
_CLICKS = "--dataset clicks.csv --label-col clicked"
_FEATURES = "--user-features users.csv --item-features items.csv"
COMMANDS = {
    "train": f"train lightgcn --dataset log.csv {_TINY} --no-refit --out ranker",
    "train clicks": f"train fm {_CLICKS} {_FEATURES} {_TINY} --no-refit --out clicker",
    "train sampled": "train pop --dataset pairs.csv --sampled-negatives 5 --out sampled",
    "train hybrid": f"train hybrid --dataset pairs.csv {_TINY} --set rank=4 --out hybrid",
    "evaluate": "evaluate ranker",
    "evaluate a test": "evaluate ranker --test later.csv",
    "evaluate clicks": "evaluate clicker",
    "recommend": "recommend ranker --user u1 --titles items.csv",
    "recommend to a file": "recommend ranker --all-users --out lists.csv",
    "similar": "similar ranker --item tea-0",
    "explain": "explain ranker --user u1 --item tea-0",
    "predict": "predict clicker new-rows.csv",
    "predict to a file": "predict clicker new-rows.csv --out scored.csv",
    "export": "export ranker --out vectors",
    "models": "models",
    "models of one": "models ease",
    "data list": "data list",
    "data fetch": "data fetch demo",
    "data inspect": "data inspect log.csv",
    "data inspect clicks": "data inspect clicks.csv --label-col clicked",
    "bench": "bench --dataset pairs.csv --model ease --seeds 1 --device cpu",
    "tune": "tune ease --dataset pairs.csv --trials 2 --device cpu --out best.toml",
}
# These defaults went from False to None, so that an explicit False can be told from no value.
# A call that leaves them out does what it did.
_NOW_OPTIONAL = (
    "graphrec.Run.recommend: include_seen",
    "command graphrec recommend: --include-seen",
)


def observe():
    """Give today's surface. The working folder must hold the inputs, and is written to."""
    printed = {name: _printed(line) for name, line in COMMANDS.items()}
    surface = {f"json {name}: {key}": {} for name in printed for key in _keys(printed[name])}
    for model in graphrec.list_models():
        surface |= {f"model {model['name']}: {setting}": {} for setting in model["settings"]}
    for module in (graphrec, graphrec.nn):
        for name in module.__all__:
            surface |= _described(f"{module.__name__}.{name}", getattr(module, name))

    # These two classes have no public name, so they are reached as a user reaches them.
    tabulated = graphrec.benchmark(dataset="pairs.csv", models=["ease"], device="cpu", run=False)
    surface |= _members("Benchmark", type(tabulated))
    surface |= {f"Benchmark.results: {column}": {} for column in tabulated.results}
    surface |= _members("Explanation", type(graphrec.load("ranker").explain("u1", "tea-0")))
    surface |= _command("graphrec", typer.main.get_command(app))
    return json.loads(json.dumps(dict(sorted(surface.items()))))


def losses(promised, today):
    """Say what a program that was written against `promised` would miss today."""
    lost = [f"{name} is gone" for name in promised if name not in today]
    for name, facts in today.items():
        if name not in promised:
            if facts.get("required") and name.partition(": ")[0] in promised:
                lost.append(f"{name} is new, and has no default")
            continue
        for fact, was in promised[name].items():
            now = facts.get(fact)
            widened = fact == "kind" and now == "POSITIONAL_OR_KEYWORD" and was.endswith("_ONLY")
            widened |= name in _NOW_OPTIONAL and (fact, was, now) == ("default", "False", "None")
            if now != was and not widened and (fact, was) != ("required", True):
                lost.append(f"{name} had the {fact} {was!r}, and has {now!r}")
    return lost


def _printed(line):
    result = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}: {result.stderr}"
    return json.loads(result.stdout)


def _keys(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(inner, f"{path}[]")


def _described(name, value):
    if not isinstance(value, type):
        return _signature(name, value)
    if issubclass(value, Exception):
        parents = (Exception, graphrec.GraphrecError)
        return {name: {}} | {
            f"{name}: is {p.__name__}": {} for p in parents if issubclass(value, p)
        }
    # A Run comes from train or load, so its constructor is not public.
    made = {name: {}} if value is graphrec.Run else _signature(name, value)
    return made | _members(name, value)


def _members(name, kind):
    members = {member for member in dir(kind) if not member.startswith("_")}
    if issubclass(kind, torch.nn.Module):
        library = MessagePassing if issubclass(kind, MessagePassing) else torch.nn.Module
        members -= set(dir(library)) - {"forward", "reset_parameters"}
        members -= {"collect", "edge_collect"}  # PyG adds these when a layer is first built
    if dataclasses.is_dataclass(kind):
        members |= {field.name for field in dataclasses.fields(kind)}
    found = {}
    for member in members:
        if inspect.isfunction(value := getattr(kind, member, None)):
            found |= _signature(f"{name}.{member}", value)
        else:
            found[f"{name}.{member}"] = {"callable": False}
    return found


def _signature(name, function):
    found = {name: {"callable": True}}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind, default = parameter.kind.name, parameter.default
        if kind.startswith("VAR_"):
            found[f"{name}: {kind}"] = {}
            continue
        facts = {"kind": kind} | ({} if kind == "KEYWORD_ONLY" else {"place": place})
        if default is parameter.empty:
            facts["required"] = True
        else:
            facts["default"] = "a function" if callable(default) else _spelled(default)
        found[f"{name}: {parameter.name}"] = facts
    return found


def _spelled(default):
    return "none given" if default is dataclasses.MISSING else repr(default)


def _command(name, command):
    found = {f"command {name}": {}}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        # A flag that has come to repeat has the same default, as a list of one.
        default = " ".join(each.default) if isinstance(each.default, list) else str(each.default)
        facts = {"required": True} if each.required else {"default": default}
        if each in arguments:
            found[f"command {name}: argument {arguments.index(each) + 1}"] = facts
        else:
            facts |= {"takes_value": not each.is_flag} | (
                {"repeats": True} if each.multiple else {}
            )
            found |= {f"command {name}: {flag}": facts for flag in each.opts + each.secondary_opts}
    for word, inner in getattr(command, "commands", {}).items():
        found |= _command(f"{name} {word}", inner)
    return found
