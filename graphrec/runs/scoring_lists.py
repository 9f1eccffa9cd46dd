"""`graphrec.score`: the figures of lists that another library made."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.features import values
from graphrec.core.features.values import id_text
from graphrec.core.query import HistoryIndex
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.source_kinds import options_for_source
from graphrec.data.read.sources import as_frame
from graphrec.data.schema.log import read_log, read_test
from graphrec.errors import GraphrecError, UsageError, option, require_bools
from graphrec.evaluation.choice import protocol_for
from graphrec.evaluation.metrics import user_metrics
from graphrec.evaluation.protocol import FullRanking, cutoffs
from graphrec.runs.learned_rows import refuse_learned, warn_of_no_hit
from graphrec.settings.data import DataOptions, options_taken_by
from graphrec.settings.fields import parse

logger = logging.getLogger(__name__)

_ORDERS = {"rank": 1, "position": 1, "score": -1, "prediction": -1}  # the sign of "best first"


def score(
    recommendations: Any,
    *,
    train: Any,
    test: Any,
    valid: Any = None,
    k: int | Iterable[int] = 20,
    per_user: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Measure any library's lists, by the rules of full ranking that graphrec's own models meet.

    An item that a user already has is taken out of their list, as is one that is listed twice, and
    the others move up. A user with no list scores 0. Each of these gets a warning.

    Args:
        recommendations: A mapping from each user to their items, best first. Or a file or a table
            with a user and an item in each row, ordered by its column `rank`, or else `score`, or
            else by its rows.
        train: The interactions that the lists were made from, in any form that `train` takes but a
            name. `Run.split` gives those of a run.
        test: The interactions to score.
        valid: Further ones that the users already have.
        k: The cut-offs of the metrics.
        per_user: Add the key `per_user`, a DataFrame like that of `Run.per_user`.
        **options: How to read the interactions, such as `user_col`; `target`; and `repeats`, with
            which items that a user already has stay in the lists and count.

    Returns:
        The `metrics`, and the `protocol` with the users and interactions that were counted.

    Raises:
        GraphrecError: If a source cannot be read, or the lists have none of the scored users or
            none of the data's items. If they come from a run that has learned the test rows.

    Example:
        >>> run = graphrec.train("ease", "demo", refit=False)
        >>> train, _, test = run.split()
        >>> found = graphrec.score(run.recommend(), train=train, test=test)
        >>> round(found["metrics"]["ndcg@20"] - run.metrics["ndcg@20"], 9)
        0.0
    """
    require_bools(per_user=per_user)
    ks, given = cutoffs(k), parse(DataOptions, options, "data")
    if idle := given.keys() - options_taken_by("score").keys():
        raise UsageError(f"The data is split already, so {option(min(idle))} does not apply.")
    reading = DataOptions(**given)
    known = read_log(train, options_for_source(train, test, reading), needs_times=False).rows
    known = replace(known, time=None, weight=None)
    if valid is not None and not (isinstance(valid, pd.DataFrame) and valid.empty):
        known = known.append(_pairs(valid, train, reading))
    held = _pairs(test, train, reading)
    protocol = protocol_for(HistoryIndex(known, torch.device("cpu")), held, repeats=reading.repeats)
    assert isinstance(protocol, FullRanking)
    protocol.warn_of_overlap()
    refuse_learned(recommendations, protocol)

    lists = _as_places(_in_order(recommendations, reading), protocol, max(ks))
    hits = protocol.truth.contains(protocol.users.unsqueeze(1), lists)
    warn_of_no_hit(hits, lists >= 0, protocol)
    relevant, catalogue = protocol.truth.degree[protocol.users], len(known.items)
    figures: dict[str, torch.Tensor] = {}
    metrics: dict[str, float] = {}
    for each in ks:
        found = user_metrics(hits, relevant, each)
        figures |= found
        listed = lists[:, :each].unique()
        metrics |= {name: of.mean().item() for name, of in found.items()}
        metrics[f"coverage@{each}"] = int(((listed >= 0) & (listed < catalogue)).sum()) / catalogue
    result: dict[str, Any] = {"metrics": metrics, "protocol": protocol.facts | {"k": ks}}
    return result | ({"per_user": protocol.as_frame(figures).reset_index()} if per_user else {})


def _pairs(source: Any, train: Any, reading: DataOptions) -> Events:
    return replace(read_test(source, options_for_source(source, train, reading))[0], weight=None)


def _in_order(source: Any, options: DataOptions) -> pd.DataFrame:
    """Read the lists as the text columns `user` and `item`, with each user's rows best first."""
    table = _as_rows(source) if isinstance(source, Mapping) else as_frame(source)
    names, frame = [str(name) for name in table], pd.DataFrame()
    plain = [values.plain(name) for name in names]
    for role in ("user", "item"):
        named = values.plain(getattr(options, f"{role}_col"))
        is_named = named and named in plain
        places = [plain.index(named)] if is_named else ColumnSpec().matches(role, names)
        if len(places) != 1:
            raise GraphrecError(f"The lists have the columns {names}. Call one of them {role!r}.")
        frame[role] = values.ids(table.iloc[:, places[0]], names[places[0]]).astype(str).to_numpy()
    for name in (name for name in _ORDERS if name in plain):
        keys = values.numbers(table.iloc[:, plain.index(name)], name, strict=True)
        if np.isnan(keys).any():
            raise GraphrecError(f"Some rows of the lists have no {name}. Give one in each row.")
        return frame.iloc[np.argsort(_ORDERS[name] * keys, kind="stable")]
    if len(names) > 2:
        logger.warning("The lists have no column rank or score, so they are taken in their order.")
    return frame


def _as_rows(lists: Mapping[Any, Any]) -> pd.DataFrame:
    if any(isinstance(of, str | set | Mapping) or not np.iterable(of) for of in lists.values()):
        raise UsageError("Give each user's items as a list, best first.")
    rows = [(id_text(user), id_text(item)) for user, items in lists.items() for item in items]
    return pd.DataFrame(rows, columns=["user", "item"])


def _as_places(frame: pd.DataFrame, protocol: FullRanking, length: int) -> torch.Tensor:
    """Number each scored user's items. -1 is an empty place, or an item that nobody knows."""
    users, items = protocol.held.users.text[protocol.users.numpy()], protocol.held.items.text
    distinct = frame.drop_duplicates()
    row = torch.from_numpy(users.get_indexer(distinct["user"]))
    item = torch.from_numpy(items.get_indexer(distinct["item"]))
    for role, found, ids in (("user", row, users), ("item", item, items)):
        if not (found >= 0).any():
            raise GraphrecError(
                f"The lists have none of the {role}s to score. Theirs look like "
                f"{distinct[role].unique()[:3].tolist()}, and the data's like {ids[:3].tolist()}."
            )
    row, item = row[row >= 0], item[row >= 0]
    inside = item.where(item < protocol.seen.columns, -1)
    had = protocol.seen.contains(protocol.users[row], inside) & (not protocol.repeats)
    row, item = row[~had], item[~had]
    place = torch.tensor(pd.Series(row.numpy()).groupby(row.numpy()).cumcount().to_numpy())
    sizes = row.bincount(minlength=len(users))
    for count, what in (
        (len(frame) - len(distinct), "rows repeat an item of their list, and are left out"),
        (had.sum(), "listed items are ones that the user already has, and are left out"),
        ((item < 0).sum(), "listed items are in none of the data, and count as misses"),
        ((sizes == 0).sum(), "users have no list, and score 0"),
        (((sizes > 0) & (sizes < length)).sum(), f"lists have fewer than {length} items"),
    ):
        if count:
            logger.warning("%d %s.", count, what)
    lists = torch.full((len(users), max(1, min(length, int(sizes.max())))), -1)
    lists[row[place < length], place[place < length]] = item[place < length]
    return lists
