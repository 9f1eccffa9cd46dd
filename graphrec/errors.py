"""Errors meant for the user: each message names the cause and the cure."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class GraphrecError(Exception):
    """The job could not be done, for a reason that the message gives."""


class UsageError(GraphrecError, ValueError):
    """The call itself is wrong: an unknown name, or a value out of range."""


class TooLarge(GraphrecError):
    """The job was refused because it is past a limit, or this machine has too little memory."""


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
