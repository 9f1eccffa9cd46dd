"""The files in a run's folder that say where its event stores are.

A server writes one before it acknowledges a post, and `update` reads every store that they name.
They are no part of the run itself, so they stay when the run in the folder is replaced.
"""

import json
import os
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from graphrec.errors import GraphrecError, StoreDown, installing_extra, option
from graphrec.files import staged, writing
from graphrec.store.record import checksum

if TYPE_CHECKING:
    from graphrec.store.event_store import EventStore

_PATTERN = "store-*.json"
_INSIDE = "events.sqlite"


class Link(NamedTuple):
    """Where a store is.

    Attributes:
        identity: The store's own, which tells it from another at the same place.
        place: The path of a SQLite file, or a URL without its password.
        used: Whether anything may have been posted to it.
        since: When it was linked, in nanoseconds since 1970.
    """

    identity: str
    place: Path | str
    used: bool
    since: int

    @property
    def is_missing(self) -> bool:
        return isinstance(self.place, Path) and not self.place.exists()


def default_file(run: Path) -> Path:
    """Name the SQLite file beside a run, or inside one that is a mount point."""
    run = run.resolve()
    inside, beside = run / _INSIDE, run.parent / f"{run.name}.{_INSIDE}"
    for file in (inside, beside):
        if file.exists():
            return file
    # Beside a container's volume, a file would end with the container.
    apart = os.path.ismount(run) or not os.access(run.parent, os.W_OK)
    return inside if apart and os.access(run, os.W_OK) else beside


def open_store(place: Path | str, read_only: bool = False) -> "EventStore":
    """Open the store at a URL or a path. It connects on first use."""
    try:
        from graphrec.store.event_store import EventStore

        return EventStore(place, read_only)
    except ImportError as error:
        raise GraphrecError(
            f"The event store needs the package {error.name}. {installing_extra('serve,sql')}."
        ) from None


def read_links(run: Path) -> list[Link]:
    """List a run's links, the latest last."""
    return sorted(_links_by_file(run).values(), key=lambda link: link.since)


def write_link(run: Path, identity: str, place: Path | str, used: bool) -> None:
    """Link a store to a run, unless it is already. A link to where it no longer is goes."""
    run, found = run.resolve(), _links_by_file(run)
    # The default file alone is made without being asked for, so only its loss may be harmless.
    used = used or place != default_file(run)
    same_store = {file: link for file, link in found.items() if link.identity == identity}
    if any(link.place == place and link.used >= used for link in same_store.values()):
        return
    used = used or any(link.used for link in same_store.values())
    record = {"identity": identity, "used": used, "since": time.time_ns(), "url": place}
    if isinstance(place, Path):
        record |= {"url": None, "path": str(place), "relative": str(place)}
        with suppress(ValueError):  # on Windows, there is no way from one drive to another
            record["relative"] = os.path.relpath(place, run)
    name = _PATTERN.replace("*", checksum(f"{identity} {place}".encode()))
    with writing(run):
        with staged(run / name) as draft, draft.open("w") as file:
            json.dump(record, file)
            file.flush()
            os.fsync(file.fileno())
        for other, link in same_store.items():
            if other.name != name and (link.place == place or link.is_missing):
                other.unlink(missing_ok=True)


def copy_links(links: Iterable[Link], run: Path) -> None:
    """Let a copy of a run share the stores of the original."""
    for link in links:
        if link.identity:
            write_link(run, link.identity, link.place, link.used)
        else:
            with closing(open_store(link.place, read_only=True)) as store:
                write_link(run, store.state().identity, link.place, used=True)


def remove_links(run: Path, identities: Collection[str]) -> None:
    with writing(run):
        for file, link in _links_by_file(run).items():
            if link.identity in identities:
                file.unlink()


def links_with_default(run: Path) -> list[Link]:
    """Add the default SQLite file, to which a server that cannot write the run posts unlinked."""
    links, file = read_links(run), default_file(run)
    unlinked = file.is_file() and all(link.place != file for link in links)
    return [Link("", file, False, 0), *links] if unlinked else links


def reach(
    links: Iterable[Link], url: str | None, held: ExitStack, read_only: bool
) -> tuple[dict["EventStore", str], dict[str, str]]:
    """Open the store at `url` and those of some links, until `held` closes.

    Return the stores with their identities, and by identity why each needed one is not there.
    """
    stores: dict[EventStore, str] = {}
    failures: dict[str, str] = {}
    if url is not None:
        store = held.enter_context(closing(open_store(str(url), read_only)))
        stores[store] = store.state().identity
    for link in links:
        # A database may have another address on another machine, but a file may have a copy.
        is_open = link.identity in stores.values() and isinstance(link.place, str)
        if is_open or (link.is_missing and not link.used):
            continue
        try:
            if all(store.place != link.place for store in stores):
                store = held.enter_context(closing(open_store(link.place, read_only)))
                stores[store] = store.state().identity
            if link.used:
                failures[link.identity] = f"The event store at {link.place} is now another one."
        except StoreDown as error:
            if not link.identity:
                raise
            failures[link.identity] = str(error)
    return stores, {name: why for name, why in failures.items() if name not in stores.values()}


def cure_for_a_lost_store() -> str:
    return (
        f"Events that were posted to it would be missed. If it is elsewhere or needs a password, "
        f"give its URL as {option('events')}. If it is lost for good, run update once with "
        f"{option('events', 'none')}."
    )


def _links_by_file(run: Path) -> dict[Path, Link]:
    found = {}
    for file in sorted(run.glob(_PATTERN)):
        try:
            record = json.loads(file.read_bytes())
            place = record["url"] or _find_file(run, record["relative"], record["path"])
            found[file] = Link(record["identity"], place, record["used"], record["since"])
        except FileNotFoundError:  # another process has replaced it
            continue
        except (ValueError, KeyError, TypeError):
            raise GraphrecError(
                f"{file} is damaged. Delete it, and give the event store as {option('events')}."
            ) from None
    return found


def _find_file(run: Path, relative: str, path: str) -> Path:
    """The file may have moved with the run, have stayed behind, or have been renamed with it."""
    places = ((run.resolve() / relative).resolve(), Path(path))
    if found := [place for place in places if place.exists()]:
        return found[0]
    return default_file(run) if path.endswith(_INSIDE) else Path(path)
