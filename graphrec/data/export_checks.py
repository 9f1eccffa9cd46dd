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

from graphrec.core.events import Events
from graphrec.core.ids import Ids, is_among
from graphrec.core.ledger import UNDATED
from graphrec.data.intake import IntakePolicy
from graphrec.data.outliers import DAY
from graphrec.data.schema.later import Export
from graphrec.data.schema.suspects import MISSING_VALUE, UNREADABLE
from graphrec.errors import option

_FEWEST_ROWS, _FEWEST_SWAPPED, _FEWEST_IDS = 10, 3, 2  # that are evidence
_NO_ID = f"(?i)(?:{MISSING_VALUE}|0|-1|anonymous|guest)"
_COMMON_KIND = 0.1
_TIMES_THE_USUAL_AMOUNT = 100

# What sets one sort of id apart from another, such as a title from a product's code.
_TRAITS = {
    "have spaces": r"\s",
    "have an @": "@",
    "have decimals": r"^-?\d*[.,]\d*[1-9]\d*$",
    "look like dates": r"^\d{1,4}[-./]\d\d?[-./]\d{2,4}",
}
_OF_ITEMS_ALONE = {"are small numbers": r"^-?\d\d?$"}
_OF_MANY_ITEMS = {"have no digit": r"^\D*$"}  # a few new ones may well be `vase` and `mug`


def faults_of(
    export: Export, known: Events, log: Events, trained: dict[str, Any], policy: IntakePolicy
) -> list[str]:
    """List the evidence that an export is broken. It is empty for one that looks sound.

    Args:
        export: The new rows.
        known: The run's events.
        log: All of the run's rows, those that it does not learn from too.
        trained: How the training's log was read.
        policy: The run's intake.
    """
    rows = export.ledger.rows.spelled_like(known)
    faults = [*_missing_columns(export, trained), *_lost_rows(export, log, trained)]
    faults += _new_kinds(rows, policy)
    faults += _wrong_times(rows, known)
    rows = rows.select((rows.user >= 0) & (rows.item >= 0))
    if len(rows) >= _FEWEST_SWAPPED and (swapped := _swapped(rows, known)):
        return faults + swapped
    if len(rows) >= _FEWEST_ROWS:
        faults += [*_one_column_twice(rows, known), *_other_ids(rows, known)]
        faults += [*_unshared_items(rows, known), *_other_amounts(export, known, policy)]
    return faults


def _missing_columns(export: Export, trained: dict[str, Any]) -> Iterator[str]:
    """Without quantities, a return would count as a purchase, and so on."""
    for role in ("quantity", "event"):
        name = trained.get("columns", {}).get(role)
        is_blank = export.reading.get("filled", {}).get(role) == 0
        if name and role not in export.reading["columns"] and not is_blank:
            yield f"it lacks the column {name!r}, which the training's log had"
        was_filled = trained.get("filled", {}).get(role, 0) > 0.5
        if name and is_blank and was_filled and export.reading["rows"] >= _FEWEST_ROWS:
            yield f"it has the column {name!r} blank or 0, and the training's log had it filled"


def _lost_rows(export: Export, known: Events, trained: dict[str, Any]) -> Iterator[str]:
    rows, total = export.ledger.rows, len(export.ledger) + export.unusable_rows
    lost = {cause: export.reading["dropped"].get(cause, 0) for cause in UNREADABLE}
    sides = (("user", rows.users, known.users), ("item", rows.items, known.items))
    for side, ids, known_ids in (each for each in sides if len(each[2])):
        stands_for_none = ids.text.str.fullmatch(_NO_ID) & ~is_among(ids.text, known_ids.text)
        blank = _by_row(stands_for_none | ids.guests.numpy(), rows.columns[side])
        lost[f"no {side}"] += int((blank | (rows.columns[side] < 0)).sum())
    usual = sum(trained.get("dropped", {}).get(cause, 0) for cause in UNREADABLE)
    usual += int(((known.user < 0) | (known.item < 0)).sum()) if len(known.users) else 0
    usual = (usual + trained.get("guest_rows", 0)) / max(trained.get("rows", 1), 1)
    share = sum(lost.values()) / max(total, 1)
    if (total >= _FEWEST_ROWS or not len(rows)) and share > min(0.5 + 2 * usual, 0.99):
        causes = ", ".join(f"{count:,} with {cause}" for cause, count in lost.items() if count)
        yield f"of its {total:,} rows, it has {causes}, against {usual:.0%} in the training's log"


def _new_kinds(rows: Events, policy: IntakePolicy) -> Iterator[str]:
    unknown = [kind for kind in rows.kinds if not policy.knows(kind)]
    count = int(rows.of_kinds(unknown).sum())
    if count >= max(_COMMON_KIND * len(rows), min(_FEWEST_ROWS, len(rows)), 1):
        yield (
            f"{count:,} of its {len(rows):,} rows are of the new kinds {_some(unknown)}, and the "
            f"run knows only {_some(sorted(policy.known_kinds), 20)}. Declare a kind with "
            f"{option('event_weight', f'{unknown[0]}=1')} or {option('reject', unknown[0])}"
        )


def _wrong_times(rows: Events, known: Events) -> Iterator[str]:
    if rows.time is None or known.time is None or len(rows) < _FEWEST_ROWS:
        return
    if (undated := rows.time == UNDATED).float().mean() > 0.5:
        yield f"{int(undated.sum()):,} of its {len(rows):,} rows have no time"
        return
    middle, (first, last) = int(rows.time[~undated].median()), map(int, known.time.aminmax())
    tomorrow = time.time_ns() + DAY
    if last < tomorrow < middle or middle < first - max(10 * (last - first), 365 * DAY):
        dates = (f"{pd.Timestamp(each):%Y-%m-%d}" for each in (middle, first, last))
        yield "its rows are dated around {}, and the run's log goes from {} to {}".format(*dates)


def _swapped(rows: Events, known: Events) -> list[str]:
    """Ask whether the two columns are likelier the other way round. Both may hold small numbers."""
    lately = _latest(known, 4 * len(rows))
    counts = [_counts(known.users, known.user, lately), _counts(known.items, known.item, lately)]

    def shares(ids: Ids, numbers: Tensor, of: pd.Series) -> np.ndarray:
        return of.reindex(ids.text, fill_value=0).to_numpy()[numbers.numpy()] / max(of.sum(), 1)

    columns, floor = [(rows.users, rows.user), (rows.items, rows.item)], 0.5 / max(len(known), 1)
    as_given = [shares(*column, of) for column, of in zip(columns, counts, strict=True)]
    swapped = [shares(*column, of) for column, of in zip(columns, counts[::-1], strict=True)]
    gain = sum(
        np.log((new + floor) / (old + floor)) for new, old in zip(swapped, as_given, strict=True)
    )
    are_items, are_users = ((each > 0).mean() for each in swapped)
    as_known = [(each > 0).mean() for each in as_given]
    # Where no id is in both sets, it is enough that one column clearly holds the other's.
    clearest = max(are_items, are_users) if len(rows) >= _FEWEST_ROWS else min(are_items, are_users)
    plainly = clearest > 0.5 and max(as_known) < 0.1
    turned = replace(rows, users=rows.items, items=rows.users, user=rows.item, item=rows.user)
    had, had_if_swapped = (len(each) - len(each.without(known)) for each in (rows, turned))
    likelier = np.mean(gain) > 0.5 or had_if_swapped > 2 * had + max(10, len(rows) / 20)
    if plainly or (len(rows) >= _FEWEST_ROWS and are_items > 0.8 and are_users > 0.5 and likelier):
        return [
            f"its users and items look swapped: {are_items:.0%} of its rows have one of the run's "
            f"items as their user, and {are_users:.0%} have one of its users as their item"
        ]
    return []


def _one_column_twice(rows: Events, known: Events) -> Iterator[str]:
    def same(events: Events) -> float:
        as_item = events.items.translate(events.user, events.users)
        return (as_item == events.item).float().mean().item()

    if (share := same(rows)) > 0.5 and same(known) < 0.1:
        yield f"{share:.0%} of its rows have the same id as their user and as their item"


def _other_ids(rows: Events, known: Events) -> Iterator[str]:
    sides = (
        ("user", rows.users, rows.user, known.users, _TRAITS),
        ("item", rows.items, rows.item, known.items, _TRAITS | _OF_ITEMS_ALONE),
    )
    for side, ids, numbers, known_ids, traits in sides:
        old = known_ids.text[~known_ids.unlisted.numpy()]
        is_new = ~is_among(ids.text, old) & ~ids.guests.numpy()
        new_rows, new = _by_row(is_new, numbers), ids.text[is_new]
        traits = traits | _OF_MANY_ITEMS if side == "item" and len(new) >= 5 else traits
        # Each id counts as often as it has rows, so that a few stray ones decide nothing.
        by_row = ids.text[numbers[new_rows][:: 1 + len(numbers) // 10_000].numpy()]
        if len(new) < _FEWEST_IDS or new_rows.float().mean() <= 0.5 or not len(old):
            continue
        signs, nearly_all = [], len(new) >= 5 and new_rows.float().mean() > 0.9
        for trait, pattern in traits.items():
            ours, theirs = (each.str.contains(pattern).mean() for each in (by_row, old))
            if ours > 0.6 + theirs and (theirs < 0.1 or nearly_all):
                signs.append(f"they {trait}")
            # A catalogue's numbers grow, so it is only the other way that small ones are a sign.
            elif theirs > 0.6 + ours and nearly_all and trait not in _OF_ITEMS_ALONE:
                signs.append(f"unlike those, few {trait}")
        if is_among(_bare(new), _bare(old)).mean() > 0.5:
            signs.append("they are the run's own in another spelling")
        if side == "item" and (table := known.items.features) is not None:
            columns = (name for name in table if is_among(new, pd.Index(table[name])).mean() > 0.5)
            signs += [f"they are the item table's {name!r}" for name in columns if _is_text(new)]
        if signs:
            yield (
                f"{new_rows.float().mean():.0%} of its rows have new {side}s such as {_some(new)}, "
                f"where the run's are like {_some(old)}: {signs[0]}"
            )


def _unshared_items(rows: Events, known: Events) -> Iterator[str]:
    """Numbers of orders or of rows look like any id, but no two users have the same."""

    def shared(events: Events) -> float:
        return (events.graph().item_degrees()[events.item] > 1).float().mean().item()

    is_new = _by_row(~is_among(rows.items.text, known.items.text), rows.item)
    enough = len(rows.user.unique()) >= 20 and len(rows.item.unique()) >= 50
    if enough and is_new.float().mean() > 0.95 and shared(rows) < 0.02:
        latest = known.select(known.positive & _latest(known, len(rows)))
        if len(latest) and shared(latest) > 0.3:
            yield f"its items, such as {_some(rows.items.text)}, are new and have one user each"


def _other_amounts(export: Export, known: Events, policy: IntakePolicy) -> Iterator[str]:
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


def _counts(ids: Ids, numbers: Tensor, lately: Tensor) -> pd.Series:
    """Count each id's rows, so that the latest ones weigh as much as the whole log."""
    weights = 1 + lately * (len(lately) / lately.sum())
    named = numbers >= 0
    return pd.Series(numbers[named].bincount(weights[named], len(ids)).numpy(), ids.text)


def _by_row(marks: Any, numbers: Tensor) -> Tensor:
    """Spread a mark for each id over the rows. A row with no id gets none."""
    return torch.from_numpy(np.append(np.asarray(marks, bool), False))[numbers]


def _bare(ids: pd.Index) -> pd.Index:
    """Take off what a spreadsheet or another system may change: case and leading zeros."""
    return ids.str.casefold().str.lstrip("0")


def _is_text(ids: pd.Index) -> bool:
    return bool(ids.str.contains(r"[^\W\d]").mean() > 0.5)


def _some(names: Any, most: int = 3) -> str:
    return ", ".join(repr(name[:40]) for name in names[:most])
