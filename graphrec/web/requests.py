"""What the routes take. The options of a list, with their limits, come from `ListRequest`."""

import re
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, get_origin

import pandas as pd
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, create_model

from graphrec.core.clock import DAY
from graphrec.core.features.values import id_text, plain
from graphrec.core.ids import FORGOTTEN, GUEST, short_spelling
from graphrec.data.intake import IntakePolicy
from graphrec.data.schema.times import PLACEHOLDER_DATES
from graphrec.data.splits import duration
from graphrec.errors import UsageError, option, spelling_options
from graphrec.serving.request import OPTIONS, ItemId, ListRequest, options_of
from graphrec.store.posted import Cell, PostedEvent
from graphrec.store.served_lists import DAYS_KEPT

MOST_BYTES = 1 << 20
MOST_EVENTS, MOST_ITEMS = 10_000, 1000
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


IdText = Annotated[str, Field(min_length=1, max_length=256), BeforeValidator(_as_text)]
NewId = Annotated[IdText, AfterValidator(_not_reserved)]
Moment = Annotated[datetime, BeforeValidator(_clear_time), AfterValidator(_plausible)]

Text = Annotated[str, Field(max_length=1000)]
Surface = Annotated[str, Field(min_length=1, max_length=64), BeforeValidator(_as_text)]

_BOUNDED = {list[ItemId]: list[IdText], list[str]: list[Text], str: Text}
REPEATABLE = {name for name, each in OPTIONS.items() if get_origin(each.http) is list}


class _Strict(BaseModel, extra="forbid"):
    pass


def _parameter(name: str) -> tuple[Any, Any]:
    """Turn a field of `ListRequest` into a type and a default, with the server's limit."""
    spec, field = OPTIONS[name], ListRequest.model_fields[name]
    kind = _BOUNDED.get(spec.http, spec.http)
    limit: dict[str, Any] = {"max_length" if name in REPEATABLE else "le": spec.http_limit}
    kind = kind | None if field.default is None else kind
    return Annotated[kind, Field(description=spec.help, **limit), *field.metadata], field.default


def _route_model(name: str, command: str, **own: Any) -> Any:
    """Make the model of a route's own parameters, and of the options that its command takes."""
    options: Any = {each: _parameter(each) for each in options_of(command) if OPTIONS[each].http}
    return create_model(name, __base__=_Strict, **own, **options)


_USER = IdText | None, None
_USERS = list[IdText] | None, Field(default=None, max_length=1000)
_RECORDING: Any = {
    "surface": (Surface | None, Field(default=None, description="Where it is shown, as `home`.")),
    "skip_shown": (Text | None, Field(default=None, description="Not what was shown in, say, 7d.")),
}
Recommend: Any = _route_model("Recommend", "recommend", user=_USER, **_RECORDING)
RecommendForMany: Any = _route_model(
    "RecommendForMany", "recommend", user=_USER, users=_USERS, **_RECORDING
)
Similar: Any = _route_model("Similar", "similar", item=(IdText, ...))
Explain: Any = _route_model("Explain", "explain", user=(IdText, ...), item=(IdText, ...))


class Outcomes(_Strict):
    since: Text | None = None
    window: Text = "1d"


def spelling_parameters() -> AbstractContextManager[None]:
    """Let faults name a route's parameters, and not a command's flags. The block must not await."""

    def spell(name: str, _: Any) -> str:
        is_servers = name in ("items", "log_lists")
        return f"the server's `{name}`, when you start it" if is_servers else f"`{name}`"

    return spelling_options(spell)


def list_request(asked: BaseModel, command: str) -> ListRequest:
    given = asked.model_fields_set & OPTIONS.keys()
    with spelling_parameters():
        return ListRequest.checked({name: getattr(asked, name) for name in given}, command)


def shown_since(asked: Any, records_lists: bool) -> int | None:
    """Turn `skip_shown` into the instant from which a user's lists are looked up."""
    if asked.skip_shown is None:
        return None
    with spelling_parameters():
        if not records_lists:
            raise UsageError(f"`skip_shown` needs recorded lists. Give {option('log_lists')}.")
        length = duration(asked.skip_shown, "skip_shown")
    if length > DAYS_KEPT * DAY:
        raise UsageError(f"`skip_shown` is at most {DAYS_KEPT}d, since no list is kept longer.")
    return time.time_ns() - length


def users_of(asked: Any) -> list[str | None]:
    """List whom a request is for, where None is someone new, and bound its answer."""
    users = getattr(asked, "users", None)
    if users is not None and asked.user is not None:
        raise UsageError("Give user or users, and not both.")
    users = [asked.user] if users is None else users
    if asked.anonymous and users != [None]:
        raise UsageError("An anonymous visitor has no id, so give no user with it.")
    if len(users) != 1 and asked.history is not None:
        raise UsageError("A history is one person's, so give at most one user with it.")
    most = _MOST_ROWS_WITH_REASONS if asked.reasons else _MOST_ROWS
    if len(users) * asked.k > most:
        raise UsageError(f"The users times k may be at most {most:,}.")
    if len(users) * (asked.offset + asked.k) > _MOST_ROWS:
        raise UsageError(f"The users times the sum of offset and k may be at most {_MOST_ROWS:,}.")
    return users


def require_real_ids(ids: Iterable[str], policy: IntakePolicy) -> None:
    """Refuse the ids that would be blanks in the run's exports."""
    for text in {r"\N", *policy.options.missing}.intersection(ids):
        raise UsageError(f"To this run, {text!r} stands for a missing id. Give the real one.")


class NewEvent(_Strict):
    user: NewId
    item: NewId
    time: Moment | None = Field(default=None, description="By default, when the server got it.")
    event: IdText | None = Field(default=None, description="Its kind, such as view or purchase.")
    weight: float | None = Field(default=None, ge=0, le=1e9, allow_inf_nan=False, strict=True)
    value: Annotated[float, Field(ge=-1e12, le=1e12, allow_inf_nan=False, strict=True)] | None = (
        Field(default=None, description="Such as the line's revenue. Below 0, it is a refund.")
    )
    id: IdText | None = Field(
        default=None, description="An event with an id seen before is skipped."
    )

    def posted(self, now: int, policy: IntakePolicy) -> PostedEvent:
        """Refuse a missing id, and an unknown kind, which could mean either yes or no."""
        require_real_ids([self.user, self.item], policy)
        kind = (self.event or "").casefold()
        if not policy.knows(kind):
            known = ", ".join(map(repr, sorted(policy.known_kinds)))
            raise UsageError(
                f"This run knows no events of the kind {self.event!r}, only {known}. Leave `event` "
                "out for an ordinary interaction, or declare the kind in an update or a training, "
                f"with {option('event_weight', 'KIND=1')} or {option('reject', 'KIND')}."
            )
        at = now if self.time is None else pd.Timestamp(self.time).value
        is_refund = self.value is not None and self.value < 0
        rejects = is_refund or kind in policy.options.rejecting_kinds
        cells = self.user, self.item, at, self.event, self.weight, self.id, rejects
        return PostedEvent(*cells, value=self.value)


class NewMerge(_Strict):
    guest: NewId = Field(alias="from", description="The id under which the events were posted.")
    customer: NewId = Field(alias="into", description="The id that they now belong to.")

    def model_post_init(self, _: Any) -> None:
        if short_spelling(self.guest) == short_spelling(self.customer):
            raise ValueError("`from` and `into` should be two different ids")


class NewItem(BaseModel, extra="allow"):
    """An item, and its values for any columns of the item table."""

    item: NewId

    def model_post_init(self, _: Any) -> None:
        names = [plain(_storable(name)) for name in self.model_extra or ()]
        if not 0 < len(names) <= _MOST_COLUMNS:
            raise ValueError(f"give from 1 to {_MOST_COLUMNS} columns beside the item")
        if not all(names) or len(set(names)) < len(names):
            raise ValueError("each column needs a name of its own")
        self.cells(0)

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
