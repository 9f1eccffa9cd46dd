"""The record of a result: what `--json` prints and `run.json` stores."""

import json
import logging
import math
from dataclasses import asdict
from typing import Any

import pandas as pd
import torch

from graphrec.core.context import History
from graphrec.core.report import Training
from graphrec.data.dataset import Dataset
from graphrec.errors import option
from graphrec.evaluation.significance import interval
from graphrec.ops.team import current_team
from graphrec.runs.parts import Parts
from graphrec.settings.base import Settings

logger = logging.getLogger(__name__)


def describe_settings(settings: Settings) -> dict[str, Any]:
    return {"hops": 0, "dim": None, "loss": None} | json.loads(json.dumps(asdict(settings)))


def describe_dataset(data: Dataset) -> dict[str, Any]:
    rows, guests = data.rows, int(data.rows.users.guests.sum())
    sizes = {"users": len(rows.users) - guests or None, "items": len(rows.items) or None}
    sizes |= {"guest_baskets": guests} if guests else {}
    sizes["interactions"] = rows.shape.rows
    return {"name": data.name, **sizes, **data.facts}


def describe_protocol(parts: Parts, settings: Settings) -> dict[str, Any]:
    """What is known of it before training, which tells the sampler."""
    data = parts.data
    chosen = {
        "fractions": parts.fractions,
        "monitor": parts.monitor,
        "validation_apart": data.validation_apart,
    }
    return {
        "split": data.split,
        "part": "validation" if parts.validate else "test",
        "horizon": data.horizon or None,
        "sampler": None,
        "fingerprint": data.train.fingerprint(),
        "seed": settings.seed,
        "split_seed": parts.seed,
    } | {key: value for key, value in chosen.items() if value}


def published_beside(data: Dataset, model: str, settings: Settings) -> dict[str, Any]:
    """The figures published for this model with this loss or these hops, or else its usual ones."""
    keys = [f"{model} {name}={getattr(settings, name, '')}" for name in ("loss", "hops")]
    return next((data.published[key] for key in (*keys, model) if key in data.published), {})


def describe_training(history: History, device: torch.device, refit: bool) -> Training:
    return {
        "epochs": len(history.curve),
        "kept_epoch": history.kept_epoch,
        "chosen": history.chosen,
        "refit": refit,
        "interrupted": history.interrupted,
        "device": str(device),
        "processes": current_team().size,
        "threads": torch.get_num_threads(),
        "precision": history.precision,
    }


def intervals(per_user: pd.DataFrame | None) -> dict[str, list[float]]:
    """Give each figure's 95% interval over the scored users. One user says nothing of it."""
    if per_user is None:
        return {}
    names = [name for name in per_user if "@" in name]
    found = {name: interval(per_user[name].to_numpy(float)) or (0, 1) for name in names}
    return {name: [max(low, 0.0), min(high, 1.0)] for name, (low, high) in found.items()}


def warn_unless_learned(report: dict[str, Any], curve: list[dict[str, Any]], role: str) -> None:
    """Say so if a model is stuck, or no better than a baseline that knows nothing of the user."""
    # The mean of one epoch may be ln 2 on its way down.
    losses = [row.get("loss", 0) for row in curve[-2:]]
    stuck = len(losses) == 2 and all(abs(loss - math.log(2)) <= 1e-3 for loss in losses)
    if stuck and report["settings"]["loss"] in ("bpr", "log"):
        logger.warning(
            "The loss is stuck at ln 2 = 0.693, that of equal scores: the model has not learned. "
            "Lower %s, or raise %s.",
            option("l2"),
            option("lr"),
        )
    name = next(iter(report["metrics"]))
    rivals = {baseline: of[name] for baseline, of in report["baselines"].items() if name in of}
    best = max(rivals, key=rivals.__getitem__)
    if role != "baseline" and report["metrics"][name] <= rivals[best]:
        logger.warning(
            "The model's %s, %.4f, is not above %s's %.4f. It has learned too little to be of "
            "use: train for longer, or on more data.",
            name,
            report["metrics"][name],
            best.replace("_", " "),
            rivals[best],
        )
