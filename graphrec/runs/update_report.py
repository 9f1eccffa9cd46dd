"""What an update tells: what became of its rows, and how the run did on them beforehand."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from graphrec.core.events import Events
from graphrec.evaluation.choice import choose_protocol
from graphrec.evaluation.protocol import NothingToScore
from graphrec.progress import OnProgress
from graphrec.runs.baselines import Baselines
from graphrec.runs.refitting import Outcome
from graphrec.runs.run import Run

_FIGURES = ["metrics", "baselines", "new_user_metrics", "protocol", "training"]


def count_rows(old: Events, outcome: Outcome) -> dict[str, Any]:
    """Each of the `rows` that arrived is either added, known or dropped."""
    log, events = outcome.log, outcome.events
    dropped = log.dropped.copy()
    for cause, rows in outcome.settled.set_aside.items():
        dropped[cause] += int((rows & log.is_new).sum())
    added = int(log.is_new.sum()) - (dropped - log.dropped).total()
    return {
        "rows": added + log.counts["known"] + dropped.total(),
        "added_rows": added,
        "known_rows": log.counts["known"],
        "replaced_posts": log.counts["replaced"],
        "dropped_rows": dropped.total(),
        "dropped": dict(+dropped),
        "new_users": int((~events.users.unlisted[len(old.users) :]).sum()),
        "new_items": len(events.items) - len(old.items),
    }


def check(old: Run, outcome: Outcome, rows: int, progress: OnProgress) -> dict[str, Any]:
    """Score the present run and the simple lists on the new rows, which none of them has seen."""
    contents, protocol = old._contents, old.report["protocol"]
    known, repeats, device = contents.seen, protocol.get("repeats", False), old._past.device
    entry: dict[str, Any] = {"date": datetime.now(UTC).isoformat(timespec="seconds"), "rows": rows}
    entry |= {"users": 0, "metrics": {}, "baselines": {}}
    held = _new_events(outcome)
    held = held if repeats or held.label is not None else held.without(known)
    with suppress(NothingToScore):
        if len(held):
            rate = protocol.get("training_rate")
            chosen = choose_protocol(known, held, device, rate=rate, repeats=repeats)
            baselines = Baselines(protocol["split"] == "time", repeats, contents.trending_half_life)
            rivals = baselines.scorers(known, contents.fallback, device)
            found = chosen.measure(old._scorer, old._past, protocol["k"], rivals, progress).figures
            entry |= {name: found[name] for name in ("metrics", "baselines")}
            entry["users"] = chosen.facts["users"]
    return entry


def summary(
    earlier: dict[str, Any], counts: dict[str, Any], entry: dict[str, Any] | None
) -> dict[str, Any]:
    """Make the report's `update`. Only one that changes the run has an `entry` for its checks."""
    number = earlier.get("number", 0) + bool(entry)
    return {
        "number": number,
        "changed": bool(entry),
        **counts,
        "predating": _FIGURES if number else [],
        "checks": [*earlier.get("checks", []), *([entry] if entry else [])],
    }


def _new_events(outcome: Outcome) -> Events:
    wanted = outcome.log.is_new.clone()
    for set_aside in outcome.settled.set_aside.values():
        wanted &= ~set_aside
    rows = outcome.log.ledger.select(wanted).standing()[0]
    return replace(rows, time=None, weight=None).compact()
