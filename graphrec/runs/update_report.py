"""What an update tells: what became of its rows, and how the run did on them beforehand."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.evaluation.choice import protocol_for
from graphrec.evaluation.protocol import NothingToScore
from graphrec.progress import OnProgress
from graphrec.runs.baselines import Baselines
from graphrec.runs.refitting import UpdatedLog
from graphrec.runs.run import Run
from graphrec.store.run_record import UpdateCheck, UpdateRecord

_OF_THE_TRAINING = ["metrics", "baselines", "new_user_metrics", "protocol", "training"]


def describe_update(
    old: Run, updated: UpdatedLog, changed: bool, progress: OnProgress
) -> UpdateRecord:
    """Count an update's rows. If it has `changed` the run, also score the old run on them."""
    log, events = updated.log, updated.events
    seen, earlier = old._contents.seen, old._contents.record.update

    dropped, added = log.dropped.copy(), int(log.is_new.sum())
    for cause, is_set_aside in updated.settled.set_aside.items():
        count = int((is_set_aside & log.is_new).sum())
        dropped[cause] += count
        added -= count
    rows = added + log.counts["known"] + dropped.total()

    number, checks = earlier.number, earlier.checks
    if changed:
        number += 1
        checks = [*checks, _check(old, _new_events(updated), rows, progress)]
    return UpdateRecord(
        number=number,
        changed=changed,
        rows=rows,
        added_rows=added,
        known_rows=log.counts["known"],
        replaced_posts=log.counts["replaced"],
        dropped_rows=dropped.total(),
        dropped=dict(+dropped),
        new_users=int((~events.users.unlisted[len(seen.users) :]).sum()),
        new_items=len(events.items) - len(seen.items),
        predating=_OF_THE_TRAINING if number else [],
        checks=checks,
    )


def _check(old: Run, new: Events, rows: int, progress: OnProgress) -> UpdateCheck:
    """Score the present run and the simple lists on the new rows, which none of them has seen."""
    contents, trained, device = old._contents, old._contents.record.protocol, old._past.device
    date = datetime.now(UTC).isoformat(timespec="seconds")
    check = UpdateCheck(date=date, rows=rows, users=0, metrics={}, baselines={})
    if not trained.repeats and new.label is None:
        new = new.without(contents.seen)
    if not len(new):
        return check

    with suppress(NothingToScore):
        history = HistoryIndex(contents.seen, device)
        protocol = protocol_for(
            history, new, training_rate=trained.training_rate, repeats=trained.repeats
        )
        rivals = Baselines.of_run(contents).scorers(contents.seen, contents.fallback, device)
        figures = protocol.measure(old._scorer, old._past, trained.k, rivals, progress).figures
        check = check.replace(
            users=protocol.facts["users"],
            metrics=figures["metrics"],
            baselines=figures["baselines"],
        )
    return check


def _new_events(updated: UpdatedLog) -> Events:
    """Give the interactions that this update adds to what the model learns."""
    is_added = updated.log.is_new.clone()
    for is_set_aside in updated.settled.set_aside.values():
        is_added &= ~is_set_aside
    rows = updated.log.ledger.select(is_added).standing()[0]
    return replace(rows, time=None, weight=None).compact()
