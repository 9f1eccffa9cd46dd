"""Recognising the rows that reach a log twice: in two exports, or in a post and an export.

The ledgers that a function compares must be numbered alike. docs/reading.md states the rules.
"""

from bisect import bisect_left

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.clock import DAY
from graphrec.core.ledger import EXPORTED, POSTED, UNDATED, Ledger
from graphrec.data.intake import IntakePolicy
from graphrec.data.outliers import true_end

WINDOW = DAY  # a post and an export's row may be this far apart, and be one event
_CLOCK_SKEW = 300 * 10**9
_BY_CHANCE = 0.01
_EARLIER_FILES = 8  # that each of several files without times is compared with


def already_exported(new: Ledger, old: Ledger, quantities: bool = True) -> Tensor:
    """Mark the rows of an export that an earlier one had.

    Unless both were read with their `quantities`, rows that differ only in those are the same.
    """
    old = old.select(old.origin != POSTED)
    if not len(new):
        return torch.zeros(0, dtype=torch.bool)

    def keys(ledger: Ledger, kinds: bool = True) -> np.ndarray:
        return _row_keys(ledger, kinds, quantities)

    if new.rows.time is None:
        kinds = old.rows.kind is not None or new.rows.kind is None
        return torch.from_numpy(_untimed_overlap(keys(new, kinds), keys(old, kinds)))

    old = old.select(old.rows.columns["time"] >= new.rows.time.min())
    known = _matched(keys(new), keys(old))
    # An old row with no kind may be a new one of any kind.
    kindless = old.select(old.rows.of_kinds({""}))
    doubtful = ~known & ~new.rows.of_kinds({""}).numpy()
    if len(kindless) and doubtful.any():
        known[doubtful] = _matched(keys(new, kinds=False)[doubtful], keys(kindless, kinds=False))
    return torch.from_numpy(known)


def repeated_across(ledger: Ledger, file: np.ndarray) -> Tensor:
    """Mark the rows that an earlier one of several files had. `file` numbers each row's."""
    keys = _row_keys(ledger)
    if ledger.rows.time is not None:
        rows = pd.DataFrame({"key": keys, "file": file})
        rows["copy"] = rows.groupby(["file", "key"]).cumcount()
        return torch.tensor(rows.duplicated(["key", "copy"]).to_numpy())
    kept, repeated = [keys[:0]], []
    for new in np.split(keys, np.flatnonzero(np.diff(file)) + 1):
        known = _untimed_overlap(new, np.concatenate(kept[-_EARLIER_FILES:]))
        repeated.append(known)
        kept.append(new[~known])
    return torch.from_numpy(np.concatenate(repeated))


def posted_and_exported(
    posts: Ledger, exports: Ledger, policy: IntakePolicy
) -> tuple[Tensor, Tensor]:
    """Pair posts with exported rows of the same user, item and kind, within the `WINDOW`.

    Return the mask of each side's paired rows. The nearest in time pair first, whatever their
    quantities. A row with no kind goes with one of the main kind, or of the very same time.
    """
    left = _as_frame(posts, posts.origin == POSTED, policy)
    same_user = torch.isin(exports.rows.user, torch.tensor(left["user"].unique()))
    is_open = same_user & (exports.origin == EXPORTED) & (exports.units > 0)
    right = _as_frame(exports, is_open, policy)

    left_kindless, right_kindless = left[left["kind"] == ""], right[right["kind"] == ""]
    pair = ["user", "item", "rejects"]
    rounds = [
        (left, right, [*pair, "kind"], WINDOW),
        (left_kindless, right[right["is_main"]], pair, WINDOW),
        (left[left["is_main"]], right_kindless, pair, WINDOW),
    ]
    if posts.rows.time is not None:
        rounds += [(left_kindless, right, pair, 0), (left, right_kindless, pair, 0)]

    posted, exported = np.zeros(len(posts), bool), np.zeros(len(exports), bool)
    for left, right, by, window in rounds:
        while True:
            found = _nearest(left[~posted[left["row"]]], right[~exported[right["row"]]], by, window)
            if not len(found):
                break
            posted[found["row_x"].to_numpy(np.int64)] = True
            exported[found["row_y"].to_numpy(np.int64)] = True
    return torch.from_numpy(posted), torch.from_numpy(exported)


def end_of_exports(log: Ledger) -> int:
    """Find the instant before which an event would be in the exports that a log has."""
    if log.rows.time is None:
        return UNDATED
    exported = log.rows.select((log.origin != POSTED) & (log.rows.time != UNDATED))
    if not len(exported):
        return UNDATED
    return true_end(exported) + _time_resolution(exported.columns["time"])


def posted_after_their_export(
    posts: Ledger, log: Ledger, end: int, policy: IntakePolicy
) -> tuple[Tensor, Tensor]:
    """As `posted_and_exported`, for posts that arrive when the log may have their rows already.

    A post from after the `end` of the exports is a new event, however like an earlier row it is.
    The few rows beyond that end may be misdated, so they pair only with posts of their own time.
    """
    posted = torch.zeros(len(posts), dtype=torch.bool)
    exported = torch.zeros(len(log), dtype=torch.bool)
    if log.rows.time is None:
        return posted, exported
    times = posts.rows.columns["time"]
    if (early := times < end).any():
        posted[early], exported = posted_and_exported(posts.select(early), log, policy)
    if (strays := (log.rows.time >= end) & (log.origin != POSTED) & ~exported).any():
        stray_times = log.rows.time[strays]
        late = ~posted & (times < stray_times.max() + _time_resolution(stray_times))
        found = posted_and_exported(posts.select(late), log.select(strays), policy)
        posted[late], exported[strays] = found
    return posted, exported


def _time_resolution(times: Tensor) -> int:
    """Tell how long after its row's time an event may have been: a day, if rows have only dates."""
    return _CLOCK_SKEW if (times[-1000:] % DAY).any() else DAY


def _as_frame(ledger: Ledger, chosen: Tensor, policy: IntakePolicy) -> pd.DataFrame:
    """Put the chosen rows in the order of time. `row` is each one's place in the ledger."""
    rows, places = ledger.rows, chosen.nonzero().flatten()
    kinds = np.array(rows.kinds or [""], object)
    kind = np.zeros(len(places), int) if rows.kind is None else rows.kind[places].numpy()
    rejects = ledger.rejects[places].numpy()
    columns = {
        "row": places.numpy(),
        "user": rows.user[places].numpy(),
        "item": rows.item[places].numpy(),
        # The difference of two times must not overflow.
        "time": 0 if rows.time is None else rows.time[places].clamp_min(UNDATED // 4).numpy(),
        "kind": pd.Series(kinds[kind], dtype=object),
        "rejects": rejects,
        "is_main": np.array([policy.is_main(name) for name in kinds])[kind] | rejects,
    }
    return pd.DataFrame(columns).sort_values("time", kind="stable")


def _nearest(
    posts: pd.DataFrame, exports: pd.DataFrame, by: list[str], window: int
) -> pd.DataFrame:
    """Pair rows that agree in the columns `by`, each once. More may pair up among those left."""
    # Rows at one instant are numbered, so that all pair up in one round.
    posts = posts.assign(copy=posts.groupby([*by, "time"]).cumcount())
    exports = exports.assign(copy=exports.groupby([*by, "time"]).cumcount(), at=exports["time"])
    found = pd.merge_asof(
        posts, exports, on="time", by=[*by, "copy"], direction="nearest", tolerance=window
    ).dropna(subset="row_y")
    gaps = (found["time"] - found["at"]).abs()
    return found.loc[gaps.sort_values(kind="stable").index].drop_duplicates("row_y")


def _row_keys(ledger: Ledger, kinds: bool = True, quantities: bool = True) -> np.ndarray:
    """Hash each row. Without `quantities`, only whether it is a return counts."""
    rows = ledger.rows
    frame = pd.DataFrame({name: cells.numpy() for name, cells in rows.columns.items()})
    frame["units"] = (ledger.units if quantities else ledger.units.sign()).numpy()
    weight = frame.pop("weight") if "weight" in frame else np.float32(1)
    if kinds:  # a log that kept none has their weights in its own, so neither can be compared
        names = pd.util.hash_array(np.array(rows.kinds or [""], object))
        kind = names[0] if rows.kind is None else names[rows.kind.numpy()]
        frame = frame.assign(weight=weight, kind=kind, rejects=ledger.rejects.numpy())
    if rows.context is not None:
        frame = frame.join(rows.context.to_pandas().add_prefix("context:"))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _matched(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Mark the new keys that `old` has. A key that it has twice matches two of them."""
    keys = pd.Series(new)
    copies = keys.map(pd.Series(old).value_counts()).fillna(0)
    return np.array(keys.groupby(keys).cumcount() < copies)


def _untimed_overlap(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Mark the new keys that `old` has, unless chance explains that the rows are equal."""
    known, unused = np.zeros(len(new), bool), np.ones(len(old), bool)
    if not len(old) or not len(new):
        return known
    chance_of_a_row = (pd.Series(old).value_counts(normalize=True) ** 2).sum()
    # An export continues from the old rows' end, or if the newest come first, runs into them.
    for step in (1, -1):
        start, length = _shared_stretch(new[::step], old[::step], chance_of_a_row)
        known[::step][:length] = True
        unused[::step][start : start + length] = False
    if not known.all() and unused.any():
        known[~known] = _reordered_overlap(new[~known], old[unused])
    return known


def _shared_stretch(new: np.ndarray, old: np.ndarray, chance_of_a_row: float) -> tuple[int, int]:
    """Find where `old` has the first keys of `new` in their order, and how many: 0 if by chance."""
    text, lengths = old.tobytes(), range(1, min(len(new), len(old)) + 1)
    length = bisect_left(lengths, True, key=lambda size: new[:size].tobytes() not in text)
    stretch, chance = new[:length].tobytes(), chance_of_a_row**length
    if text.endswith(stretch):
        is_overlap = length == len(new) or chance < _BY_CHANCE
        return len(old) - length, length if is_overlap else 0
    is_overlap = length > 2 and chance * len(old) < _BY_CHANCE
    return text.find(stretch) // old.itemsize, length if is_overlap else 0


def _reordered_overlap(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Mark the overlap of an export that was sorted anew."""
    is_unique = ~pd.Series(old).duplicated(keep=False).to_numpy()

    # It has all old rows from some `start` on, and chance matches too few of the earlier ones.
    is_in_new = _matched(old[::-1], new)[::-1]
    start = 0 if is_in_new.all() else int(np.flatnonzero(~is_in_new)[-1]) + 1
    earlier = is_in_new[:start][is_unique[:start]]
    chance = (earlier.sum() + 1) / (len(earlier) + 2)
    if chance ** is_unique[start:].sum() < _BY_CHANCE**2:
        return _matched(new, old[start:])

    # Or its rows match far more often than the old rows match each other.
    matched, chance = _matched(new, old), 1 - is_unique.mean()
    is_unlikely = chance < 0.8 and chance ** matched.sum() < _BY_CHANCE**3
    is_sent_again = matched.mean() > 0.95 and len(new) >= 10 and is_unlikely
    matches_often = matched.sum() > 3 * chance * len(new) + 10
    return matched & (is_sent_again or matches_often)
