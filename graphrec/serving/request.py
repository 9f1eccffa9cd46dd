"""The options of a list, each declared once for Python, the command line and HTTP.

The keywords of `Run`'s methods, the commands' flags and the routes' parameters are these fields.
`--help` reads them, so this module imports neither pandas nor torch.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NewType, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from graphrec.errors import UsageError, option, unknown_name
from graphrec.settings.data import DataOptions

ItemId = NewType("ItemId", str)


@dataclass(frozen=True)
class Option:
    """Which commands take a field of `ListRequest`, and how it is given outside Python."""

    help: str
    metavar: str | None = None
    cli: Any = bool  # the flag's type; a list makes it repeatable
    http: Any = None  # the parameter's type, if the server takes it
    http_limit: int | None = None  # the largest number, or the longest list
    commands: tuple[str, ...] = ("recommend", "similar")


_of_a_user = partial(Option, commands=("recommend",))
_of_titles = partial(Option, commands=("recommend", "similar", "explain"))
_of_columns = partial(Option, cli=list[str], http=list[str], http_limit=20)  # a repeatable rule


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a whole number")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_caps(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{column}={most}" for column, most in value.items()]
    return _as_list(value)


def _well_formed(caps: list[str] | None) -> list[str] | None:
    if not all(re.fullmatch(r"\s*\S.*=\s*0*[1-9][0-9]{0,8}\s*", cap, re.S) for cap in caps or ()):
        raise ValueError("Input takes a column and a count of 1 or more, such as 'brand=2'")
    return caps


_WHOLE = BeforeValidator(_not_a_switch)


class ListRequest(BaseModel, frozen=True, defer_build=True, coerce_numbers_to_str=True):
    """What is asked of the lists of `recommend` or `similar`. `Run.recommend` describes each field.

    A field of the type `Any` may name a file, and `ListBuilder` checks it when it reads it.
    """

    k: Annotated[int, Field(ge=1), _WHOLE, Option("Length of a list.", "N", int, int, 1000)] = 20
    history: Annotated[
        Any, _of_a_user("An item just had; repeatable.", "ITEM", list[str], list[ItemId], 1000)
    ] = None
    allow: Annotated[Any, Option("Only these items.", "FILE", Path, list[ItemId], 10_000)] = None
    block: Annotated[Any, Option("Never these items.", "FILE", Path, list[ItemId], 10_000)] = None
    items: Annotated[
        Any, Option("The table for rules; by default the run's item features.", "FILE", Path)
    ] = None
    where: Annotated[
        list[str] | None,
        BeforeValidator(_as_list),
        _of_columns("Only items that meet this condition; also != < <= > >=.", "COLUMN=VALUE"),
    ] = None
    max_per: Annotated[
        list[str] | None,
        BeforeValidator(_as_caps),
        AfterValidator(_well_formed),
        _of_columns("At most N items that share a value of a column, such as brand=2.", "COLUMN=N"),
    ] = None
    include_seen: Annotated[
        bool | None, _of_a_user("Also the user's items; the default with repeats.", http=bool)
    ] = None
    max_seen: Annotated[
        int | None, Field(ge=0), _WHOLE, _of_a_user("At most N of the user's items.", "N", int, int)
    ] = None
    reasons: Annotated[bool, _of_a_user("Say why each is listed.", http=bool)] = False
    titles: Annotated[Any, _of_titles("A table of items and titles to show.", "FILE", Path)] = None
    title_col: Annotated[str, _of_titles("Their column, by name or position.", "C", str)] = ""
    encoding: Annotated[str, _of_titles("Encoding of the files read here.", "E", str)] = (
        DataOptions.encoding
    )

    @classmethod
    def checked(cls, options: Mapping[str, Any], command: str) -> Self:
        """Check a caller's options, of which None means the default. A fault is a `UsageError`."""
        for name in options:
            if name not in OPTIONS:
                raise unknown_name("option of a list", name, options_of(command))
            if command not in OPTIONS[name].commands:
                raise UsageError(f"{option(name)} does not apply to {command}.")
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
        name, value = str(fault["loc"][0]), fault["input"]
        message = fault["msg"].removeprefix("Value error, ").replace("Input", option(name), 1)
        shown = repr(value) if isinstance(value, str | int | float | list) else type(value).__name__
        raise UsageError(f"{message}. Got {shown}.")

    @property
    def caps(self) -> list[tuple[str, int]]:
        """The column and the count of each entry of `max_per`."""
        parts = (cap.rpartition("=") for cap in self.max_per or ())
        return [(column.strip(), int(most)) for column, _, most in parts]

    def uses_only(self, names: Iterable[str]) -> bool:
        """Tell whether every other option has its default."""
        for name in self.model_fields_set.difference(names):
            value, default = getattr(self, name), ListRequest.model_fields[name].default
            if type(value) is not type(default) or value != default:
                return False
        return True


OPTIONS = {
    name: next(each for each in field.metadata if isinstance(each, Option))
    for name, field in ListRequest.model_fields.items()
}


def options_of(command: str) -> list[str]:
    """Name the options that `recommend`, `similar` or `explain` takes."""
    return [name for name, each in OPTIONS.items() if command in each.commands]
