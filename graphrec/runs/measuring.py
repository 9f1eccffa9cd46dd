"""Measuring a finished run again, and handing out the rows that it was measured on."""

from typing import Any, NamedTuple

import pandas as pd

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.data.schema.clicks import without_seen
from graphrec.data.schema.log import read_test
from graphrec.errors import GraphrecError, option
from graphrec.evaluation.choice import protocol_for
from graphrec.runs.baselines import Baselines
from graphrec.runs.recording import intervals
from graphrec.settings.data import DataOptions
from graphrec.store.contents import Contents
from graphrec.store.run_record import ProtocolRecord, RunRecord

_OF_TRAINING = ("sampler", "fingerprint", "seed", "split_seed")  # these hold for any test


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
) -> tuple[RunRecord, pd.DataFrame | None]:
    """Return the record and each user's figures, on a `test` or on the run's own held-out rows."""
    record, earlier = contents.record, contents.record.protocol
    known, held, negatives, cut = contents.seen, contents.held_out, contents.negatives, contents.cut
    facts = earlier.to_json()
    if test:
        held, negatives = _read_unseen(contents, *test)
        cut = None
        record = record.replace(published={})
        facts = {name: facts[name] for name in _OF_TRAINING}
        facts |= {"split": "given test file", "part": "test"}
    elif held is None:
        raise GraphrecError(
            "This model was refitted on all rows, so none is left to measure another K on. "
            f"Give {option('test')} with later rows, or train with that {option('k')} or with "
            f"{option('refit', False)}."
        )
    elif earlier.part == "validation":
        known = contents.learned

    protocol = protocol_for(
        HistoryIndex(known, past.device, cut),
        held,
        negatives=negatives or 0,
        seed=earlier.split_seed,
        training_rate=earlier.training_rate,
        repeats=earlier.repeats,
        asks_next=earlier.next,
    )
    protocol.warn_of_overlap()
    is_apart = earlier.validation_apart and not protocol.facts.get("live")
    counted = contents.learned if is_apart else known
    rivals = Baselines.of_run(contents).scorers(counted, contents.fallback, past.device)
    measurement = protocol.measure(scorer, past, ks, rivals)

    facts = protocol.facts | facts
    facts.update(k=ks, before_refit=False)
    record = record.replace(
        **measurement.figures,
        intervals=intervals(measurement.per_user),
        protocol=ProtocolRecord(**facts),
    )
    return record, measurement.per_user


def _read_unseen(
    contents: Contents, source: Any, options: DataOptions
) -> tuple[Events, Events | None]:
    """Read a test part and any negatives. Labelled rows that the run has seen are left out."""
    is_labelled = contents.record.protocol.rows is not None
    context = contents.seen.context_names if is_labelled else None
    held, negatives = read_test(source, options, context, contents.erasures)
    hashes = contents.hashes()
    return held if hashes is None else without_seen(held, hashes), negatives


def split_frames(contents: Contents) -> SplitFrames:
    """Give the rows behind a run's figures."""
    if contents.measured_on:
        parts = contents.measured_on
    elif contents.held_out is not None:
        apart = ~contents.trained & (contents.record.protocol.part == "test")
        parts = contents.learned, contents.seen.select(apart), contents.held_out
    else:
        raise GraphrecError(f"This run {no_longer_has('its split')}")
    return SplitFrames(*map(_as_frame, parts))


def no_longer_has(what: str) -> str:
    """End a sentence about a run that lacks the rows or the figures of its test."""
    return f"no longer has {what}: it was updated, or refitted by graphrec 0.1.0. Train it again."


def _as_frame(rows: Events) -> pd.DataFrame:
    frame = rows.frame().astype(str)
    for name, column in rows.columns.items():
        if name not in ("user", "item"):
            cells = column.numpy()
            cells = cells.view("datetime64[ns]") if name == "time" else cells
            frame.insert(frame.shape[1], name, cells.copy(), allow_duplicates=True)
    if rows.target and rows.kind is not None:
        frame["event"] = pd.Index(rows.kinds, dtype=str)[rows.kind.numpy()]
    return frame
