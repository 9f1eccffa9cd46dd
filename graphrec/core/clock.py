"""Time in a log's own unit, so that one set of half-lives suits a week's log and a decade's."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from graphrec.core.events import Events

DAY = 86_400e9  # nanoseconds


@dataclass(frozen=True)
class Clock:
    """A log's own present, and its own unit of time. A few stray dates stretch neither.

    Attributes:
        now: The time of the last event, in nanoseconds since 1970.
        period: A tenth of the log's span, in nanoseconds.

    Example:
        >>> events = graphrec.Events.from_ids([*"ab"], [*"xy"], time=torch.tensor([0, 1000]))
        >>> Clock.of(events).ages(events.time).tolist()
        [10.0, 0.0]
    """

    now: int
    period: float

    @classmethod
    def of(cls, events: Events) -> Self | None:
        """Return None for a log without times."""
        if events.time is None:
            return None
        strays = len(events) // 100
        start, end = (
            int(events.time.kthvalue(k).values) for k in (1 + strays, len(events) - strays)
        )
        now = int(events.time[events.time - end <= end - start].max())
        return cls(now, max(now - start, 10) / 10)

    def ages(self, times: Tensor) -> Tensor:
        """Count the periods from each time until now."""
        return ((self.now - times).clamp_min(0).double() / self.period).float()
