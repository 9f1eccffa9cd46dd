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
_repeatable = partial(Option, cli=list[str], http=list[str], http_limit=20)


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a whole number")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _with_numbers(sign: str, number: str, form: str) -> Any:
    """Make the type of a repeatable rule such as `brand=2`, which may also be a mapping."""
    pattern = re.compile(rf"\s*\S.*{sign}\s*(?:{number})\s*", re.S)

    def as_texts(value: Any) -> Any:
        if isinstance(value, Mapping):
            return [f"{key}{sign}{count}" for key, count in value.items()]
        return _as_list(value)

    def well_formed(rules: list[str] | None) -> list[str] | None:
        if not all(map(pattern.fullmatch, rules or ())):
            raise ValueError(f"Input takes {form}")
        return rules

    return Annotated[list[str] | None, BeforeValidator(as_texts), AfterValidator(well_formed)]


_COUNT, _FACTOR = r"0*[1-9][0-9]{0,8}", r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_LARGEST_FACTOR, _MOST_PAGES = 1e6, 100
_Caps: Any = _with_numbers("=", _COUNT, "a column and a count of 1 or more, such as 'brand=2'")
_Boosts: Any = _with_numbers(":", _FACTOR, "a condition and a factor above 0, such as 'margin>9:2'")
_Pins: Any = _with_numbers(":", _COUNT, "an item and a rank of 1 or more, such as 'mug-7:1'")
_Quotas: Any = _with_numbers(":", _COUNT, "a condition and a count of 1 or more, such as 'new=1:2'")
_WHOLE = BeforeValidator(_not_a_switch)


class ListRequest(BaseModel, frozen=True, defer_build=True, coerce_numbers_to_str=True):
    """What is asked of the lists of `recommend` or `similar`. `Run.recommend` describes each field.

    A field of the type `Any` may name a file, and `ListBuilder` checks it when it reads it.
    """

    k: Annotated[int, Field(ge=1), _WHOLE, Option("Length of a list.", "N", int, int, 1000)] = 20
    offset: Annotated[
        int,
        Field(ge=0),
        _WHOLE,
        Option("Skip the first N, for a later page.", "N", int, int, 10_000),
    ] = 0
    anonymous: Annotated[bool, _of_a_user("For a visitor with no id or history.", http=bool)] = (
        False
    )
    history: Annotated[
        Any, _of_a_user("An item just had; repeatable.", "ITEM", list[str], list[ItemId], 1000)
    ] = None
    allow: Annotated[Any, Option("Only these items.", "FILE", Path, list[ItemId], 10_000)] = None
    block: Annotated[Any, Option("Never these items.", "FILE", Path, list[ItemId], 10_000)] = None
    block_pairs: Annotated[
        Any, _of_a_user("Never these items for these users, such as last week's.", "FILE", Path)
    ] = None
    items: Annotated[
        Any, Option("The table for rules; by default the run's item features.", "FILE", Path)
    ] = None
    where: Annotated[
        list[str] | None,
        BeforeValidator(_as_list),
        _repeatable("Only items that meet this condition; also != < <= > >=.", "COLUMN=VALUE"),
    ] = None
    max_per: Annotated[
        _Caps,
        _repeatable("At most N items that share a value of a column, such as brand=2.", "COLUMN=N"),
    ] = None
    boost: Annotated[
        _Boosts, _repeatable("Divide these items' ranks; below 1 it demotes.", "CONDITION:FACTOR")
    ] = None
    pin: Annotated[_Pins, _repeatable("Put an item at a rank, unless barred.", "ITEM:RANK")] = None
    at_least: Annotated[_Quotas, _repeatable("Keep N places for these items.", "CONDITION:N")] = (
        None
    )
    include_seen: Annotated[
        bool | None, _of_a_user("Also the user's items; the default with repeats.", http=bool)
    ] = None
    max_seen: Annotated[
        int | None, Field(ge=0), _WHOLE, _of_a_user("At most N of the user's items.", "N", int, int)
    ] = None
    reasons: Annotated[bool, _of_a_user("Say why each is listed.", http=bool)] = False
    titles: Annotated[
        Any, _of_titles("A table of items and titles to show.", "FILE", Path, bool)
    ] = None
    title_col: Annotated[str, _of_titles("Their column, by name or position.", "C", str, str)] = ""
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
            request = cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            raise _as_usage_error(error) from None
        request._require_consistent()
        return request

    def _require_consistent(self) -> None:
        if self.anonymous and self.history is not None:
            raise UsageError(f"A visitor with a {option('history')} is not {option('anonymous')}.")
        for _, factor in self.pairs("boost"):
            if not 1 / _LARGEST_FACTOR <= factor <= _LARGEST_FACTOR:
                raise UsageError(
                    f"A factor of {option('boost')} is from 0.000001 to 1000000, and not "
                    f"{factor:g}. To leave items out, use {option('where')}."
                )
        pins = set(self.pairs("pin"))
        if len({rank for _, rank in pins}) < len(pins):
            raise UsageError(f"{option('pin')} puts two items at one rank.")
        if self.at_least and self.offset > _MOST_PAGES * self.k:  # each is filled in turn
            raise UsageError(
                f"With {option('at_least')}, {option('offset')} is at most {_MOST_PAGES} times "
                f"{option('k')}."
            )
        if (places := sum(count for _, count in self.pairs("at_least"))) > self.k:
            raise UsageError(
                f"{option('at_least')} keeps {places:,.0f} places, and {option('k')} is {self.k}."
            )

    def pairs(self, name: str) -> list[tuple[str, float]]:
        """Split each entry of `max_per`, `boost`, `pin` or `at_least` before its number."""
        if not (entries := getattr(self, name)):
            return []
        parts = (entry.rpartition("=" if name == "max_per" else ":") for entry in entries)
        return [(text.strip(), float(number)) for text, _, number in parts]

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


def _as_usage_error(error: ValidationError) -> UsageError:
    fault = error.errors()[0]
    name, value = str(fault["loc"][0]), fault["input"]
    message = fault["msg"].removeprefix("Value error, ").replace("Input", option(name), 1)
    is_plain = isinstance(value, str | int | float | list | dict)
    return UsageError(f"{message}. Got {repr(value) if is_plain else type(value).__name__}.")


def options_of(command: str) -> list[str]:
    """Name the options that `recommend`, `similar` or `explain` takes."""
    return [name for name, each in OPTIONS.items() if command in each.commands]
