"""The ages of events, and how their weight fades with age."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from graphrec.core.events import Events

DAY = 86_400 * 10**9  # nanoseconds


def decay(ages: Tensor, half_life: float) -> Tensor:
    """Compute 2^(-age / half_life), with both in the same unit. A half-life of 0 never ends."""
    return torch.exp2(-ages / (half_life or torch.inf))


@dataclass(frozen=True)
class Clock:
    """A log's own present, and its own unit of time. A few stray dates stretch neither.

    Half-lives that are counted in periods suit a week's log and a decade's alike.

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
        strays = len(events) // 100  # at either end
        start = int(events.time.kthvalue(1 + strays).values)
        end = int(events.time.kthvalue(len(events) - strays).values)
        now = int(events.time[events.time - end <= end - start].max())
        return cls(now, max(now - start, 10) / 10)

    def ages(self, times: Tensor) -> Tensor:
        """Count the periods from each time until now."""
        return (self._since(times) / self.period).float()

    def fade(self, times: Tensor, half_life: float) -> Tensor:
        """Weigh each time by 2^(-age / half_life), in float64. `half_life` is in days, or 0."""
        return decay(self._since(times) / DAY, half_life)

    def days(self, periods: float) -> float:
        """Turn periods into days, rounded to two digits so that a report can show them."""
        return float(f"{periods * self.period / DAY:.2g}")

    def _since(self, times: Tensor) -> Tensor:
        return (self.now - times).clamp_min(0).double()
