"""Comparing an export with the log so far, to refuse one that is clearly broken.

A check speaks only of most of an export's rows. A few odd ones, new users and a new season's items
are all ordinary.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.clock import DAY
from graphrec.core.events import Events
from graphrec.core.ids import Ids, is_among
from graphrec.core.ledger import UNDATED
from graphrec.data.intake import IntakePolicy
from graphrec.data.schema.log import Export
from graphrec.data.schema.suspects import MISSING_VALUE, UNREADABLE
from graphrec.errors import option
from graphrec.wording import counted

_FEWEST_ROWS, _FEWEST_SWAPPED = 10, 3  # that are evidence
_NO_ID = f"(?i)(?:{MISSING_VALUE}|0|-1|anonymous|guest)"
_LETTER = r"[^\W\d]"
_COMMON_KIND = 0.1
_TIMES_THE_USUAL_AMOUNT = 100

# What sets one sort of id apart from another, such as a title from a product's code.
_SMALL, _NO_DIGIT = "are small numbers", "have no digit"  # these two only for items
_TRAITS = {
    "have spaces": r"\s",
    "have an @": "@",
    "have decimals": r"^-?\d*[.,]\d*[1-9]\d*$",
    "look like dates": r"^\d{1,4}[-./]\d\d?[-./]\d{2,4}",
    _SMALL: r"^-?\d\d?$",
    _NO_DIGIT: r"^\D*$",
}


def faults_of(
    export: Export, known: Events, log: Events, trained: dict[str, Any], policy: IntakePolicy
) -> list[str]:
    """List the evidence that an export is broken. It is empty for one that looks sound.

    `known` are the events that the run has learned, and `log` also has those that it set aside.
    `trained` tells how the training's log was read.
    """
    rows = export.ledger.rows.spelled_like(known)
    faults = [*_missing_columns(export, trained), *_lost_rows(export, log, trained)]
    faults += [*_new_kinds(rows, policy), *_wrong_times(rows, known)]
    rows = rows.select((rows.user >= 0) & (rows.item >= 0))
    if len(rows) >= _FEWEST_SWAPPED and (swapped := list(_swapped(rows, known))):
        return faults + swapped
    if len(rows) >= _FEWEST_ROWS:
        faults += _one_column_twice(rows, known)
        faults += _foreign_ids("user", rows.users, rows.user, known.users)
        faults += _foreign_ids("item", rows.items, rows.item, known.items)
        faults += [*_unshared_items(rows, known), *_wrong_amounts(export, known, policy)]
    return faults


def _missing_columns(export: Export, trained: dict[str, Any]) -> Iterator[str]:
    """Look for the quantities and the kinds, without which a return or a view is a purchase."""
    for role in ("quantity", "event"):
        if not (name := trained.get("columns", {}).get(role)):
            continue
        if export.reading.get("filled", {}).get(role) == 0:
            was_filled = trained.get("filled", {}).get(role, 0) > 0.5
            if was_filled and export.reading["rows"] >= _FEWEST_ROWS:
                yield f"it has the column {name!r} blank or 0, and the training's log had it filled"
        elif role not in export.reading["columns"]:
            yield f"it lacks the column {name!r}, which the training's log had"


def _lost_rows(export: Export, log: Events, trained: dict[str, Any]) -> Iterator[str]:
    """Compare the share of rows without a real user or item with that in the training's log."""
    rows, total = export.ledger.rows, len(export.ledger) + export.unusable_rows
    lost = {cause: export.reading["dropped"].get(cause, 0) for cause in UNREADABLE}
    for side, ids, known in (("user", rows.users, log.users), ("item", rows.items, log.items)):
        if len(known):
            is_placeholder = ids.text.str.fullmatch(_NO_ID) & ~is_among(ids.text, known.text)
            nameless = _by_row(is_placeholder | ids.guests.numpy(), rows.columns[side])
            lost[f"no {side}"] += int((nameless | (rows.columns[side] < 0)).sum())

    lost_before = sum(trained.get("dropped", {}).get(cause, 0) for cause in UNREADABLE)
    lost_before += trained.get("guest_rows", 0)
    if len(log.users):
        lost_before += int(((log.user < 0) | (log.item < 0)).sum())
    usual = lost_before / max(trained.get("rows", 1), 1)
    share = sum(lost.values()) / max(total, 1)
    if (total >= _FEWEST_ROWS or not len(rows)) and share > min(0.5 + 2 * usual, 0.99):
        causes = ", ".join(f"{count:,} with {cause}" for cause, count in lost.items() if count)
        size = counted(total, "row")
        yield f"of its {size}, it has {causes}, against {usual:.0%} in the training's log"


def _new_kinds(rows: Events, policy: IntakePolicy) -> Iterator[str]:
    unknown = [kind for kind in rows.kinds if not policy.knows(kind)]
    count = int(rows.of_kinds(unknown).sum())
    if count >= max(_COMMON_KIND * len(rows), min(_FEWEST_ROWS, len(rows)), 1):
        size = counted(len(rows), "row")
        yield (
            f"it has the new kinds {_some(unknown)} in {count:,} of its {size}, and "
            f"the run knows only {_some(sorted(policy.known_kinds), 20)}. Declare a kind with "
            f"{option('event_weight', f'{unknown[0]}=1')} or {option('reject', unknown[0])}"
        )


def _wrong_times(rows: Events, known: Events) -> Iterator[str]:
    if rows.time is None or known.time is None or len(rows) < _FEWEST_ROWS:
        return
    if (undated := rows.time == UNDATED).float().mean() > 0.5:
        yield f"{int(undated.sum()):,} of its {len(rows):,} rows have no time"
        return
    middle = int(rows.time[~undated].median())
    first, last = map(int, known.time.aminmax())
    tomorrow = time.time_ns() + DAY
    if last < tomorrow < middle or middle < first - max(10 * (last - first), 365 * DAY):
        dates = (f"{pd.Timestamp(each):%Y-%m-%d}" for each in (middle, first, last))
        yield "its rows are dated around {}, and the run's log goes from {} to {}".format(*dates)


def _swapped(rows: Events, known: Events) -> Iterator[str]:
    """Ask whether the two columns are likelier the other way round. Both may hold small numbers."""
    turned = replace(rows, users=rows.items, items=rows.users, user=rows.item, item=rows.user)
    # The latest rows weigh as much as the whole log.
    lately = _latest(known, 4 * len(rows))
    weights = 1 + lately * (len(lately) / lately.sum())
    as_given, as_turned = (_id_shares(each, known, weights) for each in (rows, turned))

    are_users, are_items = (as_turned > 0).mean(1)
    is_enough = len(rows) >= _FEWEST_ROWS
    # Where no id is both a user and an item, it is enough that one column holds the other's.
    clearest = max(are_users, are_items) if is_enough else min(are_users, are_items)
    is_plain = clearest > 0.5 and (as_given > 0).mean(1).max() < 0.1

    floor = 0.5 / max(len(known), 1)
    log_likelihood_gain = np.log((as_turned + floor) / (as_given + floor)).sum(0).mean()
    repeats, repeats_if_turned = (len(each) - len(each.without(known)) for each in (rows, turned))
    repeats_more = repeats_if_turned > 2 * repeats + max(10, len(rows) / 20)
    is_likelier = log_likelihood_gain > 0.5 or repeats_more
    if is_plain or (is_enough and are_items > 0.8 and are_users > 0.5 and is_likelier):
        yield (
            f"its users and items look swapped: {are_items:.0%} of its rows have one of the run's "
            f"items as their user, and {are_users:.0%} have one of its users as their item"
        )


def _id_shares(rows: Events, known: Events, weights: Tensor) -> np.ndarray:
    """Find the share of the weighted `known` rows that have each row's user, and item: (2, n)."""
    shares = []
    sides = ("user", rows.users, known.users), ("item", rows.items, known.items)
    for side, ids, known_ids in sides:
        named = known.columns[side] >= 0
        # The last count is 0, for the ids that are not known.
        counts = known.columns[side][named].bincount(weights[named], len(known_ids) + 1).numpy()
        numbers = known_ids.translate(rows.columns[side], ids).numpy()
        shares.append(counts[numbers] / max(counts.sum(), 1))
    return np.stack(shares)


def _one_column_twice(rows: Events, known: Events) -> Iterator[str]:
    def same(events: Events) -> float:
        as_item = events.items.translate(events.user, events.users)
        return (as_item == events.item).float().mean().item()

    if (share := same(rows)) > 0.5 and same(known) < 0.1:
        yield f"{share:.0%} of its rows have the same id as their user and as their item"


def _foreign_ids(side: str, ids: Ids, numbers: Tensor, known: Ids) -> Iterator[str]:
    """Ask whether most rows have new ids of another sort, such as titles in place of codes."""
    old = known.text[~known.unlisted.numpy()]
    is_new = ~is_among(ids.text, old) & ~ids.guests.numpy()
    new, new_rows = ids.text[is_new], _by_row(is_new, numbers)
    share = new_rows.float().mean()
    if len(new) < 2 or share <= 0.5 or not len(old):
        return

    signs, are_many = [], len(new) >= 5
    nearly_all = are_many and share > 0.9
    # Each id counts as often as it has rows, so that a few stray ones decide nothing.
    sample = ids.text[numbers[new_rows][:: 1 + len(numbers) // 10_000].numpy()]
    for trait, pattern in _TRAITS.items():
        if side == "user" and trait in (_SMALL, _NO_DIGIT):
            continue
        if trait == _NO_DIGIT and not are_many:  # a few new ones may well be `vase` and `mug`
            continue
        of_new, of_old = sample.str.contains(pattern).mean(), old.str.contains(pattern).mean()
        if of_new > 0.6 + of_old and (of_old < 0.1 or nearly_all):
            signs.append(f"they {trait}")
        elif of_old > 0.6 + of_new and nearly_all and trait != _SMALL:  # a catalogue's numbers grow
            signs.append(f"unlike those, few {trait}")
    if is_among(_bare(new), _bare(old)).mean() > 0.5:
        signs.append("they are the run's own in another spelling")
    if side == "item" and known.features is not None and new.str.contains(_LETTER).mean() > 0.5:
        for name, cells in known.features.items():
            if is_among(new, pd.Index(cells)).mean() > 0.5:
                signs.append(f"they are the item table's {name!r}")
    if signs:
        yield (
            f"{share:.0%} of its rows have new {side}s such as {_some(new)}, "
            f"where the run's are like {_some(old)}: {signs[0]}"
        )


def _unshared_items(rows: Events, known: Events) -> Iterator[str]:
    """Look for order numbers as items. They look like any id, but no two users share one."""

    def shared(events: Events) -> float:
        return (events.graph().item_degrees()[events.item] > 1).float().mean().item()

    is_new = _by_row(~is_among(rows.items.text, known.items.text), rows.item)
    enough = len(rows.user.unique()) >= 20 and len(rows.item.unique()) >= 50
    if enough and is_new.float().mean() > 0.95 and shared(rows) < 0.02:
        latest = known.select(known.positive & _latest(known, len(rows)))
        if len(latest) and shared(latest) > 0.3:
            yield f"its items, such as {_some(rows.items.text)}, are new and have one user each"


def _wrong_amounts(export: Export, known: Events, policy: IntakePolicy) -> Iterator[str]:
    returns = export.ledger.rows.select(export.ledger.units < 0).spelled_like(known)
    unbought = len(returns.without(known))
    if len(returns) > 0.9 * len(export.ledger) and unbought > len(returns) / 3:
        yield f"{len(returns):,} of its rows are returns, {unbought:,} of them of nothing bought"
    weights = policy.weighed(export.ledger.standing()[0]).weight
    if weights is None or known.weight is None or len(weights) < _FEWEST_ROWS:
        return
    middle, heavy = weights.median().item(), float(np.quantile(known.weight.numpy(), 0.99))
    if middle > _TIMES_THE_USUAL_AMOUNT * heavy > 0:
        yield f"its usual weight is {middle:g}, and nearly all of the run's are {heavy:g} or less"


def _latest(known: Events, count: int) -> Tensor:
    """Mark the latest rows, or without times the last ones."""
    order = torch.arange(len(known)) if known.time is None else known.time
    return order >= order.kthvalue(max(1, len(order) - count + 1)).values


def _by_row(marks: Any, numbers: Tensor) -> Tensor:
    """Spread a mark for each id over the rows. A row with no id gets none."""
    return torch.from_numpy(np.append(np.asarray(marks, bool), False))[numbers]


def _bare(ids: pd.Index) -> pd.Index:
    """Take off what a spreadsheet or another system may change: case and leading zeros."""
    return ids.str.casefold().str.lstrip("0")


def _some(names: Any, most: int = 3) -> str:
    return ", ".join(repr(name[:40]) for name in names[:most])
