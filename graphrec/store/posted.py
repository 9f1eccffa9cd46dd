"""What can be posted to a server, what a run makes of it, and where it is kept by default."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from graphrec.core.features.values import plain
from graphrec.data.logs.exclusion import excluded
from graphrec.errors import GraphrecError
from graphrec.settings.data import DataOptions

if TYPE_CHECKING:
    from graphrec.store.event_store import EventStore


class PostedEvent(NamedTuple):
    user: str
    item: str
    time: int  # nanoseconds since 1970
    event: str | None = None
    weight: float | None = None
    id: str | None = None


class PostedItem(NamedTuple):
    item: str
    features: dict[str, str]


def default_file(run: Path) -> Path:
    """Name the SQLite file beside a run. It lies outside the folder, so it outlasts the run."""
    place = run.resolve()
    return place.with_name(f"{place.name}.events.sqlite")


def open_store(run: Path | None, url: str | None) -> "EventStore":
    """Open the store at `url`, or else the one beside a run. It connects on first use."""
    try:
        from graphrec.store.event_store import EventStore

        return EventStore(default_file(run or Path()) if url is None else str(url))
    except ImportError as error:
        raise GraphrecError(
            f"The event store needs the package {error.name}. Install the extra 'serve', and for "
            "PostgreSQL the extra 'sql'."
        ) from None


def weights_of(events: Sequence[PostedEvent], options: DataOptions) -> list[float | None]:
    """Weigh events as the training log's rows were weighed. None is an event that it would drop."""
    kinds = options.weights_by_kind
    items, patterns = [event.item for event in events], options.exclude
    fees = excluded(pd.Index(items, dtype=object), patterns) if patterns else [False] * len(items)
    by_kind = (kinds.get((event.event or "").casefold(), 1.0) for event in events)
    return [
        None if fee or not kind else kind * (1.0 if event.weight is None else event.weight)
        for event, fee, kind in zip(events, fees, by_kind, strict=True)
    ]


def as_table(items: Iterable[PostedItem], like: Iterable[str]) -> pd.DataFrame:
    """Arrange items as a table of features, with its columns spelled as those in `like` are."""
    spelling = {plain(name): name for name in like}
    rows = {
        item: {spelling.setdefault(plain(name), name): text for name, text in features.items()}
        for item, features in items
    }
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), dtype=object), dtype=object)


def overlaid(table: pd.DataFrame | None, newer: pd.DataFrame) -> pd.DataFrame:
    """Lay the cells of `newer` over a table. Its other rows and columns come last."""
    table = newer.iloc[:0, :0] if table is None else table
    spelling = {plain(name): name for name in table}
    newer = newer.rename(
        columns=lambda name: name if name in table else spelling.get(plain(name), name)
    )
    index = table.index.astype(object).append(newer.index.difference(table.index, sort=False))
    columns = table.columns.append(newer.columns.difference(table.columns, sort=False))
    below, above = (each.astype(object).reindex(index, columns=columns) for each in (table, newer))
    cells = above.where(above.notna(), below)
    return cells.where(cells.notna(), "").astype(str).set_axis(index.astype(str))
