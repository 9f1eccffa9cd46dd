"""What it means to hold out a part of a log. The ways of doing so are in `data.splits`."""

from typing import NamedTuple, Protocol

from torch import Tensor

from graphrec.core.events import Events


class Split(NamedTuple):
    """A log's rows in two parts.

    Attributes:
        held: A mask of the rows that are held out.
        cut: For a cut in time, the instant from which they are, in nanoseconds since 1970.
    """

    held: Tensor
    cut: int | None = None

    @property
    def train(self) -> Tensor:
        """A mask of the other rows."""
        return ~self.held


class Splitter(Protocol):
    """One way to hold out rows. The same events and seed always give the same split."""

    @property
    def name(self) -> str: ...

    def __call__(self, events: Events, seed: int) -> Split: ...
