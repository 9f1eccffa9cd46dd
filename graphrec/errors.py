"""Errors meant for the user: each message names the cause and the cure."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from graphrec.passwords import mask_error

Speller = Callable[[str, Any], str]  # from an option's name, and its value or None


class GraphrecError(Exception):
    """The job could not be done. The message names the cause and the cure."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        # Any message may quote a database URL, and so may the error that is being handled.
        mask_error(self)
        mask_error(sys.exception())


class UsageError(GraphrecError, ValueError):
    """The call itself is wrong: an unknown name, or a value out of range."""


class TooLarge(GraphrecError):
    """The job was refused because it is past a limit, or this machine has too little memory."""


class WriteFailed(GraphrecError, OSError):
    """The system refused to write a file: the disk is full, say, or the folder is read-only."""


class StoreDown(GraphrecError):
    """The event store cannot be used just now."""


class DamagedRun(GraphrecError):
    """A file of a run is missing, or is not as it was written."""


class DamagedCheckpoint(GraphrecError):
    """A training cannot go on from its checkpoint."""


class Stopped(GraphrecError):
    """A job of several processes was ended from outside. Its checkpoints are still good."""


def unknown_name(
    kind: str, name: str, known: Iterable[str], synonyms: Mapping[str, str] | None = None
) -> UsageError:
    """The error for a mistyped name, with the nearest of the known ones."""
    choices = list(known)
    meanings = {other: own for other, own in (synonyms or {}).items() if own in choices}
    meanings |= {choice: choice for choice in choices}
    nearest = get_close_matches(name.lower(), meanings, n=1)
    hint = f"Did you mean {meanings[nearest[0]]!r}? " if nearest else ""
    return UsageError(f"Unknown {kind} {name!r}. {hint}Choose from: {', '.join(choices)}.")


def starting_afresh() -> str:
    """The cure for a training that cannot be resumed, whose folder may hold a run by now."""
    overwrite, resume = option("overwrite", True), option("resume", True)
    return f"To start afresh, give {overwrite} instead of any {resume}."


def installing_extra(extra: str) -> str:
    """The cure for a missing package. The name `graphrec` on PyPI is not this project's."""
    command = f'pip install ".[{extra}]"'
    return f"Install the extra {extra!r}: in graphrec's source folder, run {command}"


def require_bools(**keywords: Any) -> None:
    """Refuse a switch such as `validate="valid.csv"`, whose value would only count as true."""
    for name, value in keywords.items():
        single = getattr(value, "ndim", 0) == 0
        if not (single and value in (True, False, None)):
            given = repr(value) if isinstance(value, str | int | float) else type(value).__name__
            raise UsageError(f"{option(name)} must be True or False, not {given}.")


def _as_keyword(name: str, value: Any) -> str:
    if value is None:
        return f"`{name}`"
    if value is ...:
        return f"{name}=..."
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"


_spellers: list[Speller] = [_as_keyword]


def option(name: str, value: Any = None) -> str:
    """Name an option in a message, in the way that the caller would type it.

    Example:
        >>> option("split", "random")  # the command line spells it as a flag
        'split="random"'
    """
    return _spellers[-1](name, value)


@contextmanager
def spelling_options(speller: Speller) -> Iterator[None]:
    """Within the block, messages name their options through `speller`."""
    _spellers.append(speller)
    try:
        yield
    finally:
        _spellers.pop()


@contextmanager
def unsaid() -> Iterator[None]:
    """Log nothing, while data is read again that has been reported on."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
