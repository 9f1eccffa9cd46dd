"""From a user's own log to a `Dataset`: reading it, and cutting off its test part."""

import logging
from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from graphrec.core.events import Events
from graphrec.core.split import Splitter
from graphrec.data import given_parts, splits
from graphrec.data.dataset import Dataset
from graphrec.data.intake import IntakePolicy
from graphrec.data.read.lists import is_negative_file
from graphrec.data.read.source_kinds import options_for_source
from graphrec.data.schema.clicks import require_both_classes
from graphrec.data.schema.log import Log, read_log, too_thin
from graphrec.data.sources import DataSources
from graphrec.data.splits import Window
from graphrec.errors import GraphrecError, UsageError, option, unknown_name
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_MANY_REPEATS = 0.2


def load_own(
    sources: DataSources, policy: IntakePolicy, takes: Collection[str], open_test: bool = True
) -> Dataset:
    """Read a user's log and split it. Rows keep their labels only if the model `takes` them."""
    options = policy.options
    parts_are_given = sources.test is not None or sources.valid is not None
    if sources.valid is not None:
        given_parts.require_room_for_valid(options, sources, open_test)
    require_one_test(options, parts_are_given)

    log = read_log(
        sources.dataset,
        options_for_source(sources.dataset, sources.test, options),
        needs_times="time" in takes or not (parts_are_given or options.split == "random"),
        clicks="label" in takes,
        erasures=policy.erasures,
    )
    columns = ", ".join(f"{role} = {name!r}" for role, name in log.reading["columns"].items())
    logger.info("%s: %s%s", log.name, log.reading["summary"], columns and f" Columns: {columns}.")
    _require_fitting_protocol(log, options, sources)
    _tell_of_repeats(log, options)

    if parts_are_given:
        data = given_parts.with_test(log, sources, policy, open_test)
    else:
        data = replace(split_log(log, options), sampled=options.sampled_negatives)
    robots = log.timeline.robots(log.settled)
    data = replace(data, facts={"reading": log.reading}, timeline=log.timeline, robots=robots)
    if sources.valid is None:
        return data
    reading = options_for_source(sources.valid, sources.dataset, options)
    return given_parts.with_validation(data, sources.valid, reading)


def _require_fitting_protocol(log: Log, options: DataOptions, sources: DataSources) -> None:
    is_labelled = log.rows.label is not None
    _require_target(log, options)
    if options.asks_next and (is_labelled or is_negative_file(sources.test)):
        raise UsageError(f"{option('next')} is for ranking all items. Leave it out.")
    if is_labelled and (options.sampled_negatives or options.split == "leave-one-out"):
        raise UsageError("Labelled rows are split by time or at random, with no sampled negatives.")
    if options.repeats and (is_labelled or is_negative_file(sources.test)):
        raise UsageError(f"{option('repeats')} is for ranking all items. Leave it out.")


def _require_target(log: Log, options: DataOptions) -> None:
    kinds = [kind for kind in log.rows.kinds if kind]
    if options.target and not kinds:
        raise UsageError(
            f"{option('target')} needs kinds of event, and {log.name} shows none. Name their "
            f"column with {option('event_col')}."
        )
    for kind in options.target_kinds:
        if kind not in kinds:
            raise unknown_name("kind of event", kind, kinds)


def _tell_of_repeats(log: Log, options: DataOptions) -> None:
    share = log.reading["merged"] / len(log.rows)
    if share >= _MANY_REPEATS and not (options.repeats or options.target):
        logger.info(
            "%.0f%% of the rows repeat an item that the user already had. Only new items are "
            "scored and recommended. To foresee the repeats too, pass %s.",
            100 * share,
            option("repeats", True),
        )


def require_one_test(options: DataOptions, is_given: bool) -> None:
    """Refuse options that ask for different test parts, or for one when it `is_given`."""
    Window.of(options)  # which refuses a misspelled cut or horizon
    window = [option(name) for name in ("cut", "horizon") if getattr(options, name)]
    splitting = [option(name) for name in ("split", "fractions") if getattr(options, name)]
    sampled = [option("sampled_negatives")] if options.sampled_negatives else []
    split = [option("split", options.split)]
    not_in_time = split if options.split in ("random", "leave-one-out", "last") else []
    one_item_each = split if options.split == "leave-one-out" else []

    if is_given and (rivals := splitting + window):
        raise UsageError(
            f"{option('test')} and {rivals[0]} both choose the test part. Give one of them."
        )
    if window and (rivals := not_in_time + sampled):
        raise UsageError(f"{window[0]} cuts in time, so leave {rivals[0]} out.")
    if options.shares and (rivals := window + one_item_each + sampled):
        raise UsageError(f"{option('fractions')} does not go with {rivals[0]}. Give one of them.")
    if options.repeats and (rivals := one_item_each + sampled):
        raise UsageError(f"{option('repeats')} does not go with {rivals[0]}. Give one of them.")


def split_log(log: Log, options: DataOptions) -> Dataset:
    """Split a log into a training part and a test part: in time if it can be, or else at random."""
    method = options.split or ("leave-one-out" if options.sampled_negatives else "")
    _require_possible(method, log.rows, options)
    data = None
    if method in ("", "time"):
        data = _split_in_time(log, options)
    data = data or _split_each_user(log, options, method)

    if data.train.label is not None:
        require_both_classes(data.train.label.numpy(), f"the training part of {log.name}")
    if method == "last" or (options.shares and options.shares[0]):
        validation = data.validation_split(options)
        data = replace(data, validation=validation.held, validation_cut=validation.cut)
    return data


def _require_possible(method: str, rows: Events, options: DataOptions) -> None:
    if method in ("leave-one-out", "last"):
        return
    asks_for_time = _window_option(options) or (option("split", "time") if method == "time" else "")
    if asks_for_time and rows.time is None:
        raise UsageError(
            f"{asks_for_time} needs times that differ. Name them with {option('time_col')}."
        )
    if options.sampled_negatives:
        raise UsageError(
            f"{option('sampled_negatives')} ranks one item a user. "
            f"Use {option('split', 'leave-one-out')}."
        )


def _split_in_time(log: Log, options: DataOptions) -> Dataset | None:
    """Hold out all from one instant on. Return None if a random split must stand in."""
    if log.rows.time is None:
        if log.rows.label is None and not options.next:
            logger.info("Splitting each user's items at random, as there are no times to cut by.")
        return None

    # Counts over the whole log must decide neither where it is cut, nor who is tested.
    rows = log.timeline.unthinned().settle().events if options.min_count > 1 else log.rows
    window = Window.of(options)
    if _window_option(options):
        cut = _start_of(window, rows, options)
    else:
        cut = splits.ByTime(_test_share(options), options.repeats or options.next).cut_of(rows)
    is_held = rows.columns["time"] >= cut
    if window.length:
        is_held &= rows.columns["time"] < cut + window.length
    train, test = log.timeline.at(cut), rows.select(is_held)

    if not (options.next or _window_option(options) or _can_score(train, test, options.repeats)):
        if options.split == "time":
            raise GraphrecError(
                f"No user acts on both sides of the time cut. Use {option('split', 'random')}."
            )
        logger.warning(
            "No user acts on both sides of a cut in time, so the rows are split at "
            "random. The figures are then higher than what the model will do for later events."
        )
        return None
    if not len(train) and options.min_count > 1:
        raise too_thin(log.timeline.rewound(cut))
    return Dataset(log.name, "time", train, test, whole=log.rows, cut=cut, horizon=options.horizon)


def _split_each_user(log: Log, options: DataOptions, method: str) -> Dataset:
    """Hold out rows without a cut in time: the latest ones, or a random share."""
    rows = log.rows
    splitter: Splitter = splits.AtRandom(repeats=options.repeats, share=_test_share(options))
    if options.asks_next:
        splitter = splits.LastEvent() if method == "last" else splits.LastRows(_test_share(options))
    elif method == "leave-one-out":
        splitter = splits.LeaveOneOut()
        if rows.time is None:
            logger.warning("There are no times, so each user's held-out item is drawn at random.")
    split = splitter(rows, options.split_seed)
    train, test = rows.select(split.train).compact(), rows.select(split.held)
    return Dataset(log.name, splitter.name, train, test, whole=rows)


def _window_option(options: DataOptions) -> str:
    """Spell the option by which the user chose the test's stretch of time, if they did."""
    return next((option(name) for name in ("cut", "horizon") if getattr(options, name)), "")


def _test_share(options: DataOptions) -> float:
    return options.shares[1] if options.shares else splits.TEST_SHARE


def _start_of(window: Window, rows: Events, options: DataOptions) -> int:
    times = rows.columns["time"]
    cut, first, last = window.start(times), int(times.min()), int(times.max())
    if not first < cut <= last:
        raise GraphrecError(
            f"{_window_option(options)} cuts at {pd.Timestamp(cut)}, but the log runs from "
            f"{pd.Timestamp(first)} to {pd.Timestamp(last)}. Choose a cut with events on both "
            "sides."
        )
    return cut


def _can_score(train: Events, test: Events, repeats: bool) -> bool:
    """Tell whether some user of the training part has a test row that would count."""
    if train.label is not None:
        return bool(len(train))
    test = test.targets()
    test = test if repeats else test.without(train)
    return bool((train.users.translate(test.user, test.users) >= 0).any())
