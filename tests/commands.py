"""Calling the command line in this process."""

import json
import shlex

import typer
from typer.testing import CliRunner

from graphrec_cli.main import app

_ROOT = typer.main.get_command(app)
COMMANDS = {name: each for name, each in _ROOT.commands.items() if name != "data"}
COMMANDS |= {f"data {name}": each for name, each in _ROOT.commands["data"].commands.items()}


def call(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def call_json(line):
    result = call(f"{line} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def flags(command):
    return [flag for each in COMMANDS[command].params for flag in each.opts if flag[:2] == "--"]
