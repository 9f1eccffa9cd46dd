"""Erasing users: which ids are meant, and what is left of a run without them."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.ids import twin_of
from graphrec.data.erasures import Erasures
from graphrec.runs.growing_log import GrowingLog
from graphrec.store.contents import Contents
from graphrec.store.folder import StoredRun


def users_in(contents: Contents) -> pd.Index:
    """List every user's id that a run holds, in whichever of its files."""
    side = contents.side_data
    parts = [contents.seen, contents.log.rows, contents.held_out, contents.negatives]
    ids = [part.users.text for part in (*parts, *(contents.measured_on or ())) if part is not None]
    ids += [table.index for table in (side.users, contents.per_user) if table is not None]
    ids += [side.relations.users] if side.relations else []
    return ids[0].append(ids[1:]).unique()


def holds_any(contents: Contents, erasures: Erasures) -> bool:
    """Tell whether a run holds a user whom it has not erased as these erasures do."""
    new = erasures - contents.erasures
    return bool(new) and bool(new.among(users_in(contents)).any())


def erasures_of(
    asked: Iterable[str],
    in_run: pd.Index,
    in_stores: set[str],
    arriving: Sequence[Events],
    erased: Erasures,
) -> tuple[Erasures, list[str]]:
    """Add the `asked` users to those `erased`. Also return the ones who were found anywhere.

    `in_stores` are users with a recorded list or a merge. `arriving` holds the rows of the run's
    log, and all that are about to enter it.
    """
    found, now = list[str](), time.time_ns()
    for user in asked:
        spellings = _spellings(user, in_run, arriving, erased)
        theirs = [
            rows.select(_of_users(rows, spellings) & ~erased.cover(rows)) for rows in arriving
        ]
        is_held = in_run.isin(spellings).any() or in_stores.intersection(spellings)
        if is_held or any(map(len, theirs)):
            found.append(user)
        elif user in erased:
            continue
        # A row may be dated ahead of the clock, and it must stay out too.
        latest = (int(rows.time.max()) for rows in theirs if len(rows) and rows.time is not None)
        erased = erased.with_users(spellings, max([now, *latest]))
    return erased, found


def scrubbed(run: StoredRun, erasures: Erasures) -> StoredRun:
    """Erase users from a run that is only kept for a rollback.

    If it held one, its weights go too, since they remember the user. A rollback then fits it anew.
    """
    contents = run.contents
    if not holds_any(contents, erasures):
        return run._replace(contents=replace(contents, erasures=contents.erasures | erasures))
    log = GrowingLog(contents, adds_items=False)
    log.erase(erasures)
    nothing = log.known.select(torch.zeros(len(log.known), dtype=torch.bool))
    contents = replace(
        without_figures(contents),
        seen=nothing,
        trained=torch.zeros(0, dtype=torch.bool),
        fallback=torch.zeros_like(contents.fallback),
        arguments={},
        robots=None,
        erasures=log.policy.erasures,
        fitted=False,
    )
    return StoredRun(contents.with_log(log.ledger, log.side), {})


def without_figures(contents: Contents) -> Contents:
    """Drop the rows and the users' figures behind the training's measurement."""
    return replace(contents, held_out=None, negatives=None, measured_on=None, per_user=None)


def _spellings(
    user: str, in_run: pd.Index, arriving: Sequence[Events], erased: Erasures
) -> list[str]:
    """List the ids to erase for a user. `17` and `17.0` are one, unless both are known."""
    twin = twin_of(user)
    if twin == user:
        return [user]
    if user in erased:
        return [user, twin] if twin in erased else [user]
    if user in in_run or twin in in_run:
        apart = user in in_run and twin in in_run
    else:
        apart = all(any(each in rows.users.text for rows in arriving) for each in (user, twin))
    return [user] if apart else [user, twin]


def _of_users(rows: Events, users: list[str]) -> torch.Tensor:
    numbers = torch.tensor(rows.users.text.get_indexer(users))
    return torch.isin(rows.user, numbers[numbers >= 0])
