"""The record of a result: what `--json` prints and `run.json` stores."""

import logging
from dataclasses import asdict
from typing import Any

import torch

from graphrec.data.dataset import Dataset
from graphrec.ops.machine import pick_dtype
from graphrec.settings.models import Settings, TrainedSettings
from graphrec.training.sampler import describe_sampler
from graphrec.training.trainer import History

logger = logging.getLogger(__name__)


def describe_settings(settings: Settings) -> dict[str, Any]:
    return {"hops": 0, "dim": None, "loss": None} | asdict(settings)


def describe_dataset(data: Dataset) -> dict[str, Any]:
    rows = data.rows
    sizes = {"users": len(rows.users), "items": len(rows.items), "interactions": len(rows)}
    return {"name": data.name, **sizes, **data.facts}


def describe_protocol(
    data: Dataset, settings: Settings, split_seed: int, validate: bool
) -> dict[str, Any]:
    return {
        "split": data.split,
        "part": "validation" if validate else "test",
        "ranking": "full",
        "sampler": describe_sampler(settings) if isinstance(settings, TrainedSettings) else None,
        "fingerprint": data.train.fingerprint(),
        "seed": settings.seed,
        "split_seed": split_seed,
    }


def describe_training(
    settings: Settings, history: History, device: torch.device, refit: bool
) -> dict[str, Any]:
    precision = settings.precision if isinstance(settings, TrainedSettings) else "float32"
    return {
        "epochs": len(history.curve),
        "kept_epoch": history.kept_epoch,
        "refit": refit,
        "interrupted": history.interrupted,
        "device": str(device),
        "threads": torch.get_num_threads(),
        "precision": str(pick_dtype(precision, device)).removeprefix("torch."),
    }


def published_figures(data: Dataset, model: str, validate: bool) -> dict[str, dict[str, float]]:
    """Published figures stand only beside a result on the published test file."""
    if data.entry is None or validate or data.facts.get("differs_from_published"):
        return {}
    return data.entry.published_for(model)


def warn_unless_learned(report: dict[str, Any]) -> None:
    """Say so if a model is no better than a baseline that knows nothing about the user."""
    name = next(iter(report["metrics"]))
    baseline, figures = max(report["baselines"].items(), key=lambda pair: pair[1][name])
    if report["model"] != "pop" and report["metrics"][name] <= figures[name]:
        logger.warning(
            "The model's %s, %.4f, is not above %s's %.4f. It has learned too little to be of "
            "use: train for longer, or on more data.",
            name,
            report["metrics"][name],
            baseline.replace("_", " "),
            figures[name],
        )
