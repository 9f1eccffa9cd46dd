"""Time graphrec beside PyG's LightGCN, implicit's ALS and RecBole's NGCF, on Gowalla.

    python benchmarks/speed.py [--device D] [--recbole PYTHON]

Run it on an idle machine, with GRAPHREC_DATA set and the test extra installed. The peers always
run on the CPU. It writes results/speed.json and its plot; tables.py then fills the docs.
"""

import argparse
import json
import math
import subprocess
import tempfile
import warnings
from pathlib import Path

import torch
from matplotlib.figure import Figure

from graphrec import EmbeddingModel, Query, Scorer
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import among
from graphrec.data.sources import DataSources
from graphrec.evaluation.protocol import FullRanking
from graphrec.evaluation.ranking import rank
from graphrec.ops.machine import describe_machine, pick_device, reusing_memory
from graphrec.runs.fitting import fit_best
from graphrec.runs.job import TrainingJob, load_data
from graphrec.runs.plan import Plan, make_plan
from measure import HERE, measure_yardstick
from peers import BATCH_SIZE, Implicit, PyG
from probes import median_seconds, step_seconds, timed

# Whole schedules of these lengths, and then each preset's own. None of them chooses anything.
RACE = {"als": [2, 4], "lightgcn": [1, 2, 4], "ngcf": [2], "gfcf": []}
IMPLICIT_SWEEPS = [3, 6, 10]
PAPER = {"recall": 0.1823, "epochs": 780}  # LightGCN's


class Vectors(Scorer):
    """A peer's model, for our evaluator."""

    def __init__(self, users: torch.Tensor, items: torch.Tensor) -> None:
        self.users, self.items = users, items

    def scores(self, query: Query, items: torch.Tensor | None = None) -> torch.Tensor:
        return among(self.users[query.users] @ self.items.T, items)


def on_gowalla(name: str, settings: dict, preset: str = "fast") -> TrainingJob:
    return TrainingJob.checked(name, DataSources("gowalla"), settings, preset=preset)


class Sitting:
    def __init__(self, device: torch.device) -> None:
        self.device, self.data = device, load_data(on_gowalla("pop", {}))
        self.rows, self.graph = self.data.train, self.data.train.graph().to_hetero()
        self.protocol = FullRanking(HistoryIndex(self.rows, device), self.data.test)
        self.pyg = PyG(self.graph)

    def build(self, name: str, preset: str = "fast", **given) -> EmbeddingModel:
        job = on_gowalla(name, given, preset)
        return job.model_class(job.settings_for(self.data), self.rows).to(self.device)

    def step(self, name: str, preset: str, **given) -> float:
        return step_seconds(self.build(name, preset, **given), self.rows, repeats=11)

    @torch.no_grad()
    def hop(self) -> dict:
        """With the bytes that a hop must move, and those that a plain copy moves in a second."""
        graph, x = self.build("lightgcn").graph, torch.randn(self.graph.num_nodes, 64)
        seconds = {"pyg": median_seconds(lambda: self.pyg.hop(x), 9)}
        x, source = x.to(self.device), torch.ones(1 << 27, device=self.device)
        target = torch.ones_like(source)
        with reusing_memory():
            seconds["graphrec"] = median_seconds(lambda: graph.spread(x), 31)
        matrix = graph.rowptr.nbytes + graph.col.nbytes + graph.value.nbytes
        return seconds | {
            "least_bytes": matrix + 2 * x.nbytes,
            "gathered_bytes": matrix + x.nbytes + len(graph.col) * x[0].nbytes,
            "bandwidth": 2 * source.nbytes / median_seconds(lambda: target.copy_(source), 5),
        }

    def steps(self, recbole: str | None) -> dict:
        return {
            "pyg": median_seconds(self.pyg.step, 11),
            "lightgcn": self.step("lightgcn", "paper"),
            "ngcf": self.step("ngcf", "paper", batch_size=BATCH_SIZE),
            "recbole": self.recbole_step(recbole) if recbole else None,
        }

    def recbole_step(self, python: str) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            pairs = self.rows.graph().pairs.T.tolist()
            lines = "".join(f"{user}\t{item}\n" for user, item in pairs)
            Path(scratch, "gowalla").mkdir()
            header = "user_id:token\titem_id:token\n"
            Path(scratch, "gowalla", "gowalla.inter").write_text(header + lines)
            command = [python, HERE.resolve() / "recbole_step.py", scratch]
            return float(subprocess.check_output(command, cwd=scratch).split()[-1])

    def ranking(self) -> dict:
        """Every user's top 20 at 64 dimensions, less their own items."""
        scorer, seen = self.build("lightgcn").frozen(), self.protocol.seen
        users, peer = torch.arange(len(self.rows.users)), Implicit(self.graph, 64, 1)
        peer.fit()
        return {
            "graphrec": timed(lambda: list(rank(scorer, self.protocol.past, users, 20, seen)))[1],
            "implicit": timed(peer.rank_all)[1],
            "pyg": timed(self.pyg.rank_all)[1],
        }

    def recall(self, scorer: Scorer) -> tuple[float, float]:
        figures, seconds = timed(lambda: self.protocol.figures(scorer, [20], self.protocol.users))
        return figures["recall@20"], seconds

    def trained(self, plan: Plan) -> Scorer:
        """Fit on the whole training part, with no validation."""
        context = plan.context()
        return fit_best(plan.job.model_class, plan.settings, self.rows, context)[0].frozen()

    def race(self) -> list[dict]:
        """Each point is a whole training, from the graph in memory to a model that can rank."""
        points = []
        for name, lengths in RACE.items():
            for given in [*({"epochs": epochs} for epochs in lengths), {}]:
                plan = make_plan(on_gowalla(name, given), self.data, self.device)
                scorer, seconds = timed(lambda plan=plan: self.trained(plan))
                epochs = getattr(plan.settings, "epochs", None)
                points.append(point(name, epochs, not given, seconds, *self.recall(scorer)))
        for sweeps in IMPLICIT_SWEEPS:
            peer = Implicit(self.graph, 256, sweeps)
            seconds = timed(peer.fit)[1]
            recall, _ = self.recall(Vectors(*(side.to(self.device) for side in peer.vectors())))
            last = sweeps == IMPLICIT_SWEEPS[-1]
            ranking = timed(peer.rank_all)[1] if last else None
            points.append(point("implicit", sweeps, last, seconds, recall, ranking))
        return points


def point(*values) -> dict:
    names = ("model", "epochs", "preset", "seconds", "recall", "rank_seconds")
    print(found := dict(zip(names, values, strict=True)), flush=True)
    return found


def plot(found: dict, path: Path) -> None:
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(each["model"] for each in found["race"]):
        points = [(p["seconds"], p["recall"]) for p in found["race"] if p["model"] == name]
        label = "implicit's ALS" if name == "implicit" else name
        axes.plot(*zip(*points, strict=True), "s--" if name == "implicit" else "o-", label=label)
    seconds = found["paper"]["steps"] * found["step"]["pyg"]
    axes.plot(seconds, PAPER["recall"], "kx", label="PyG's LightGCN, extrapolated")
    axes.set(xscale="log", xlabel="Seconds of training", ylabel="Recall@20 on Gowalla")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--recbole", metavar="PYTHON", help="of an environment that has RecBole")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    found = {"machine": describe_machine(), "yardstick": measure_yardstick()}
    sitting = Sitting(pick_device(arguments.device))
    steps = PAPER["epochs"] * math.ceil(len(sitting.rows.graph()) / BATCH_SIZE)
    found |= {"device": str(sitting.device), "paper": PAPER | {"steps": steps}}
    found |= {"hop": sitting.hop(), "step": sitting.steps(arguments.recbole)}
    found["rank"] = sitting.ranking()
    print(found, flush=True)
    found["race"] = sitting.race()
    name = "speed" if sitting.device.type == "cpu" else "speed-gpu"
    (HERE / "results" / f"{name}.json").write_text(json.dumps(found, indent=1) + "\n")
    plot(found, HERE / "results" / f"{name}.png")


if __name__ == "__main__":
    main()
