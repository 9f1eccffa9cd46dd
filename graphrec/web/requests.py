"""What the routes take, with every limit. docs/deploy.md states them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from graphrec.core.features.values import id_text, plain
from graphrec.core.ids import FORGOTTEN, GUEST
from graphrec.data.schema.times import PLACEHOLDER_DATES
from graphrec.store.posted import Cell, PostedEvent

MOST_BYTES = 1 << 20
MOST_EVENTS = 10_000
MOST_ITEMS = 1000
_MOST_ROWS, _MOST_ROWS_WITH_REASONS = 100_000, 10_000
_MOST_COLUMNS, _LONGEST_CELL = 100, 10_000
_FIRST_YEAR = 1900
_CLEAR_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|([1-9]\d{8,9}|1\d{12})(\.\d*)?")


def _as_text(value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    if isinstance(value, bool) or not (whole or isinstance(value, str | int)):
        raise ValueError("it should be a text or a whole number")
    return _storable(id_text(value).strip())


def _storable(text: str) -> str:
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise ValueError("it has a NUL or half of a surrogate pair")
    return text


def _not_ours(text: str) -> str:
    if text.startswith((GUEST, FORGOTTEN)) or "\n" in text:
        raise ValueError(f"an id is one line, and starts with neither {GUEST!r} nor {FORGOTTEN!r}")
    return text


def _plausible(moment: datetime) -> datetime:
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if moment > datetime.now(UTC) + timedelta(days=1):
        raise ValueError("it is more than a day ahead of the server's clock")
    if moment.year < _FIRST_YEAR or f"{moment:%Y-%m-%d}" in PLACEHOLDER_DATES:
        raise ValueError("it is a placeholder for no time, so leave it out")
    return moment


def _clear_time(value: Any) -> Any:
    """Other numbers, such as 202612301200, could as well be a date without its punctuation."""
    if not _CLEAR_TIME.fullmatch(str(value)):
        raise ValueError("it should be like 2024-03-01T12:00:00Z, or seconds since 1970")
    return value


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{name}={most}" for name, most in value.items()]
    return [value] if isinstance(value, str) else value


Id = Annotated[str, Field(min_length=1, max_length=256), BeforeValidator(_as_text)]
NewId = Annotated[Id, AfterValidator(_not_ours)]
Moment = Annotated[datetime, BeforeValidator(_clear_time), AfterValidator(_plausible)]
Length = Annotated[int, Field(ge=1, le=1000, description="The length of a list.")]
Rule = Annotated[str, Field(max_length=1000)]
Rules = Annotated[list[Rule], Field(max_length=20), BeforeValidator(_listed)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Ruled(_Strict):
    k: Length = 20
    allow: list[Id] | None = Field(default=None, max_length=10_000, description="Only these items.")
    block: list[Id] | None = Field(
        default=None, max_length=10_000, description="Never these items."
    )
    where: Rules = Field(default=[], description="Conditions on the item table, such as stock>0.")
    max_per: Rules = Field(
        default=[], description="Caps for the values of a column, such as brand=2."
    )


class Similar(_Ruled):
    item: Id


class Explain(_Strict):
    user: Id
    item: Id


class Recommend(_Ruled):
    user: Id | None = None
    history: list[Id] | None = Field(default=None, max_length=1000, description="Items just had.")
    include_seen: bool | None = Field(
        default=None, description="Also items that the user has. By default, if the run repeats."
    )
    max_seen: int | None = Field(
        default=None, ge=0, description="The most items that the user has."
    )
    reasons: bool = False

    @property
    def everyone(self) -> list[str | None]:
        return [self.user]

    @model_validator(mode="after")
    def _asks_for_someone(self) -> Self:
        if self.everyone == [None] and self.history is None:
            raise ValueError("give a user, a history or both")
        return self


class RecommendForMany(Recommend):
    users: list[Id] | None = Field(default=None, max_length=1000)

    @property
    def everyone(self) -> list[str | None]:
        return [self.user] if self.users is None else [*self.users]

    @model_validator(mode="after")
    def _asks_for_a_bounded_answer(self) -> Self:
        if self.users is not None and self.user is not None:
            raise ValueError("give user or users, and not both")
        if self.history is not None and len(self.everyone) != 1:
            raise ValueError("a history is one person's, so give at most one user with it")
        if len(self.everyone) * self.k > (
            most := _MOST_ROWS_WITH_REASONS if self.reasons else _MOST_ROWS
        ):
            raise ValueError(f"the users times k may be at most {most:,}")
        return self


class NewEvent(_Strict):
    user: NewId
    item: NewId
    time: Moment | None = Field(default=None, description="By default, when the server got it.")
    event: Id | None = Field(default=None, description="Its kind, such as view or purchase.")
    weight: float | None = Field(default=None, ge=0, le=1e9, allow_inf_nan=False, strict=True)
    id: Id | None = Field(default=None, description="An event with an id seen before is skipped.")

    def posted(self, now: int) -> PostedEvent:
        time = now if self.time is None else pd.Timestamp(self.time).value
        return PostedEvent(self.user, self.item, time, self.event, self.weight, self.id)


class NewItem(BaseModel):
    """An item, and its values for any columns of the item table."""

    model_config = ConfigDict(extra="allow")
    item: NewId

    @model_validator(mode="after")
    def _has_cells(self) -> Self:
        names = [plain(_storable(name)) for name in self.model_extra or ()]
        if not 0 < len(names) <= _MOST_COLUMNS:
            raise ValueError(f"give from 1 to {_MOST_COLUMNS} columns beside the item")
        if not all(names) or len(set(names)) < len(names):
            raise ValueError("each column needs a name of its own")
        self.cells(0)
        return self

    def cells(self, now: int) -> dict[str, Cell]:
        return {name: Cell(_cell(name, of), now) for name, of in (self.model_extra or {}).items()}


def _cell(name: str, value: Any) -> str | None:
    if value is None:
        return None
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str | int | float) and part == part for part in parts):
        raise ValueError(f"{name!r} should be a text, a number, or a list of those")
    if len(text := "|".join(id_text(part).strip() for part in parts)) > _LONGEST_CELL:
        raise ValueError(f"{name!r} may have at most {_LONGEST_CELL:,} characters")
    return _storable(text)
