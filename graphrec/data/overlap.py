"""Recognising the rows that reach a log twice: in two exports, or in a post and an export."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.ledger import EXPORTED, POSTED, UNDATED, Ledger
from graphrec.data.intake import IntakePolicy
from graphrec.data.outliers import true_end

WINDOW = 86_400 * 10**9  # a post and an export's row may be this far apart, and be one event
_CLOCK_SKEW = 300 * 10**9
_BY_CHANCE = 0.01
_EARLIER_PARTS = 8  # that each of several files without times is compared with


def already_exported(new: Ledger, old: Ledger) -> Tensor:
    """Mark the rows of an export that an earlier one had. Both must be numbered alike."""
    old = old.select(old.origin != POSTED)
    if not len(new):
        return torch.zeros(0, dtype=torch.bool)
    # A run that kept no kinds has their weights in its own, so neither can be compared.
    if new.rows.time is None:
        exact = old.rows.kind is not None or new.rows.kind is None
        keys = (_keys(each, exact) for each in (new, old))
        return torch.from_numpy(_untimed_overlap(*keys))
    old = old.select(old.rows.columns["time"] >= new.rows.time.min())
    known = _matched(_keys(new), _keys(old))
    kindless, with_kind = old.select(old.rows.of_kinds({""})), ~new.rows.of_kinds({""}).numpy()
    if len(kindless) and (rest := with_kind & ~known).any():
        keys = (_keys(each, exact=False) for each in (new, kindless))
        known[rest] = _matched(next(keys)[rest], next(keys))
    return torch.from_numpy(known)


def repeated_across(ledger: Ledger, part: np.ndarray) -> Tensor:
    """Mark the rows that an earlier one of several exports had. `part` numbers each row's."""
    keys = _keys(ledger)
    if ledger.rows.time is not None:
        rows = pd.DataFrame({"key": keys, "part": part})
        rows["copy"] = rows.groupby(["part", "key"]).cumcount()
        return torch.tensor(rows.duplicated(["key", "copy"]).to_numpy())
    kept, marks = list[np.ndarray](), list[np.ndarray]()
    for new in np.split(keys, np.flatnonzero(np.diff(part)) + 1):
        marks.append(_untimed_overlap(new, np.concatenate([keys[:0], *kept[-_EARLIER_PARTS:]])))
        kept.append(new[~marks[-1]])
    return torch.from_numpy(np.concatenate(marks))


def posted_and_exported(
    posts: Ledger, exports: Ledger, policy: IntakePolicy
) -> tuple[Tensor, Tensor]:
    """Pair posts with exported rows of the same user, item and kind, the nearest in time first.

    Return the mask of each side's paired rows. Both must be numbered alike. A row with no kind
    goes with one of the main kind, or of the very same time.
    """
    paired = [torch.zeros(len(each), dtype=torch.bool) for each in (posts, exports)]
    left = _as_frame(posts, posts.origin == POSTED)
    same_user = torch.isin(exports.rows.user, torch.tensor(left["user"].unique()))
    right = _as_frame(exports, same_user & (exports.origin == EXPORTED) & (exports.units > 0))
    pair = ["user", "item", "rejects"]
    main = [kind for kind in {"", *posts.rows.kinds, *exports.rows.kinds} if policy.is_main(kind)]

    def pair_up(
        post_rows: pd.DataFrame, export_rows: pd.DataFrame, by: list[str], window: int
    ) -> None:
        while True:
            post_rows = post_rows[~paired[0].numpy()[post_rows["row"]]]
            export_rows = export_rows[~paired[1].numpy()[export_rows["row"]]]
            if not len(found := _nearest(post_rows, export_rows, by, window)):
                return
            paired[0][found["row_x"].to_numpy(np.int64, copy=True)] = True
            paired[1][found["row_y"].to_numpy(np.int64, copy=True)] = True

    def kindless(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["kind"] == ""]

    def of_main_kind(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["kind"].isin(main) | rows["rejects"]]

    pair_up(left, right, [*pair, "kind"], WINDOW)
    pair_up(kindless(left), of_main_kind(right), pair, WINDOW)
    pair_up(of_main_kind(left), kindless(right), pair, WINDOW)
    if posts.rows.time is not None:
        pair_up(kindless(left), right, pair, 0)
        pair_up(left, kindless(right), pair, 0)
    return paired[0], paired[1]


def end_of_exports(log: Ledger) -> int:
    """Find the instant before which an event would be in the exports that a log has."""
    if log.rows.time is None:
        return UNDATED
    exported = log.rows.select((log.origin != POSTED) & (log.rows.time != UNDATED))
    if not len(exported):
        return UNDATED
    return true_end(exported) + _vagueness(exported.columns["time"])


def posted_after_their_export(
    posts: Ledger, log: Ledger, end: int, policy: IntakePolicy
) -> tuple[Tensor, Tensor]:
    """As `posted_and_exported`, for posts that arrive when the log may have their rows already.

    A post from after the `end` of the exports is a new event, however like an earlier row it is.
    The few rows beyond that end may be misdated, so they answer only for posts of their own time.
    """
    paired, rows = (torch.zeros(len(each), dtype=torch.bool) for each in (posts, log))
    if log.rows.time is None:
        return paired, rows
    times = posts.rows.columns["time"]
    if (covered := times < end).any():
        paired[covered], rows = posted_and_exported(posts.select(covered), log, policy)
    if (beyond := (log.rows.time >= end) & (log.origin != POSTED) & ~rows).any():
        last = log.rows.time[beyond]
        late = ~paired & (times < last.max() + _vagueness(last))
        found = posted_and_exported(posts.select(late), log.select(beyond), policy)
        paired[late], rows[beyond] = found
    return paired, rows


def _vagueness(times: Tensor) -> int:
    """Tell how long after its row's time an event may have been: a day, if rows have only dates."""
    return _CLOCK_SKEW if (times[-1000:] % WINDOW).any() else WINDOW


def _as_frame(ledger: Ledger, chosen: Tensor) -> pd.DataFrame:
    rows, places = ledger.rows, chosen.nonzero().flatten()
    frame = pd.DataFrame({side: rows.columns[side][places].numpy() for side in ("user", "item")})
    kinds = np.array(rows.kinds, object)[rows.kind[places].numpy()] if rows.kind is not None else ""
    return frame.assign(
        row=places.numpy(),
        time=0 if rows.time is None else rows.time[places].clamp_min(UNDATED // 4).numpy(),
        rejects=ledger.rejects[places].numpy(),
        kind=pd.Series(kinds, frame.index, object),
    ).sort_values("time", kind="stable")


def _nearest(
    posts: pd.DataFrame, exports: pd.DataFrame, by: list[str], window: int
) -> pd.DataFrame:
    """Find pairs of rows, each in one pair at most. More may be found among those left."""
    # Rows at one instant are numbered, so that all pair up in one round.
    posts, exports = (
        rows.assign(copy=rows.groupby([*by, "time"]).cumcount()) for rows in (posts, exports)
    )
    exports = exports.assign(exported=exports["time"])
    found = pd.merge_asof(
        posts, exports, on="time", by=[*by, "copy"], direction="nearest", tolerance=window
    ).dropna(subset="row_y")
    gaps = (found["time"] - found["exported"]).abs()
    return found.loc[gaps.sort_values(kind="stable").index].drop_duplicates("row_y")


def _keys(ledger: Ledger, exact: bool = True) -> np.ndarray:
    """Hash each row. Unless `exact`, its kind and its weight are left out."""
    rows = ledger.rows if exact else replace(ledger.rows, weight=None)
    frame = pd.DataFrame({name: cells.numpy() for name, cells in rows.columns.items()})
    frame["return"] = (ledger.units < 0).numpy()
    if exact:
        frame["weight"] = frame.pop("weight") if "weight" in frame else np.float32(1)
        names = pd.util.hash_array(np.array(rows.kinds or [""], object))
        frame["kind"] = names[0] if rows.kind is None else names[rows.kind.numpy()]
        frame["rejects"] = ledger.rejects.numpy()
    if rows.context is not None:
        frame = frame.join(rows.context.to_pandas().add_prefix("context:"))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _matched(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Mark the new keys that `old` has. A key that it has twice matches two of them."""
    keys = pd.Series(new)
    copies = keys.map(pd.Series(old).value_counts()).fillna(0)
    return np.array(keys.groupby(keys).cumcount() < copies)


def _untimed_overlap(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Without times, equal rows also occur by chance. Overlap is what chance does not explain."""
    known, unused = np.zeros(len(new), bool), np.ones(len(old), bool)
    if not len(old) or not len(new):
        return known
    counts = pd.Series(old).value_counts().to_numpy()
    # An export continues from the old rows' end, or if the newest come first, runs into them.
    for step in (1, -1):
        start, length = _shared_stretch(new[::step], old[::step], counts)
        known[::step][:length], unused[::step][start : start + length] = True, False

    if not known.all() and unused.any():
        known[~known] = _resorted_overlap(new[~known], old[unused])
    return known


def _resorted_overlap(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Mark the overlap of an export whose rows are in another order."""
    is_single = ~pd.Series(old).duplicated(keep=False).to_numpy()
    # It shows if it has all of the last old rows, more of them than it has of others by chance.
    is_in_new = _matched(old[::-1], new)[::-1]
    start = 0 if is_in_new.all() else int(np.flatnonzero(~is_in_new)[-1]) + 1
    by_chance = (is_in_new[:start][is_single[:start]].sum() + 1) / (is_single[:start].sum() + 2)
    if by_chance ** is_single[start:].sum() < _BY_CHANCE**2:
        return _matched(new, old[start:])

    # Or it matches far more often than the old rows match each other.
    matched, chance = _matched(new, old), 1 - is_single.mean()
    unlikely = chance < 0.8 and chance ** matched.sum() < _BY_CHANCE**3
    is_again = matched.mean() > 0.95 and len(new) >= 10 and unlikely
    far_more = matched.sum() > 3 * chance * len(new) + 10
    return matched & (is_again or far_more)


def _shared_stretch(new: np.ndarray, old: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """Find where `old` has the first rows of `new` in their order, and how many: 0 if by chance."""
    text, lengths = old.tobytes(), range(1, min(len(new), len(old)) + 1)
    length = bisect_left(lengths, True, key=lambda size: new[:size].tobytes() not in text)
    start = text.find(new[:length].tobytes()) // old.itemsize
    at_the_end = text.endswith(new[:length].tobytes())
    chance_of_a_row = ((counts / len(old)) ** 2).sum()
    chance = chance_of_a_row**length * (1 if at_the_end else len(old))
    if at_the_end and (length == len(new) or chance < _BY_CHANCE):
        return len(old) - length, length
    return start, length if length > 2 and chance < _BY_CHANCE else 0
