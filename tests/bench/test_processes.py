"""What needs real processes."""

import subprocess
import sys
from pathlib import Path

import graphrec
from helpers import write

HEADS = """
import os, time, torch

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


def test_each_run_has_its_own_memory_and_its_own_crash(log):
    write("heads.py", HEADS)
    models = ["heads.py:Loud epochs=1 patience=0", "heads.py:Crashing", "pop"]
    loud, crashing, pop = graphrec.benchmark(dataset=log, models=models).report["results"]
    assert [row["status"] for row in (loud, crashing, pop)] == ["ok", "failed", "ok"]
    assert "code 7" in crashing["note"]
    assert loud["peak_gb"] > pop["peak_gb"] + 0.25


def test_a_kill_loses_only_the_run_in_hand_and_leaves_no_process(log):
    write("heads.py", HEADS)
    models = ["--model", "pop", "--model", "heads.py:Stuck"]
    command = [sys.executable, "-m", "graphrec_cli", "bench", "--dataset", log, *models]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        assert "stuck\n" in parent.stderr
        parent.kill()
        assert "woke" not in parent.stderr.read()  # it ends when the worker, which shares it, does
    bench = graphrec.benchmark(dataset=log, models=["pop", "heads.py:Stuck"], run=False)
    assert bench.results["status"].tolist() == ["ok", "not run"]
    assert len(list(Path("bench/runs").glob("[!.]*"))) == 1
