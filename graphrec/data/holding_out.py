"""Choosing which rows of a user's own log are the test part."""

import logging
from collections.abc import Callable

import pandas as pd

from graphrec.core.events import Events
from graphrec.core.split import Split
from graphrec.data import splits
from graphrec.data.windows import Window
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


def require_one_question(options: DataOptions, has_test: bool) -> None:
    """Refuse options that ask for different test parts."""
    Window.of(options)
    window = [name for name in ("cut", "horizon") if getattr(options, name)]
    splitting = [name for name in ("split", "fractions") if getattr(options, name)]
    if has_test and (rivals := splitting + window):
        raise UsageError(
            f"{option('test')} and {option(rivals[0])} both choose the test part. Give one of them."
        )
    sampled = [option("sampled_negatives")] * bool(options.sampled_negatives)
    if window and (rivals := [option("split", options.split)] * _untimed(options) + sampled):
        raise UsageError(f"{option(window[0])} cuts in time, so leave {rivals[0]} out.")
    one_item = [option("split", options.split)] * (options.split == "leave-one-out") + sampled
    if options.shares and (rivals := [*map(option, window), *one_item]):
        raise UsageError(f"{option('fractions')} does not go with {rivals[0]}. Give one of them.")
    if options.repeats and one_item:
        raise UsageError(f"{option('repeats')} does not go with {one_item[0]}. Give one of them.")


def hold_out(
    whole: Events, unthinned: Events, known_at: Callable[[int], Events], options: DataOptions
) -> tuple[str, Split]:
    """Choose a way to split the log. Return its name, and the rows that it keeps from training.

    A cut in time is one of the `unthinned` rows, which `min_count` has not touched. `known_at`
    gives the training part that it leaves.
    """
    name, seed, timed = options.split, options.split_seed, whole.time is not None
    name = name or ("leave-one-out" if options.sampled_negatives else "")
    if name == "leave-one-out":
        if not timed:
            logger.warning("There are no times, so each user's held-out item is drawn at random.")
        return name, splits.LeaveOneOut()(whole, seed)
    window = option("cut" if options.cut else "horizon") if options.cut or options.horizon else ""
    if (window or name == "time") and not timed:
        raise UsageError(
            f"{window or option('split', 'time')} needs times that differ. "
            f"Name them with {option('time_col')}."
        )
    if window:
        return "time", _from_window(unthinned, Window.of(options), window)
    if options.sampled_negatives:
        raise UsageError(
            f"{option('sampled_negatives')} ranks one item a user. "
            f"Use {option('split', 'leave-one-out')}."
        )
    share = options.shares[1] if options.shares else splits.TEST_SHARE
    if name != "random" and timed:
        split = splits.ByTime(share, options.repeats)(unthinned, seed)
        assert split.cut is not None
        if _can_score(known_at(split.cut), unthinned.select(split.held), options.repeats):
            return "time", split
        if name == "time":
            raise GraphrecError(
                f"No user acts on both sides of the time cut. Use {option('split', 'random')}."
            )
        logger.warning(
            "No user acts on both sides of a cut in time, so the rows are split at "
            "random. The figures are then higher than what the model will do for later events."
        )
    elif not name and whole.label is None:
        logger.info("Splitting each user's items at random, as there are no times to cut by.")
    return "random", splits.AtRandom(repeats=options.repeats, share=share)(whole, seed)


def _untimed(options: DataOptions) -> bool:
    return options.split not in ("", "time")


def _from_window(whole: Events, window: Window, given: str) -> Split:
    times = whole.columns["time"]
    cut, (first, last) = window.start(times), map(int, times.aminmax())
    if not first < cut <= last:
        raise GraphrecError(
            f"{given} cuts at {pd.Timestamp(cut)}, but the log runs from {pd.Timestamp(first)} to "
            f"{pd.Timestamp(last)}. Choose a cut with events on both sides."
        )
    return Split(times >= cut, cut)


def _can_score(known: Events, later: Events, repeats: bool) -> bool:
    if known.label is not None:
        return bool(len(known))
    later = later if repeats else later.without(known)
    return bool((known.users.translate(later.user, later.users) >= 0).any())
