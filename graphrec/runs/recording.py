"""What a finished training leaves: its typed record, and the contents of its run."""

from typing import Any

import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.data.dataset import Dataset
from graphrec.evaluation.next_event import weighed_by_cases
from graphrec.evaluation.significance import interval
from graphrec.ops.team import current_team
from graphrec.runs.fitting import Evaluation, Fitted, Stage
from graphrec.runs.plan import Plan, describe_settings, known_to_first_fit
from graphrec.settings.base import OWN, Settings
from graphrec.store.contents import Contents
from graphrec.store.run_record import DatasetRecord, ProtocolRecord, RunRecord, TrainingRecord


def make_record(plan: Plan, evaluation: Evaluation, final: Fitted, seconds: float) -> RunRecord:
    """Record a training. The figures are the tested model's, and `final` is the saved one."""
    job, data, measurement = plan.job, plan.data, evaluation.measurement
    has_own_loss = "loss" in plan.settings.unused()
    return RunRecord(
        model=job.model,
        preset=job.preset if job.preset_settings else None,
        settings=describe_settings(plan.settings) | ({"loss": OWN} if has_own_loss else {}),
        dataset=describe_dataset(data),
        data_options=data.options | job.given_options,
        protocol=_describe_protocol(plan, evaluation, final),
        published={} if job.validate else published_for(data, job.model, plan.settings),
        **measurement.figures,
        intervals=intervals(measurement.per_user),
        training=_describe_training(plan, final),
        seconds=seconds,
    )


def make_contents(plan: Plan, evaluation: Evaluation, final: Fitted, record: RunRecord) -> Contents:
    """Gather all that the run keeps besides its weights."""
    data, test = plan.data, evaluation.test
    if final.stage is Stage.FIT:
        seen, trained = known_to_first_fit(plan.validate_on, data.train)
    else:
        seen, trained = final.rows, torch.ones(len(final.rows), dtype=torch.bool)

    learned_the_test = final.stage is Stage.REFIT
    lacks_ids = final.stage is Stage.FIT and plan.validate_on and plan.validate_on.is_rewound
    contents = Contents(
        record,
        final.history.curve,
        seen,
        trained,
        fallback=evaluation.baselines.fallback(seen if learned_the_test else evaluation.counted),
        trending_half_life=evaluation.baselines.half_life,
        held_out=None if learned_the_test else test.held,
        negatives=None if learned_the_test else test.protocol.negatives,
        # In the other cases, `seen`, `trained` and `held_out` tell what was measured.
        measured_on=_measured_rows(plan, evaluation) if learned_the_test or lacks_ids else None,
        per_user=evaluation.measurement.per_user,
        arguments=final.model.arguments(),
        robots=data.robots,
        kinds=data.timeline.policy.kinds if data.timeline else frozenset(),
        erasures=plan.job.erasures,
    )
    if data.timeline is None:
        return contents
    return contents.with_log(data.timeline.ledger, data.timeline.side)


def _measured_rows(plan: Plan, evaluation: Evaluation) -> tuple[Events, Events, Events]:
    """Give the rows that the tested model had learned, those that were masked, and the test."""
    train = plan.data.train
    is_masked = torch.zeros(len(train), dtype=torch.bool)
    if plan.validate_on and evaluation.tested.stage is Stage.FIT and not plan.job.validate:
        is_masked = plan.validate_on.is_held
    masked = train.select(is_masked)
    return evaluation.tested.rows.compact(), masked.compact(), evaluation.test.held.compact()


def describe_dataset(data: Dataset) -> DatasetRecord:
    """Name and count the data. A named data set brings its own counts, of both of its parts."""
    rows = data.rows
    guests = int(rows.users.guests.sum())
    sizes: dict[str, Any] = {
        "users": len(rows.users) - guests or None,
        "items": len(rows.items) or None,
        "interactions": rows.shape.rows,
    }
    if guests:
        sizes["guest_baskets"] = guests
    return DatasetRecord(name=data.name, **sizes | data.facts)


def published_for(data: Dataset, model: str, settings: Settings) -> dict[str, Any]:
    """Find the figures published for a model with this loss or these hops, or its usual ones."""
    variants = [f"{model} {name}={getattr(settings, name, '')}" for name in ("loss", "hops")]
    return next((data.published[key] for key in (*variants, model) if key in data.published), {})


def _describe_protocol(plan: Plan, evaluation: Evaluation, final: Fitted) -> ProtocolRecord:
    data, options = plan.data, plan.job.options
    choices = {
        "fractions": options.fractions,
        "monitor": options.monitored,
        "validation_apart": data.validation_apart,
    }
    facts: dict[str, Any] = {name: value for name, value in choices.items() if value}
    facts["horizon"] = data.horizon or None
    return ProtocolRecord(
        split=data.split,
        part="validation" if plan.job.validate else "test",
        k=plan.ks,
        before_refit=final.stage is Stage.REFIT,
        sampler=final.history.sampler,
        fingerprint=data.train.fingerprint(),
        seed=plan.settings.seed,
        split_seed=options.split_seed,
        **facts | evaluation.test.protocol.facts,
    )


def _describe_training(plan: Plan, final: Fitted) -> TrainingRecord:
    history = final.history
    last_stage = Stage.RETRAIN if plan.data.whole is None else Stage.REFIT
    return TrainingRecord(
        epochs=len(history.curve),
        kept_epoch=history.kept_epoch,
        chosen=history.chosen,
        refit=final.stage is last_stage,
        interrupted=history.interrupted,
        validation_split=plan.splitter.name,
        device=str(plan.device),
        processes=current_team().size,
        threads=torch.get_num_threads(),
        precision=history.precision,
    )


def intervals(per_user: pd.DataFrame | None) -> dict[str, list[float]]:
    """Give each figure's 95% interval over the scored users. With one user it is 0 to 1."""
    if per_user is None:
        return {}
    per_user = weighed_by_cases(per_user)
    names = [name for name in per_user if "@" in name]
    found = {name: interval(per_user[name].to_numpy(float)) or (0, 1) for name in names}
    return {name: [max(low, 0.0), min(high, 1.0)] for name, (low, high) in found.items()}
