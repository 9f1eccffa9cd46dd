"""The files in a run's folder that say where its event stores are.

A server writes one before it acknowledges a post, and `update` reads every store that they name.
They are no part of the run itself, so they stay when the run in the folder is replaced. A symbolic
link to a run has such files beside it too, which stay when it is pointed at another run.
"""

import glob
import json
import os
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from graphrec.errors import GraphrecError, StoreDown, WriteFailed, installing_extra, option
from graphrec.files import staged, writing
from graphrec.store.record import checksum

if TYPE_CHECKING:
    from graphrec.store.event_store import EventStore

_PATTERN = "store-*.json"
_INSIDE = "events.sqlite"


class Link(NamedTuple):
    """Where a store is."""

    identity: str  # the store's own, which tells it from another at the same place
    place: Path | str  # a SQLite file, or a URL without its password
    used: bool  # whether anything may have been posted to it
    since: int  # when it was linked, in nanoseconds since 1970; 0 if only for a split test's arm b
    has_moved: bool = False  # whether the store or the run is no longer where the link's file says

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
    found = (link for pattern in _patterns(run) for link in _links_by_file(run, pattern).values())
    return sorted(found, key=lambda link: link.since)


def write_link(
    run: Path, identity: str, place: Path | str, used: bool, as_arm_b: bool = False
) -> None:
    """Link a store to a run, unless it is already. A link to where it no longer is goes."""
    # A server makes the default file unasked, so that one may be lost unnoticed until it is used.
    used = used or place != default_file(run)
    link = Link(identity, place, used, 0 if as_arm_b else time.time_ns())
    inside, *beside = _patterns(run)
    for pattern in beside:
        with suppress(WriteFailed):
            _write(run, pattern, link)
    _write(run, inside, link)


def usual_place(run: Path) -> Path | str:
    """Tell where a server's posts go unless it is told: to the latest store that is still there."""
    for link in reversed(read_links(run)):
        if link.is_missing and not link.used:
            continue
        if not (isinstance(link.place, Path) and _holds_another_store(link.place, link.identity)):
            return link.place
    return default_file(run)


def place_in_use(run: Path) -> Path | str | None:
    """Give `usual_place`, if posts may have gone there for this run's own sake."""
    place, linked = usual_place(run), read_links(run)
    if isinstance(place, Path) and not place.exists():
        return None
    is_used = any(link.place == place and link.used and link.since for link in linked)
    return place if is_used or not linked else None  # an earlier release wrote no links


def _holds_another_store(file: Path, identity: str) -> bool:
    with suppress(StoreDown, FileNotFoundError), closing(open_store(file, True)) as store:
        return file.stat().st_size > 0 and store.state().identity != identity
    return False


def copy_links(links: Collection[Link], run: Path) -> None:
    """Let a copy of a run share the stores of the original."""
    for link in links:
        if link.identity:
            write_link(run, link.identity, link.place, link.used)
        elif all(other.place != link.place for other in links if other.identity):
            with closing(open_store(link.place, read_only=True)) as store:
                write_link(run, store.state().identity, link.place, used=True)


def remove_links(run: Path, identities: Collection[str]) -> None:
    with writing(run):
        for pattern in _patterns(run):
            for file, link in _links_by_file(run, pattern).items():
                if link.identity in identities:
                    file.unlink()


def links_with_default(run: Path) -> list[Link]:
    """Add the default SQLite file, to which a server that cannot write the run posts unlinked."""
    links, file = read_links(run), default_file(run)
    return [Link("", file, False, 0), *links] if file.is_file() else links


def reach(
    links: Iterable[Link], url: str | None, held: ExitStack, read_only: bool
) -> tuple[dict["EventStore", str], dict[str, str | StoreDown]]:
    """Open the store at `url` and those of some links, until `held` closes.

    Return the stores with their identities, and by identity why each needed one is not there.
    """
    stores: dict[EventStore, str] = {}
    failures: dict[str, str | StoreDown] = {}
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
                identity = store.state().identity
                # Another run's store may have come to the same place.
                stores |= {store: identity} if link.identity in ("", identity) else {}
            if link.used:
                failures[link.identity] = f"The event store at {link.place} is now another one."
        except StoreDown as error:
            if not link.identity:
                raise
            failures[link.identity] = error
    return stores, {name: why for name, why in failures.items() if name not in stores.values()}


def cure_for_a_lost_store() -> str:
    return (
        f"Events that were posted to it would be missed. If it is elsewhere or needs a password, "
        f"give its URL as {option('events')}. If it is lost for good, run update once with "
        f"{option('events', 'none')}."
    )


def _patterns(run: Path) -> list[Path]:
    """Say where the links' files are: in the run's folder, and beside a symbolic link to it."""
    beside = [run.parent.resolve() / f"{run.name}.{_PATTERN}"] if run.is_symlink() else []
    return [run.resolve() / _PATTERN, *beside]


def _write(run: Path, pattern: Path, link: Link) -> None:
    """Write a link's file unless an equal one is there, and delete those that it replaces."""
    found = _links_by_file(run, pattern)
    same_store = {file: other for file, other in found.items() if other.identity == link.identity}
    current = [other for other in same_store.values() if not other.has_moved]
    current = [other for other in current if other.since or not link.since]
    if any(other.place == link.place and other.used >= link.used for other in current):
        return
    used = link.used or any(other.used for other in same_store.values())
    record = {"identity": link.identity, "used": used, "since": link.since, "url": link.place}
    if isinstance(link.place, Path):
        relative = _relative(link.place, pattern.parent)
        record |= {"url": None, "path": str(link.place), "relative": relative}
    code = checksum(f"{link.identity} {link.place}".encode())
    target = pattern.with_name(pattern.name.removesuffix("*.json") + f"{code}.json")
    with writing(pattern.parent):
        with staged(target) as draft, draft.open("w") as file:
            json.dump(record, file)
            file.flush()
            os.fsync(file.fileno())
        for earlier, other in same_store.items():
            if earlier != target and (other.place == link.place or other.is_missing):
                earlier.unlink(missing_ok=True)


def _relative(file: Path, folder: Path) -> str:
    try:
        return os.path.relpath(file, folder)
    except ValueError:  # on Windows, there is no way from one drive to another
        return str(file)


def _links_by_file(run: Path, pattern: Path) -> dict[Path, Link]:
    found, names = {}, glob.escape(pattern.name.removesuffix("*.json")) + "*.json"
    for file in sorted(pattern.parent.glob(names)):
        try:
            record = json.loads(file.read_bytes())
            link = Link(record["identity"], record["url"], record["used"], record["since"])
            if not link.place:
                recorded = (file.parent / record["relative"]).resolve(), Path(record["path"])
                place = _find_file(run, recorded)
                link = link._replace(place=place, has_moved=set(recorded) != {place})
            found[file] = link
        except FileNotFoundError:  # another process has replaced it
            continue
        except (ValueError, KeyError, TypeError):
            raise GraphrecError(
                f"{file} is damaged. Delete it, and give the event store as {option('events')}."
            ) from None
    return found


def _find_file(run: Path, recorded: tuple[Path, Path]) -> Path:
    """Find a SQLite file that moved with its run, stayed behind, or was renamed with the run."""
    if found := [place for place in recorded if place.exists()]:
        return found[0]
    return default_file(run) if recorded[1].name.endswith(_INSIDE) else recorded[1]
