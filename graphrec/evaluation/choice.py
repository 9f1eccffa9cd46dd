"""Choosing the protocol that fits a held-out part."""

import pandas as pd

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.evaluation.labelled import LabelledRows
from graphrec.evaluation.next_event import NextEvent
from graphrec.evaluation.protocol import FullRanking, Protocol
from graphrec.evaluation.sampled import SampledRanking


def protocol_for(
    past: HistoryIndex,
    held: Events,
    *,
    negatives: Events | int = 0,
    seed: int = 0,
    training_rate: float | None = None,
    repeats: bool = False,
    asks_next: bool = False,
) -> Protocol:
    """Choose how the held-out rows are measured: by their labels, by sampled or by full ranking.

    Args:
        past: The known events, with the cut of a split by time.
        held: The held-out rows.
        negatives: The items to rank a held-out one among, or how many to draw. 0 ranks all.
        seed: The seed for drawing them.
        training_rate: The share of 1s in the training rows, if `past` no longer has their labels.
        repeats: Whether the items that a user already has count as hits.
        asks_next: Whether each held-out event is asked for in turn.
    """
    if (guests := held.users.guests).any():  # nobody will ask for their lists
        held = held.select(~guests[held.user.long()])
    protocol: Protocol
    if held.label is not None:
        protocol = LabelledRows(past, held, training_rate)
    elif asks_next:
        protocol = NextEvent(past, held, repeats)
    elif negatives:
        protocol = SampledRanking(past, held, negatives, seed)
    elif repeats or past.cut is None:
        protocol = FullRanking(past, held, repeats)
    else:  # after a cut, repeats of known pairs are to be expected, and no sign of a leak
        protocol = FullRanking(past, held.without(past.events))
    protocol.facts["cut"] = None if past.cut is None else pd.Timestamp(past.cut).isoformat()
    protocol.facts |= {"repeats": repeats, "next": asks_next, "target": list(past.events.target)}
    protocol.facts.setdefault("cases", None)
    return protocol
