"""What most often came next: the list to beat where the question is a user's next item."""

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.core.scorer import Scorer, among
from graphrec.ops.pairs import expand_ranges
from graphrec.ops.sparse import pointers


class FollowsScorer(Scorer):
    """An item scores how often it came right after the user's last one. `filling` breaks ties.

    Where the query is live, the events since the fit count too.
    """

    live = True

    def __init__(self, events: Events, filling: Scorer) -> None:
        (before, self.after), self.counts = events.select(events.positive).transitions()
        self.items, self.filling = len(events.items), filling
        self.starts = pointers(before, self.items + 1)  # the last row, for any other item, is empty

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        scores = self.filling.scores(query)
        scores = scores.div_(2 * scores.amax(1, keepdim=True).clamp_min(1e-30))
        if query.live and not self.filling.live:
            scores = torch.nn.functional.pad(scores, (0, query.live.stream.items - self.items))
        last = query.history.last_targets().cpu()

        known = last.where((last >= 0) & (last < self.items), self.items)
        rows, places = expand_ranges(self.starts[known], self.starts.diff()[known])
        cells, counts = [torch.stack([rows, self.after[places]])], [self.counts[places]]
        if query.live:
            stream, positions = query.live
            rows, events = stream.followers(positions, last, most=len(stream))
            cells.append(torch.stack([rows, stream.item[events]]))
            counts.append(torch.ones(len(rows)))
        row, item = torch.cat(cells, 1).to(scores.device)
        scores.view(-1).index_add_(0, row * scores.size(1) + item, torch.cat(counts).to(scores))
        return among(scores, items)
