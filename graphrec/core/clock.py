"""Time in a log's own unit, so that one set of half-lives suits a week's log and a decade's."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from graphrec.core.events import Events

DAY = 86_400e9  # nanoseconds


@dataclass(frozen=True)
class Clock:
    """`now` is the time of the last event, and a `period` is a tenth of the log's span."""

    now: int
    period: float

    @classmethod
    def of(cls, events: Events) -> Self | None:
        """Return None for a log without times."""
        if events.time is None:
            return None
        # A few stray early dates must not stretch the span.
        start = int(events.time.kthvalue(1 + len(events) // 100).values)
        now = int(events.time.max())
        return cls(now, max(now - start, 10) / 10)

    def ages(self, times: Tensor) -> Tensor:
        """Count the periods from each time until now."""
        return ((self.now - times).clamp_min(0).double() / self.period).float()
