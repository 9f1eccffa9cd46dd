"""The processes that share one training, and the messages that they exchange."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad

from graphrec.errors import GraphrecError, Stopped, UsageError, option

_PATIENCE = "300"  # seconds
_ctrl_c = threading.Event()


@dataclass(frozen=True)
class Team:
    """The processes of a training. All must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def first(self) -> bool:
        """Whether this is the process that prints and saves."""
        return self.rank == 0

    def part(self, count: int, rank: int | None = None) -> slice:
        """Return a process's even share of `count` things; by default this one's."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def sum_(self, x: Tensor) -> Tensor:
        self.send(dist.all_reduce, x)
        return x

    def max_(self, x: Tensor) -> Tensor:
        self.send(dist.all_reduce, x, dist.ReduceOp.MAX)
        return x

    def join(self, x: Tensor, count: int) -> Tensor:
        """Join each process's `part` of a last dimension that has `count` entries in all."""
        if self.size == 1:
            return x
        parts = [self.part(count, rank) for rank in range(self.size)]
        widths = [part.stop - part.start for part in parts]
        own = pad(x, (0, max(widths) - x.size(-1))).contiguous()  # gloo needs equal sizes
        everyone = [torch.empty_like(own) for _ in widths]
        self.send(dist.all_gather, everyone, own)
        return torch.cat([y[..., :width] for y, width in zip(everyone, widths, strict=True)], -1)

    def stacked(self, x: Tensor) -> Tensor:
        """Concatenate the processes' flat tensors, which may differ in length."""
        return x if self.size == 1 else self._exchanged(x)[0]

    def in_turn(self, rows: Tensor) -> Iterator[Tensor]:
        """Yield rows that all processes have made alike. Each holds only its part of them."""
        count, own = len(rows), self.part(len(rows))
        rows = rows if self.size == 1 else rows[own].clone()
        for number in range(count):
            kept = own.start <= number < own.stop
            yield self.stacked(rows[number - own.start] if kept else rows.new_empty(0))

    def everyones(self, content: Any) -> list[memoryview]:
        """Gather the bytes of every process. None may give an empty `content`."""
        whole, sizes = self._exchanged(torch.frombuffer(content, dtype=torch.uint8))
        return [part.numpy().data for part in whole.split(sizes)]

    def _exchanged(self, x: Tensor) -> tuple[Tensor, list[int]]:
        sizes = self.join(torch.tensor([len(x)]), self.size).tolist()
        whole = x.new_empty(sum(sizes))
        for rank, part in enumerate(whole.split(sizes)):
            if len(part):
                self.send(dist.broadcast, part.copy_(x) if rank == self.rank else part, rank)
        return whole, sizes

    def first_says(self, text: str) -> str:
        """Give every process the text of the first."""
        if self.size == 1:
            return text
        letters = torch.tensor([*map(ord, text)] if self.first else [], dtype=torch.long)
        length = int(self.sum_(torch.tensor(len(letters))))
        return "".join(map(chr, self.sum_(pad(letters, (0, length - len(letters)))).tolist()))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for everyone at the block's end. If the first process fails in it, all do."""
        try:
            yield
        except GraphrecError as error:
            if self.first and not isinstance(error, Stopped):
                self.first_says(str(error))
            raise
        if failure := self.first_says(""):
            raise Stopped(failure)

    @contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """Within the block, Ctrl-C waits for the next `heed_interrupt`.

        A signal reaches each process at another point, and they must stop at the same one to agree
        on a model to keep.
        """
        if self.size == 1:
            yield
            return
        _ctrl_c.clear()
        handler = signal.signal(signal.SIGINT, lambda *_: _ctrl_c.set())
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)

    def heed_interrupt(self) -> None:
        """Raise `KeyboardInterrupt` in every process, if Ctrl-C has reached any of them."""
        if self.size > 1 and self.max_(torch.tensor(int(_ctrl_c.is_set()))):
            _ctrl_c.clear()
            raise KeyboardInterrupt

    def require_same(self, value: Any, what: str, cure: str) -> None:
        differs = self.first_says(repr(value)) != repr(value)
        if self.sum_(torch.tensor(int(differs))):
            raise Stopped(f"The processes differ in {what}. {cure}")

    def require_same_data(self, value: Any) -> None:
        self.require_same(value, "their data or settings", "Give all the same command and files.")

    def send(self, collective: Callable[..., Any], *arguments: Any) -> None:
        """Make a call that needs all processes. Alone, it is skipped."""
        try:
            if self.size > 1:
                collective(*arguments)
        except RuntimeError as error:
            raise Stopped(f"Another process has ended, or does not answer. {_resume()}") from error


_ALONE = Team()
_current: ContextVar[Team] = ContextVar("team")
_in_step: ContextVar[Team] = ContextVar("team in step")


def current_team() -> Team:
    return _current.get(_ALONE)


def team_in_step() -> Team:
    """Return the team that may divide the reading of data. Outside `in_step`, it has one member."""
    return _in_step.get(_ALONE)


@contextmanager
def in_step(together: bool = True) -> Iterator[None]:
    """Within the block, all processes read the same data, and make the same graphs of it.

    Work that only some of them may do takes a block that is not `together`.
    """
    token = _in_step.set(current_team() if together else _ALONE)
    try:
        yield
    finally:
        _in_step.reset(token)


def team_for(count: int) -> Team:
    """Return the team that divides `count` things. With too few, each process does them all."""
    return current_team() if count >= current_team().size else _ALONE


@contextmanager
def joining_team(wanted: bool = True) -> Iterator[Team]:
    """Within the block, work with the other processes that torchrun started, if there are any."""
    if not wanted or current_team().size > 1 or os.environ.get("WORLD_SIZE", "1") == "1":
        yield current_team()
        return
    if ours := not dist.is_initialized():
        _connect()
    token = _current.set(Team(dist.get_rank(), dist.get_world_size()))
    handlers = {each: signal.signal(each, _stop) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield current_team()
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        _current.reset(token)
        if ours:
            dist.destroy_process_group()


def _connect() -> None:
    seconds = os.environ.get("GRAPHREC_TIMEOUT", _PATIENCE)
    if not (seconds.isdecimal() and 0 < int(seconds) < 10**7):
        raise UsageError(f"GRAPHREC_TIMEOUT must be a whole number of seconds, not {seconds!r}.")
    on_gpus = torch.cuda.is_available() and dist.is_nccl_available()
    backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
    try:
        dist.init_process_group(backend, timeout=timedelta(seconds=int(seconds)))
    except (RuntimeError, ValueError) as error:
        raise GraphrecError(
            f"WORLD_SIZE is set, but the other processes cannot be reached: {error} "
            "Start them with torchrun, or unset WORLD_SIZE."
        ) from None


def _resume() -> str:
    return f"Repeat the command with {option('resume', True)} to carry on."


def _stop(*_: Any) -> NoReturn:
    raise Stopped(f"The job was interrupted, or another process has ended. {_resume()}")
