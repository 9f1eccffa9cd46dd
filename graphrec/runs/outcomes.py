"""`graphrec.outcomes`: what followed a server's lists, and which arm of a split test is ahead."""

import re
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from graphrec.core.report import Report
from graphrec.data.splits import duration, instant
from graphrec.errors import UsageError, option
from graphrec.evaluation.split_test import Difference, Totals, difference
from graphrec.store import links
from graphrec.store.record import read_manifest
from graphrec.wording import amount, counted

if TYPE_CHECKING:
    from graphrec.runs.attribution import Attributed
    from graphrec.store.event_store import EventStore

# Each figure's numerator and denominator, among the columns of `_by_user`.
_FIGURES = {
    "hit_rate": ("hits", "lists"),
    "events_per_user": ("events", "users"),
    "value_per_user": ("value", "users"),
}
_SUMMED = ["users", "lists", "hits", "events", "value"]
_FEWEST_USERS = 30  # in each arm, before an interval is trusted with a verdict


def outcomes(
    run: str | Path,
    *,
    since: str | datetime | None = None,
    window: str = "1d",
    events: str | None = None,
) -> Report:
    """Tell what followed the lists that a server has recorded, and compare a split test's arms.

    It reads the run's event store, and needs the extra `serve`. If several tests have run, it
    takes the latest.

    Args:
        run: The folder that was served with `log_lists` or `against`.
        since: Count only the lists from this time on, such as `"2024-03-01"`. It is in UTC unless
            it has a zone.
        window: How soon after a list an event on one of its items makes it a hit.
        events: The URL of the event store. By default it is the one that a server would take.

    Returns:
        A dictionary. `summary` says in a sentence which arm is ahead. `arms` has `a` for the run,
            and in a test `b` for what it is against. Each has `users`, `lists`, `hit_rate`,
            `events_per_user` and `value_per_user`, and the same for each `surface`. `difference`
            has for those three figures the `estimate` of a − b and its 95% `interval`.

    Raises:
        UsageError: If `since` or `window` cannot be read.
        GraphrecError: If the folder is no run, or its event store cannot be reached.

    Example:
        >>> run.save("runs/demo")
        >>> graphrec.outcomes("runs/demo")["summary"]
        'It is too early to tell: no list has been recorded for any user.'
    """
    period, folder = Period.checked(since, window), Path(run)
    read_manifest(folder)  # which says so, if there is no run
    place = links.usual_place(folder) if events is None else str(events)
    with closing(links.open_store(place, read_only=True)) as store:
        was_used = events is not None or any(link.used for link in links.read_links(folder))
        return outcomes_in(store if was_used or not store.is_missing else None, period)


class Period(NamedTuple):
    """Which lists count, and for how long after each an event does. Times are in nanoseconds."""

    since: int
    window: int
    window_text: str

    @classmethod
    def checked(cls, since: str | datetime | None, window: str) -> Self:
        if re.fullmatch(r"[-+\d.]{1,7}", str(since).strip()):  # a year, or a number of days?
            raise UsageError(f"Write {option('since')} like 2024-03-01, not {since!r}.")
        start = 0 if since is None else max(instant(str(since), "since"), 0)
        return cls(start, duration(window, "window"), window.strip())


def outcomes_in(store: "EventStore | None", period: Period) -> Report:
    """Make the report of `outcomes` from a store, or from none if the run was never served."""
    from graphrec.runs.attribution import attribute  # which needs the extra `serve`

    return report_of(attribute(store, period.since, period.window), period.window_text)


def report_of(found: "Attributed", window: str) -> Report:
    lists, events, (against, share) = _latest_test(found)
    anonymous = int((lists["user"] < 0).sum())
    lists = lists[lists["user"] >= 0]
    users = _by_user(lists, events)
    arms = {"a": users[~users["is_b"]]} | ({"b": users[users["is_b"]]} if against else {})

    differences = {}
    if against:
        differences = {
            name: difference(_totals(arms["a"], name), _totals(arms["b"], name))
            for name in _FIGURES
        }
    has_values = events["value"][events["user"].isin(users.index)].any()
    judged_by = "value_per_user" if has_values else "events_per_user"
    summary, ahead = _verdict(arms, differences, judged_by, against)
    by_surface = _by_surface(lists, users, found.surfaces)
    return {
        "summary": summary,
        "ahead": ahead,
        "judged_by": judged_by,
        "against": against,
        "share": share,
        "window": window,
        "first_list": _date(lists["time"].min()),
        "last_list": _date(lists["time"].max()),
        "arms": {
            name: _figures(of_arm[_SUMMED].sum()) | {"surface": by_surface[name]}
            for name, of_arm in arms.items()
        },
        "difference": {name: _as_json(each) for name, each in differences.items()} or None,
        "users_in_both_arms": int(users["crossed"].sum()),
        "anonymous_lists": anonymous,
        "other_lists": len(found.lists) - len(lists) - anonymous,
    }


def _latest_test(found: "Attributed") -> tuple[pd.DataFrame, pd.DataFrame, tuple[Any, Any]]:
    """Take the lists of the latest test, or all if none ran, and the events until it ended."""
    lists, events = found.lists, found.events
    tested = lists["test"][lists["test"].isin([n for n, t in enumerate(found.tests) if t.against])]
    if tested.empty:
        return lists, events, (None, None)
    number, later = tested.iloc[-1], lists["time"].iloc[tested.index[-1] + 1 :]
    if len(later):  # from then on, users were served in another way
        events = events[events["time"] < later.iloc[0]]
    own, others = lists[lists["test"] == number], lists["time"][lists["test"] != number]
    return own[own["time"] >= _last_start(own, others.to_numpy())], events, found.tests[number]


def _last_start(lists: pd.DataFrame, other_times: np.ndarray) -> int:
    """Find when a test last began: after a time in which only other lists were served.

    Servers that are restarted one by one serve both kinds for a while, which is no such break.
    """
    workers = lists.groupby("worker")["time"].agg(["min", "max"]).sort_values("min")
    starts, ends = workers["min"].to_numpy(), workers["max"].cummax().to_numpy()
    is_break = other_times.searchsorted(ends[:-1], "right") < other_times.searchsorted(starts[1:])
    return int(starts[np.append(True, is_break)][-1])


def _by_user(lists: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """Sum up each user's lists, and their events from the first list on.

    A guest who logs in may change arms. They stay in the first, which chance alone has chosen.
    """
    users = lists.groupby("user").agg(
        start=("time", "first"),
        is_b=("is_b", "first"),
        lists_of_b=("is_b", "sum"),
        lists=("time", "size"),
        hits=("is_hit", "sum"),
    )
    places = users.index.get_indexer(events["user"])
    starts = np.append(users["start"], np.iinfo(np.int64).max)  # for a user with no list
    counts = events["time"].to_numpy() >= starts[places]
    places, events = places[counts], events[counts]
    return users.assign(
        users=1,
        events=np.bincount(places, ~events["rejects"], len(users)),
        value=np.bincount(places, events["value"], len(users)),
        crossed=users["lists_of_b"] % users["lists"] > 0,
    )


def _by_surface(
    lists: pd.DataFrame, users: pd.DataFrame, names: list[str | None]
) -> dict[str, dict[str, Any]]:
    """Give each arm's figures on each surface. Its users bring all of their events and value."""
    seen = lists.groupby(["surface", "user"]).agg(lists=("time", "size"), hits=("is_hit", "sum"))
    seen = seen.reset_index().join(users[["is_b", "users", "events", "value"]], on="user")
    sums = seen.groupby(["is_b", "surface"])[_SUMMED].sum().to_dict("index")
    found: dict[str, dict[str, Any]] = {"a": {}, "b": {}}
    for (is_b, surface), of_surface in sums.items():
        if (name := names[surface]) is not None:
            found["b" if is_b else "a"][name] = _figures(of_surface)
    return {arm: dict(sorted(surfaces.items())) for arm, surfaces in found.items()}


def _totals(users: pd.DataFrame, figure: str) -> Totals:
    return Totals(*(users[column].to_numpy(float) for column in _FIGURES[figure]))


def _figures(sums: Any) -> dict[str, Any]:
    ratios = {
        name: float(sums[above] / sums[below]) if sums["users"] else None
        for name, (above, below) in _FIGURES.items()
    }
    return {"users": int(sums["users"]), "lists": int(sums["lists"])} | ratios


def _as_json(found: Difference) -> dict[str, Any]:
    return {"estimate": found.estimate, "interval": found.interval and list(found.interval)}


def _date(time: Any) -> str | None:
    return None if pd.isna(time) else pd.Timestamp(time, tz="UTC").isoformat(timespec="seconds")


def _verdict(
    arms: dict[str, pd.DataFrame],
    differences: dict[str, Difference],
    figure: str,
    against: str | None,
) -> tuple[str, str | None]:
    """Say in a sentence which arm is ahead, and name it.

    One figure decides, since three would give chance three tries. It is never the hit rate: a list
    of what users would have bought anyway is hit often, and earns nothing.
    """
    sizes = [len(users) for users in arms.values()]
    if not sum(sizes):
        return "It is too early to tell: no list has been recorded for any user.", None
    if not against:
        rate = _totals(arms["a"], "hit_rate").ratio
        return (
            f"{rate:.1%} of the lists of {counted(sizes[0], 'user')} were hit, but only a split "
            "test can tell whether they earn anything.",
            None,
        )
    if min(sizes) < _FEWEST_USERS:
        return (
            f"It is too early to tell: each arm needs at least {_FEWEST_USERS} users, and a has "
            f"{sizes[0]:,} and b {sizes[1]:,}.",
            None,
        )

    found, unit = differences[figure], "in value" if figure == "value_per_user" else "events"
    assert found.interval
    a, b = (_totals(users, figure).ratio for users in arms.values())
    if not (a or b or any(found.interval)):
        return "It is too early to tell: no event has been posted for these users.", None
    if not found.sign:
        low, high = map(amount, found.interval)
        return (
            f"It is too early to tell: a has {amount(a)} {unit} per user and b {amount(b)}, and "
            f"the true difference may be anywhere from {low} to {high}.",
            None,
        )
    low, high = map(amount, sorted(map(abs, found.interval)))
    ahead = "a" if found.sign > 0 else "b"
    lead = (
        f"Arm a is ahead of b ({against})" if ahead == "a" else f"Arm b ({against}) is ahead of a"
    )
    return (
        f"{lead}, with {amount(max(a, b))} {unit} per user against {amount(min(a, b))}, and the "
        f"true lead is likely from {low} to {high}.",
        ahead,
    )
