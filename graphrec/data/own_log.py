"""From a user's own log, and any parts that they give with it, to a `Dataset`."""

import logging
from collections.abc import Collection
from dataclasses import replace

from graphrec.data import given_parts
from graphrec.data.dataset import Dataset
from graphrec.data.holding_out import require_one_test, split_log
from graphrec.data.intake import IntakePolicy
from graphrec.data.read.lists import is_negative_file
from graphrec.data.read.source_kinds import options_of
from graphrec.data.schema.log import Log, read_log
from graphrec.data.sources import DataSources
from graphrec.errors import UsageError, option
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
        options_of(sources.dataset, sources.test, options),
        needs_times="time" in takes or not (parts_are_given or options.split == "random"),
        clicks="label" in takes,
        erasures=policy.erasures,
    )
    columns = ", ".join(f"{role} = {name!r}" for role, name in log.reading["columns"].items())
    logger.info("%s: %s%s", log.name, log.summary, columns and f" Columns: {columns}.")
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
    reading = options_of(sources.valid, sources.dataset, options)
    return given_parts.with_validation(data, sources.valid, reading)


def _require_fitting_protocol(log: Log, options: DataOptions, sources: DataSources) -> None:
    is_labelled = log.rows.label is not None
    if is_labelled and (options.sampled_negatives or options.split == "leave-one-out"):
        raise UsageError("Labelled rows are split by time or at random, with no sampled negatives.")
    if options.repeats and (is_labelled or is_negative_file(sources.test)):
        raise UsageError(f"{option('repeats')} is for ranking all items. Leave it out.")


def _tell_of_repeats(log: Log, options: DataOptions) -> None:
    share = log.reading["merged"] / len(log.rows)
    if share >= _MANY_REPEATS and not options.repeats:
        logger.info(
            "%.0f%% of the rows repeat an item that the user already had. Only new items are "
            "scored and recommended. To foresee the repeats too, pass %s.",
            100 * share,
            option("repeats", True),
        )
