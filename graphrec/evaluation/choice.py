"""Choosing the protocol that fits a held-out part."""

import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.evaluation.labelled import LabelledRows
from graphrec.evaluation.protocol import FullRanking, Protocol
from graphrec.evaluation.sampled import SampledRanking


def choose_protocol(
    known: Events,
    held: Events,
    device: torch.device,
    negatives: Events | int = 0,
    seed: int = 0,
    cut: int | None = None,
    rate: float | None = None,
    repeats: bool = False,
) -> Protocol:
    """`cut` is the instant of a split by time, and `rate` the share of 1s in labelled training."""
    past = HistoryIndex(known, device, cut)
    if (guests := held.users.guests).any():  # nobody will ask for their lists
        held = held.select(~guests[held.user.long()])
    protocol: Protocol
    if held.label is not None:
        protocol = LabelledRows(past, held, rate)
    elif negatives:
        protocol = SampledRanking(past, held, negatives, seed)
    elif repeats:
        protocol = FullRanking(past, held, repeats=True)
    else:  # after a cut, repeats of known pairs are to be expected, and no sign of a leak
        protocol = FullRanking(past, held if cut is None else held.without(known))
    protocol.facts["cut"] = None if cut is None else pd.Timestamp(cut).isoformat()
    protocol.facts["repeats"] = repeats
    return protocol
