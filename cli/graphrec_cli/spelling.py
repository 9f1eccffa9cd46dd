"""Naming an option in a message so that the command in hand accepts it."""

import shlex
from collections.abc import Collection
from typing import Any

from graphrec.errors import Speller
from graphrec.settings.base import RankingSettings
from graphrec.settings.fields import specs


def flags_of(command: Any) -> set[str]:
    """List the flags of a Click command, such as `--out`."""
    return {flag for each in command.params for flag in each.opts if flag.startswith("--")}


def speller_for(here: Collection[str], of_train: Collection[str]) -> Speller:
    """Spell options for a command with the flags `here`.

    An option that the command cannot take is advice about training, and is marked as that.
    """

    def spell(name: str, value: Any) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        text = "..." if value in (..., "...") else shlex.quote(text)
        flag = ("--no-" if value is False else "--") + name.replace("_", "-")
        as_flag = flag if value is None or isinstance(value, bool) else f"{flag} {text}"
        as_setting = name + ("" if value is None else f"={text}")
        if flag in here:
            return as_flag
        if flag in of_train and name not in specs(RankingSettings):
            return f"{as_flag} (of graphrec train)"
        if "--set" in here:
            return f"--set {as_setting}"
        return f"{as_flag if flag in of_train else f'--set {as_setting}'} (of graphrec train)"

    return spell
