"""Calling the command line in this process, without building it anew for each call."""

import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest
import typer

from graphrec_cli.main import app

_ROOT = typer.main.get_command(app)
COMMANDS = {name: each for name, each in _ROOT.commands.items() if name != "data"}
COMMANDS |= {f"data {name}": each for name, each in _ROOT.commands["data"].commands.items()}


def call(line):
    out, errors = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(errors), pytest.raises(SystemExit) as end:
        _ROOT.main(shlex.split(line), "graphrec")
    return SimpleNamespace(
        exit_code=end.value.code, stdout=out.getvalue(), stderr=errors.getvalue()
    )


def call_json(line):
    result = call(f"{line} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def flags(command):
    return [flag for each in COMMANDS[command].params for flag in each.opts if flag[:2] == "--"]
