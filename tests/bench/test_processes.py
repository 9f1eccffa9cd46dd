"""What needs real processes."""

import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import graphrec
from helpers import write

HEADS = """
import os, time, graphrec, torch

class Hinge(graphrec.Loss):
    def __call__(self, batch, encoded):
        return graphrec.nn.hinge_loss(*self.scores(batch, encoded))

class Loud(torch.nn.Module):
    def forward(self, users, items):
        print("not JSON")
        self.ballast = getattr(self, "ballast", None) or b"x" * 300_000_000
        return (users * items).sum(1)

class Crashing(torch.nn.Module):
    def forward(self, users, items):
        os._exit(7)

class Stuck(torch.nn.Module):
    def forward(self, users, items):
        os.write(2, b"stuck\\n")
        time.sleep(30)
        os.write(2, b"woke")
        os._exit(0)
"""


def test_each_run_has_its_own_memory_and_crash_and_a_kill_loses_only_the_current_one(log):
    """One benchmark shows all three, since each process spends seconds on its imports."""
    write("heads.py", HEADS)
    own_loss = "mf loss=heads.py:Hinge epochs=1 patience=0"
    models = ["heads.py:Loud epochs=1 patience=0", "heads.py:Crashing", own_loss, "heads.py:Stuck"]
    command = [sys.executable, "-m", "graphrec_cli", "bench", "--dataset", log]
    command += [f"--model={model}" for model in models]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        said = " ".join("".join(takewhile("stuck\n".__ne__, parent.stderr)).split())
        assert parent.poll() is None
        parent.kill()
        assert "woke" not in parent.stderr.read()  # it ends when the worker, which shares it, does
    assert "failed: Its process ended with code 7" in said

    found = graphrec.benchmark(dataset=log, models=models, run=False)
    results = found.results
    assert found.report["results"][2]["settings"]["loss"] == "Hinge"
    assert results["status"].tolist() == ["ok", "not run", "ok", "not run"]
    assert results["peak_gb"][0] > results["peak_gb"][2] + 0.25
    assert len(list(Path("bench/runs").glob("[!.]*"))) == 2
