"""Try settings on the validation part, and add each trial to a search log.

    python benchmarks/search.py LOG MODEL DATASET "lr=0.01 l2=1e-3" "lr=0.02 / rank_by=dot" ...

Each quoted argument is one trial: its settings override the preset, or the defaults. Each part
after a slash ranks again with the same weights, so it may only hold settings that training does not
use. The test part is never opened. A row of the log holds every setting, so it can be repeated
after a preset changes.
"""

import argparse
import json
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.state import load_state
from graphrec.data.sources import DataSources
from graphrec.data.splits import VALIDATION_SHARE
from graphrec.evaluation.next_event import NextEvent
from graphrec.evaluation.protocol import FullRanking
from graphrec.runs.fitting import fit
from graphrec.runs.job import TrainingJob, load_data
from graphrec.runs.plan import describe_settings, make_plan
from graphrec.settings.fields import parse


def assignments(text: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in text.split())


def stretches(events: Events) -> Tensor:
    """Mark a tenth of each user's items, in one stretch of ids that starts at random.

    Where ids were given in order of first appearance, neighbouring ones were once visited together.
    A random tenth leaves an item's companions in training, and so flatters what memorises them.
    """
    graph, generator = events.graph(), torch.Generator().manual_seed(0)
    user, degree = graph.pair_users(), graph.user_degrees()
    start, rounding = torch.rand(2, len(degree), generator=generator)
    place = torch.arange(len(user)) - graph.rowptr[user] - (start * degree).long()[user]
    count = (degree * VALIDATION_SHARE + rounding).long().minimum(degree - 1)
    return events.rows_of(place % degree[user] < count[user])


def try_settings(
    name: str,
    sources: DataSources,
    trial: str,
    users: int | None,
    stretch: bool = False,
    k: int = 20,
    preset: str = "fast",
) -> Iterator[dict]:
    started, used = time.perf_counter(), time.process_time()
    first, *variants = trial.split(" / ")
    job = TrainingJob.checked(
        name, sources, assignments(first), ks=[k], validate=True, preset=preset
    )
    data = load_data(job)
    if stretch:
        data = replace(data, validation=stretches(data.train))
    plan = make_plan(job, data, torch.device("cpu"))
    kind, settings, fitted = job.model_class, plan.settings, fit(plan, plan.context())
    model, history = fitted.model, fitted.history
    weights, seconds = model.state_dict(), round(time.perf_counter() - started)
    checks = [row for row in history.curve if history.watched in row]

    for variant in ["", *variants]:
        changed = replace(settings, **parse(kind.Settings, assignments(variant), name))
        if variant:
            model = kind(changed, fitted.rows)
            load_state(model, weights)
            if "encoder_share" in variant:
                model.share.fill_(changed.encoder_share[0])
        if type(protocol := plan.test_on.protocol) in (FullRanking, NextEvent):
            counted = protocol.checked_users(users or len(protocol.users))
            figures = protocol.figures(model.frozen(), [k], counted)
        else:
            figures = protocol.check(model.frozen())
        yield {
            "dataset": data.name,
            "model": name,
            "preset": preset,
            "trial": f"{first} {variant}".strip(),
            **{key: round(value, 5) for key, value in list(figures.items())[:2]},
            **{key: round(figures[key], 5) for key in [f"mrr@{k}"] if key in figures},
            "users": users or "all",
            "validation_split": "stretch" if stretch else plan.splitter.name,
            "kept_epoch": history.kept_epoch,
            **({} if variant else history.chosen),
            "seconds": seconds,
            "processor_seconds": round(time.process_time() - used),
            "threads": torch.get_num_threads(),
            "curve": {row["epoch"]: round(row[history.watched], 4) for row in checks},
            "settings": describe_settings(changed),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("trials", nargs="+")
    parser.add_argument("--users", type=int, help="rank this many users, always the same ones")
    parser.add_argument("--stretch", action="store_true", help="validate on a stretch of item ids")
    parser.add_argument("--k", type=int, default=20, help="the length of the lists")
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--test", help="a test file, never opened: no test is cut off DATASET")
    arguments = parser.parse_args()
    arguments.log.parent.mkdir(parents=True, exist_ok=True)
    sources = DataSources(arguments.dataset, test=arguments.test)
    for trial in arguments.trials:
        cut = arguments.users, arguments.stretch, arguments.k, arguments.preset
        for row in try_settings(arguments.model, sources, trial, *cut):
            with arguments.log.open("a") as log:
                log.write(json.dumps(row) + "\n")
            print({key: value for key, value in row.items() if key != "settings"}, flush=True)


if __name__ == "__main__":
    main()
