"""All users' posted events as the `Stream` of a live run, within the bounds of a training."""

import time
from array import array
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ids import Ids
from graphrec.core.ledger import with_weights
from graphrec.core.stream import Stream
from graphrec.data import outliers
from graphrec.data.erasures import Erasures
from graphrec.serving.recommender import Recommender
from graphrec.store.contents import Contents
from graphrec.web.intake import AdmittedPost

_USUAL_ROWS = 2000  # of the log's end, which show what is usual while posts are few
_FEW_POSTS = 2000


class LogEnd:
    """What a stream needs of a run's log. It is found once, so that no post pays for the log.

    Attributes:
        start: The time of the last event that the model has learned.
        last_items: The item of each user's last target event, or -1. The user -1 has none.
        rows: The latest target events, with their users numbered from 0.
    """

    def __init__(self, contents: Contents) -> None:
        seen = contents.seen
        self.start = int(contents.learned.columns["time"].max())
        order = seen.order()
        users = seen.user[order].long()
        is_last = users.diff(append=torch.tensor([-1])) != 0
        self.last_items = torch.full((len(seen.users) + 1,), -1)
        self.last_items[users[is_last]] = seen.item[order[is_last]].long()

        latest = order[seen.columns["time"][order].topk(min(_USUAL_ROWS, len(order))).indices]
        self.rows = with_weights(seen).cells_of(latest)
        self.rows["user"] = self.rows["user"].unique(return_inverse=True)[1]


class PostedStream:
    """Gathers the posted target events as they come, and makes a `Stream` of them when asked.

    `add` costs only what it adds. `rebuild` may run in a thread meanwhile.
    """

    def __init__(self, end: LogEnd) -> None:
        self.latest: Stream | None = None
        self._end, self._rebuilt_at = end, 0
        self._users: dict[str, int] = {}
        self._columns = {name: array("q") for name in ("user", "item", "time", "previous")}
        self._weights = array("f")

    def __len__(self) -> int:
        return len(self._weights)

    @property
    def is_short(self) -> bool:
        """Whether a post can afford to wait for `rebuild`."""
        return len(self) <= _FEW_POSTS

    def is_stale(self, items: int) -> bool:
        """Tell whether `latest` lacks some posts, or some of the catalogue's `items`."""
        return len(self) > self._rebuilt_at or bool(self.latest and self.latest.items < items)

    def add(self, posts: Sequence[AdmittedPost], run: Recommender, erasures: Erasures) -> None:
        """Take posts on items of the run's catalogue. `erasures` are those of the store."""
        users, now = run.users, time.time_ns()
        for post in posts:
            if post.rejects or not users.is_target(post.kind) or users.is_robot(post.user):
                continue
            is_erased = erasures.instant(post.user) > run.contents.erasures.instant(post.user)
            in_log = -1 if is_erased else users.place_of(post.user)
            cells = {
                "user": self._users.setdefault(post.user, _USUAL_ROWS + len(self._users)),
                "item": run.catalogue.numbers[post.item],
                "time": min(post.time, now),  # a time ahead would fade all other events
                "previous": int(self._end.last_items[in_log]),
            }
            for name, cell in cells.items():
                self._columns[name].append(cell)
            self._weights.append(post.weight)

    def rebuild(self, count: int, items: int) -> None:
        """Make the `latest` stream of the first `count` posts, for a catalogue of so many items."""
        if not count:
            return
        posts = {name: _tensor(cells[:count]) for name, cells in self._columns.items()}
        posts["weight"] = _tensor(self._weights[:count])
        order = posts["time"].argsort(stable=True)
        posts = self._bounded({name: cells[order] for name, cells in posts.items()}, items)

        # So far `previous` is each user's last item in the log, as suits only their first post.
        users, by_user = posts["user"].sort(stable=True)
        follows = users[1:] == users[:-1]
        posts["previous"][by_user[1:][follows]] = posts["item"][by_user[:-1][follows]]
        del posts["user"]
        stream = Stream(**posts, items=items, start=self._end.start)
        self.latest, self._rebuilt_at = stream if len(stream) else None, count

    def _bounded(self, posts: dict[str, Tensor], items: int) -> dict[str, Tensor]:
        """Drop robots and bursts, and rein in wild weights and times, as seen beside the log."""
        usual = len(self._end.rows["user"])
        user, item, times, weights = (
            torch.cat([self._end.rows[name], posts[name]])
            for name in ("user", "item", "time", "weight")
        )
        ids = Ids(pd.RangeIndex(int(user.max()) + 1)), Ids(pd.RangeIndex(items))
        events = Events(*ids, user.int(), item.int(), times, weights)
        kept = ~(outliers.of_robots(events) | outliers.in_bursts(events))
        kept[:usual] = True
        events, _ = outliers.with_sane_weights(events.select(kept))
        # A few strays count as events of the latest time, until enough others bear theirs out.
        end = max(outliers.true_end(events), self._end.start)
        events = replace(events, time=events.columns["time"].clamp_max(end))
        bounded = {name: events.columns[name][usual:] for name in ("time", "weight")}
        return {name: cells[kept[usual:]] for name, cells in posts.items()} | bounded


def _tensor(cells: "array[int] | array[float]") -> Tensor:
    return torch.from_numpy(np.array(cells))
