"""Python programs in processes of their own, forked from one that has done the slow imports."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

import torch

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["graphrec.runs.train", "graphrec_cli.main", "torch._dynamo"])


class Forked:
    """Runs `python ARGUMENTS`, which begin with `-m` or `-c`, on one thread."""

    def __init__(self, arguments, folder, environment):
        self._errors = tempfile.NamedTemporaryFile()  # noqa: SIM115 - `errors` closes it
        given = arguments, Path(folder).resolve(), dict(environment), self._errors.name
        self.process = _SERVER.Process(target=_run, args=given, daemon=True)
        self.process.start()

    def errors(self, timeout=200):
        """Wait for the program's end, and return its standard error."""
        self.process.join(timeout)
        assert self.process.exitcode is not None, "It has not ended."
        with self._errors as file:
            return file.read().decode()

    def kill(self):
        self.process.kill()
        self.process.join()


def _run(arguments, folder, environment, errors):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(errors, os.O_WRONLY), 2)
    torch.set_num_threads(1)
    kind, program, *rest = arguments
    sys.argv = [kind, *rest]
    if kind == "-m":
        runpy.run_module(program, run_name="__main__")
    else:
        exec(program, {"__name__": "__main__"})
