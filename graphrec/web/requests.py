"""What the routes take. The options of a list, with their limits, come from `ListRequest`."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self, get_origin

import pandas as pd
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    model_validator,
)

from graphrec.core.features.values import id_text, plain
from graphrec.core.ids import FORGOTTEN, GUEST
from graphrec.data.schema.times import PLACEHOLDER_DATES
from graphrec.errors import UsageError
from graphrec.serving.request import OPTIONS, ItemId, ListRequest, options_of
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


def _not_reserved(text: str) -> str:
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
    """Refuse a number such as 202612301200, which could as well be a date without punctuation."""
    if not _CLEAR_TIME.fullmatch(str(value)):
        raise ValueError("it should be like 2024-03-01T12:00:00Z, or seconds since 1970")
    return value


Id = Annotated[str, Field(min_length=1, max_length=256), BeforeValidator(_as_text)]
NewId = Annotated[Id, AfterValidator(_not_reserved)]
Moment = Annotated[datetime, BeforeValidator(_clear_time), AfterValidator(_plausible)]

_BOUNDED = {list[ItemId]: list[Id], list[str]: list[Annotated[str, Field(max_length=1000)]]}
REPEATABLE = {name for name, option in OPTIONS.items() if get_origin(option.http) is list}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _ListParameters(_Strict):
    def list_request(self) -> ListRequest:
        given = self.model_fields_set & OPTIONS.keys()
        return ListRequest.checked({name: getattr(self, name) for name in given})


def _parameter(name: str) -> tuple[Any, Any]:
    """Turn a field of `ListRequest` into a type and a default, with the server's limit."""
    option, field = OPTIONS[name], ListRequest.model_fields[name]
    kind = _BOUNDED.get(option.http, option.http)
    limit: dict[str, Any] = {"max_length" if name in REPEATABLE else "le": option.http_limit}
    kind = kind | None if field.default is None else kind
    return Annotated[kind, Field(description=option.help, **limit), *field.metadata], field.default


def _parameters_of(for_users: bool) -> type[_ListParameters]:
    fields: Any = {name: _parameter(name) for name in options_of(for_users) if OPTIONS[name].http}
    return create_model("ListParameters", __base__=_ListParameters, **fields)


_OfSimilar: Any = _parameters_of(for_users=False)
_OfRecommend: Any = _parameters_of(for_users=True)


class Similar(_OfSimilar):
    item: Id


class Explain(_Strict):
    user: Id
    item: Id


class Recommend(_OfRecommend):
    user: Id | None = None

    def _listed_users(self) -> list[str | None]:
        return [self.user]

    def users_for(self, request: ListRequest) -> list[str | None]:
        """List whom the request is for, where None is someone new, and bound its answer."""
        users = self._listed_users()
        if users == [None] and request.history is None:
            raise UsageError("Give a user, a history or both.")
        if len(users) != 1 and request.history is not None:
            raise UsageError("A history is one person's, so give at most one user with it.")
        most = _MOST_ROWS_WITH_REASONS if request.reasons else _MOST_ROWS
        if len(users) * request.k > most:
            raise UsageError(f"The users times k may be at most {most:,}.")
        return users


class RecommendForMany(Recommend):
    users: list[Id] | None = Field(default=None, max_length=1000)

    def _listed_users(self) -> list[str | None]:
        if self.users is not None and self.user is not None:
            raise UsageError("Give user or users, and not both.")
        return [self.user] if self.users is None else [*self.users]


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
