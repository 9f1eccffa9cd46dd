"""Warnings about one question. A server hands them to its client, and not to its own log."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger(__name__)

_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


def warn(message: str) -> None:
    if (collected := _collected.get()) is None:
        logger.warning("%s", message)
    elif message not in collected:
        collected.append(message)


def warn_of_unknown(what: str, ids: Sequence[str], outcome: str) -> None:
    if len(ids):
        warn(f"Unknown {what} {outcome}: {some_of(ids)}.")


def some_of(ids: Sequence[str]) -> str:
    """Name the first three ids, and count the others."""
    more = f" and {len(ids) - 3:,} more" if len(ids) > 3 else ""
    return ", ".join(map(repr, ids[:3])) + more


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Within the block, warnings go into the list that it yields."""
    token = _collected.set(found := list[str]())
    try:
        yield found
    finally:
        _collected.reset(token)
