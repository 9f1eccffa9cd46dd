"""Keeping database passwords out of messages, wherever a URL was given by mistake.

It goes by the form of the text, so it needs no list of the passwords in use.
"""

import logging
import re
from typing import Any

MASK = "***"
EXAMPLE_URL = "postgresql://USER:PASSWORD@HOST/DATABASE"

# In each pattern, group 1 stays and the rest is the password. Lengths are bounded, since a
# server's messages quote what its clients send.
_VALUE = r"""(?:\\?'[^']{0,256}'|\\?"[^"]{0,256}"|\{[^}]{0,256}\}|[^\s&;]*[^\s&;'".,)])"""
_NO_PORT = r"(?!\d+(?:[/\\?]|\W*(?:\s|$)))"
_USER = r"[^\s:/\\\[]{0,256}:"
_PARAMETER = re.compile(
    rf"(?i)((?:password|passwd|pwd) ?(?:=|%3D) ?|[?&;](?:pass|secret|token|key)\w{{0,20}}=){_VALUE}"
)
# A Path turns the two slashes of a URL into one, or on Windows into a backslash.
_IN_URL = re.compile(rf"((?<=\w\w):[/\\]{{1,4}}{_USER})\S{{1,4096}}(?=@)")
_WITH_SPACES = re.compile(rf"((?<=\w\w):[/\\]{{1,2}}{_USER}){_NO_PORT}[^\s@/\\][^@]{{1,64}}(?=@)")
_CUT_SHORT = re.compile(rf"((?<=\w\w):/{{1,2}}{_USER}){_NO_PORT}[^\s@/\\]*[^\s@/\\'\".,):]")
_WITHOUT_SCHEME = re.compile(r"((?<=\w):)(?![/\\])[^\s@]{1,256}(?=@(?:[^\W\d]|\d+\.\d|\[))")
_URL_PATTERNS = (_IN_URL, _WITH_SPACES, _CUT_SHORT)

_SCHEME = re.compile(r"\w\w:[/\\]")
_CONNECTION_STRING = re.compile(r"(?i)\b(host|dbname|user|server|driver|dsn|uid) ?=")


def masked(text: str) -> str:
    """Replace each password of a URL or a connection string in a text.

    Example:
        >>> masked("No run in postgresql:/ann:sesame@db/shop.")
        'No run in postgresql:/ann:***@db/shop.'
    """
    return EXAMPLE_URL.join(map(_masked_part, text.split(EXAMPLE_URL)))


def _masked_part(text: str) -> str:
    for pattern in (_PARAMETER, *_URL_PATTERNS, _WITHOUT_SCHEME):
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def has_password(text: str) -> bool:
    """Tell whether a text is surely a URL or a connection string, and holds a password.

    It is stricter than `masked`, since an id or a file may well be called `a:b@c`.
    """
    if _PARAMETER.search(text) and (_SCHEME.search(text) or _CONNECTION_STRING.search(text)):
        return True
    return bool(_IN_URL.search(text) or _WITH_SPACES.search(text))


def mask_error(error: BaseException | None) -> None:
    """Mask an error in place, and the errors that its traceback would show before it."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(map(_masked_value, error.args))
        # These are shown in the place of `args`, by OSError, ImportError and Click's errors.
        for name in ("filename", "filename2", "msg", "message"):
            value = getattr(error, name, None)
            if (safe := _masked_value(value)) is not value:
                setattr(error, name, safe)
        error = error.__cause__ or error.__context__


def _masked_value(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    safe = masked(value)
    return value if safe == value else safe


def mask_log_records() -> None:
    """Mask graphrec's own log records from now on, whichever handler gets them.

    A filter would not do: that of a logger never sees the records of the loggers below it.
    """
    make_record = logging.getLogRecordFactory()

    def make_masked_record(*args: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*args, **keywords)
        if str(record.name).partition(".")[0] == "graphrec":
            message = record.getMessage()
            if (safe := masked(message)) != message:
                record.msg, record.args = safe, ()
        return record

    logging.setLogRecordFactory(make_masked_record)
