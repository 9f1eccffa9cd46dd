"""Measuring a finished run again, and handing out the rows that it was measured on."""

import logging
import math
from typing import Any, NamedTuple, cast

import pandas as pd

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.core.report import Report
from graphrec.core.scorer import Scorer
from graphrec.data.schema.clicks import without_seen
from graphrec.data.schema.log import read_test
from graphrec.errors import GraphrecError, option
from graphrec.evaluation.choice import choose_protocol
from graphrec.runs.baselines import Baselines
from graphrec.runs.report import intervals
from graphrec.settings.data import DataOptions
from graphrec.store.contents import Contents

logger = logging.getLogger(__name__)


class SplitFrames(NamedTuple):
    """The rows behind a run's figures, each with `user`, `item` and any other columns it has.

    Attributes:
        train: What the measured model learned from.
        valid: What it did not learn from, and could not recommend either. It may be empty.
        test: What it was scored on.
    """

    train: pd.DataFrame
    valid: pd.DataFrame
    test: pd.DataFrame


def measure_again(
    contents: Contents,
    scorer: Scorer,
    past: HistoryIndex,
    ks: list[int],
    test: tuple[Any, DataOptions] | None,
) -> tuple[Report, pd.DataFrame | None]:
    """Return the report and each user's figures, on a `test` or on the run's own held-out rows."""
    report, protocol, cut = dict(contents.report), contents.report["protocol"], contents.cut
    known, held, negatives = contents.seen, contents.held_out, contents.negatives
    if test:
        context = known.context_names if "rows" in protocol else None
        (held, negatives), cut = read_test(*test, context, contents.erasures), None
        if (hashes := contents.hashes()) is not None:
            held = without_seen(held, hashes)
        report["published"] = {}
    elif held is None:
        raise GraphrecError(
            "This model was refitted on all rows, so none is left to measure another K on. "
            f"Give {option('test')} with later rows, or train with that {option('k')} or with "
            f"{option('refit', False)}."
        )
    elif protocol["part"] == "validation":
        known = contents.learned

    seed, rate = protocol["split_seed"], protocol.get("training_rate")
    repeats, device = protocol.get("repeats", False), past.device
    chosen = choose_protocol(known, held, device, negatives or 0, seed, cut, rate, repeats)
    chosen.warn_of_overlap()
    baselines = Baselines(protocol["split"] == "time", repeats, contents.trending_half_life)
    counted = contents.learned if protocol.get("validation_apart") else known
    found = chosen.measure(scorer, past, ks, baselines.scorers(counted, contents.fallback, device))
    if test:
        lasting = ("sampler", "fingerprint", "seed", "split_seed")
        protocol = {"split": "given test file", "part": "test"} | {k: protocol[k] for k in lasting}
    protocol = chosen.facts | protocol | {"k": ks, "before_refit": False}
    return cast(
        Report,
        report | found.figures | {"protocol": protocol, "intervals": intervals(found.per_user)},
    ), found.per_user


def warn_of_unused_ratings(given: dict[str, Any], reading: DataOptions) -> None:
    if "rating_col" in given and reading.min_rating == -math.inf and not reading.labelled:
        logger.warning(
            "Unless they are 1 and 0, the ratings are not used. To drop low ones, pass %s.",
            option("min_rating"),
        )


def split_frames(contents: Contents) -> SplitFrames:
    if contents.measured_on:
        parts = contents.measured_on
    elif contents.held_out is not None:
        apart = ~contents.trained & (contents.report["protocol"]["part"] == "test")
        parts = contents.learned, contents.seen.select(apart), contents.held_out
    else:
        raise GraphrecError(f"This run {no_longer_has('its split')}")
    return SplitFrames(*map(_as_frame, parts))


def no_longer_has(what: str) -> str:
    return f"no longer has {what}: it was updated, or refitted by graphrec 0.1.0. Train it again."


def _as_frame(rows: Events) -> pd.DataFrame:
    frame = rows.frame().astype(str)
    for name, column in rows.columns.items():
        if name not in ("user", "item"):
            cells = column.numpy()
            cells = cells.view("datetime64[ns]") if name == "time" else cells
            frame.insert(frame.shape[1], name, cells.copy(), allow_duplicates=True)
    return frame
