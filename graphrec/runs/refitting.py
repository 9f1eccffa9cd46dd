"""What an update makes of its changed log: a report, a test of the old model, and a new model."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import torch

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.core.query import HistoryIndex
from graphrec.data import splits
from graphrec.evaluation.choice import protocol_for
from graphrec.evaluation.protocol import NothingToScore
from graphrec.progress import OnProgress
from graphrec.runs.baselines import Baselines
from graphrec.runs.fitting import fit_once
from graphrec.runs.forgetting import without_figures
from graphrec.runs.growing_log import GrowingLog
from graphrec.runs.run import Run
from graphrec.settings.base import Settings
from graphrec.store.contents import Contents
from graphrec.store.run_record import UpdateCheck, UpdateRecord

_OF_THE_TRAINING = ["metrics", "baselines", "new_user_metrics", "protocol", "training"]
_OF_A_TARGET = ["metrics_by_familiarity", "baselines_by_familiarity"]


def describe_update(old: Run, log: GrowingLog, changed: bool, progress: OnProgress) -> UpdateRecord:
    """Count an update's rows. If it has `changed` the run, also score the old run on them."""
    seen, earlier = old._contents.seen, old._contents.record.update
    dropped, is_added = log.dropped.copy(), log.is_new.clone()
    for cause, is_set_aside in log.settled.set_aside.items():
        dropped[cause] += int((is_set_aside & is_added).sum())
        is_added &= ~is_set_aside
    added = int(is_added.sum())
    rows = added + log.known_rows + dropped.total()

    number, checks = earlier.number, earlier.checks
    if changed:
        number += 1
        new = log.policy.targeted(log.ledger.select(is_added).standing()[0])
        new = log.policy.weighed(new) if log.policy.options.asks_next else _as_pairs(new)
        checks = [*checks, _check(old, new.compact(), rows, progress)]
    return UpdateRecord(
        number=number,
        changed=changed,
        rows=rows,
        added_rows=added,
        known_rows=log.known_rows,
        replaced_posts=log.replaced_posts,
        dropped_rows=dropped.total(),
        dropped=dict(+dropped),
        new_users=int((~log.events.users.unlisted[len(seen.users) :]).sum()),
        new_items=len(log.events.items) - len(seen.items),
        predating=_OF_THE_TRAINING + _OF_A_TARGET * bool(seen.target) if number else [],
        checks=checks,
    )


def _as_pairs(rows: Events) -> Events:
    return replace(rows, time=None, weight=None)


def _check(old: Run, new: Events, rows: int, progress: OnProgress) -> UpdateCheck:
    """Score the present run and the simple lists on the new rows, which none of them has seen."""
    contents, trained, device = old._contents, old._contents.record.protocol, old._past.device
    date = datetime.now(UTC).isoformat(timespec="seconds")
    check = UpdateCheck(date=date, rows=rows, users=0, metrics={}, baselines={})
    if not (trained.repeats or trained.next) and new.label is None:
        new = new.without(contents.seen)
    if not len(new):
        return check

    with suppress(NothingToScore):
        history = HistoryIndex(contents.seen, device)
        protocol = protocol_for(
            history,
            new,
            training_rate=trained.training_rate,
            repeats=trained.repeats,
            asks_next=trained.next,
        )
        rivals = Baselines.of_run(contents).scorers(contents.seen, contents.fallback, device)
        figures = protocol.measure(old._scorer, old._past, trained.k, rivals, progress).figures
        check = check.replace(
            users=protocol.facts["users"],
            metrics=figures["metrics"],
            baselines=figures["baselines"],
        )
    return check


def refit_run(
    model_class: type[Model],
    settings: Settings,
    log: GrowingLog,
    device: torch.device,
    progress: OnProgress,
    start: Model | None = None,
) -> tuple[Model, Contents]:
    """Fit a model on the log with its training's choices, from the weights of `start` or afresh."""
    rows, record, options = log.events, log.contents.record, log.policy.options
    training = record.training
    like = "time" if training.validation_split == "time" else record.protocol.split
    context = FitContext(
        device,
        splits.for_validation(options, like, rows, options.sampled_negatives),
        progress,
        replay=History(kept_epoch=training.kept_epoch, chosen=training.chosen),
        name="Updating",
        repeats=record.protocol.repeats,
        next=record.protocol.next,
        rewind=log.timeline.at,
    )
    warm_start = None if start is None else lambda model: model.warm_start(start.to(device))
    model, history = fit_once(model_class, settings, rows, context, warm_start)
    if history.interrupted:
        raise KeyboardInterrupt

    record = record.replace(
        dataset=record.dataset.replace(
            users=int((~rows.users.unlisted).sum()) or None,
            items=len(rows.items) or None,
            interactions=rows.shape.rows,
        ),
        protocol=record.protocol.replace(before_refit=True),
        training=training.replace(chosen=training.chosen | history.chosen),
    )
    contents = replace(
        without_figures(log.contents),
        record=record,
        seen=rows,
        trained=torch.ones(len(rows), dtype=torch.bool),
        fallback=Baselines.of_run(log.contents).fallback(rows),
        arguments=model.arguments(),
        fitted=True,
    )
    return model.eval(), log.stored_in(contents)


def are_the_same(rows: Events, learned: Events) -> bool:
    """Tell whether rows and their tables are those that a model has `learned` already."""
    for ours, theirs in ((rows.users, learned.users), (rows.items, learned.items)):
        tables = [
            None if each.features is None else each.features.to_csv() for each in (ours, theirs)
        ]
        if tables[0] != tables[1] or len(ours) != len(theirs):
            return False
    return rows.checksums() == learned.checksums()
