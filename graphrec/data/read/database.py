"""Reading the rows of an SQL query, without ever showing the password in the database's URL."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

import pyarrow as pa

from graphrec.core.features.values import id_text
from graphrec.data.read.arrow import as_in_csv, from_arrow
from graphrec.data.read.table import Table, require_rows
from graphrec.errors import GraphrecError, UsageError, installing_extra, option
from graphrec.passwords import EXAMPLE_URL

_ROWS_IN_A_BATCH = 100_000
_URL = re.compile(r"([A-Za-z][\w+]+)://(.*)", re.S)
# A mistyped URL, or a driver's own connection string, may hold a password as well.
_NEARLY_URL = re.compile(r"(?is)\s*[\w+:]{2,}:/.*|[^/\\]*:.*@.*|.*\b(password|pwd) *=.*")
_SECRET_PARAMETER = re.compile(r"(?i)(?:pass\w*|pwd|secret\w*|token|key)=([^&;]+)")


def is_url(source: Any) -> bool:
    """Tell whether a source is meant as a URL. Such text must never be shown or stored."""
    if not isinstance(source, str | Path):
        return False
    text = str(source)
    return bool(_URL.match(text) or (_NEARLY_URL.fullmatch(text) and not _exists(text)))


def _exists(text: str) -> bool:
    try:
        return Path(text).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def public_url(url: str) -> str:
    """Cut from a URL the user, the password and the parameters, which may hold secrets too."""
    if not (parts := _URL.fullmatch(url)):
        return "the URL"
    rest = parts[2]
    if not _names_a_file(parts[1]):
        # After a `?`, an `@` could be in a parameter's password, or end the user's password.
        rest = "" if re.search(r"\?.*@", rest, re.S) else rest.rpartition("@")[2]
        rest = re.sub(r"(?s)^([^/\[:]*):(?!\d+([/?]|$)).*", r"\1", rest)  # no port, so a password
    return f"{parts[1]}://{rest.partition('?')[0].partition(';')[0]}"


def _names_a_file(scheme: str) -> bool:
    return scheme.lower() in ("sqlite", "sqlite+pysqlite", "duckdb")


def read_query(url: str, query: str) -> list[Table]:
    """Run a query, and return its rows in batches. Nothing is committed."""
    parts, name = _URL.fullmatch(url), public_url(url)
    if not parts:
        raise UsageError(
            f"The data is neither a file nor a database URL of the form {EXAMPLE_URL}."
        )
    if parts[1].lower() in ("http", "https", "ftp", "s3", "gs", "file"):
        raise UsageError(f"Cannot read from {name}. Give the path of a copy on this machine.")
    if not query.strip():
        raise UsageError(
            f"Say which rows of {name} to read, as in {option('query', 'SELECT * FROM orders')}."
        )
    try:
        return _fetch(url, query, name)
    except GraphrecError:
        raise
    except ImportError as error:
        in_extra = re.search("sqlalchemy|psycopg(?!2)", str(error))
        problem = f"{error}. {installing_extra('sql') if in_extra else 'Install it'}"
    except ValueError:  # its text quotes the part of the URL that is no port
        problem = f"its URL should have the form {EXAMPLE_URL}"
    except Exception as error:  # drivers share no base class
        reason = str(getattr(error, "orig", None) or error).strip()
        problem = f"{reason.rstrip('.')}. Check the URL and {option('query')}"
    # Raised out here, so that the driver's own error does not travel along with ours.
    raise GraphrecError(f"Cannot read from {name}: {without_secrets(problem, url)}.")


def without_secrets(message: str, url: str) -> str:
    """Blank out a URL's passwords wherever a message quotes them, percent-encoded or not."""
    written = _SECRET_PARAMETER.findall(url) + _SECRET_PARAMETER.findall(unquote_plus(url))
    written += re.findall(r"(?s)://[^:]*:(.+)@", url)
    forms = {form for each in written for form in (each, unquote(each), unquote_plus(each))}
    forms |= {shown for form in forms for shown in (quote(form, safe=""), repr(form)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        message = message.replace(form, "***")
    return message


def address_of(url: str) -> Any:
    """Parse a URL for SQLAlchemy. PostgreSQL gets the driver that the extra `sql` installs."""
    import sqlalchemy

    if not _names_a_file(url.partition(":")[0]) and re.search(r"://.*[@/?].*@", url, re.S):
        raise UsageError(
            "The URL has an @, / or ? where it could be misread. Within a name or a password, "
            "write them as %40, %2F and %3F."
        )
    address = sqlalchemy.make_url(url)
    bare = address.drivername in ("postgres", "postgresql")
    return address.set(drivername="postgresql+psycopg") if bare else address


def _fetch(url: str, query: str, name: str) -> list[Table]:
    import sqlalchemy

    address = address_of(url)
    backend = address.get_backend_name()
    if backend == "sqlite" and "uri" not in address.query and not _exists(address.database or "?"):
        raise GraphrecError(  # SQLite would make an empty one
            f"There is no database file at {name}. An absolute path needs four slashes."
        )
    engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
    # Without parameters, a % in the query is no placeholder.
    execution: dict[str, Any] = {"stream_results": True, "no_parameters": True}
    execution |= {"postgresql_readonly": True} if backend == "postgresql" else {}
    with engine.connect().execution_options(**execution) as connection:
        if backend == "sqlite":
            connection.exec_driver_sql("PRAGMA query_only = ON")
        if address.get_driver_name() == "psycopg":
            _load_far_times_as_blanks(connection.connection.driver_connection)
        result = connection.exec_driver_sql(query)
        names, batches, count = list(result.keys()), [], 0
        for rows in result.partitions(_ROWS_IN_A_BATCH):
            require_rows(count := count + len(rows), name)
            columns = [_column(cells) for cells in zip(*rows, strict=True)]
            batches.append(from_arrow(name, pa.table(columns, names), f"{backend} query"))
    if not batches:
        raise GraphrecError(f"{option('query')} selects no rows from {name}.")
    return batches


def _load_far_times_as_blanks(connection: Any) -> None:
    """Make psycopg give None for `infinity`, and for other times that Python cannot hold."""
    import psycopg

    class Loader(psycopg.adapt.Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            usual: Any = psycopg.adapters.get_loader(oid, psycopg.pq.Format.TEXT)
            self.usual = usual(oid, context)

        def load(self, data: Any) -> Any:
            try:
                return self.usual.load(data)
            except psycopg.DataError:
                return None

    for kind in ("date", "timestamp", "timestamptz"):
        connection.adapters.register_loader(kind, Loader)


def _column(cells: tuple[Any, ...]) -> pa.Array:
    """Convert a column's values to Arrow. If their types differ, as in SQLite, make them text."""
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return pa.array([None if c is None else id_text(as_in_csv(c)) for c in cells], pa.string())
