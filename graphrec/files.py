"""Writing files and folders: one writer at a time, and a failure or a kill leaves the old whole."""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from graphrec.errors import GraphrecError, UsageError, WriteFailed, option
from graphrec.passwords import has_password

_DRAFT = ".graphrec-draft"  # files that are being written, and count for nothing
_INCOMING = ".graphrec-incoming"  # a whole draft, whose files are being moved into place
_LOCK = ".graphrec-lock"
_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, *[0.5] * 9)  # seconds between tries; about five in all


def files_among(sources: Iterable[Any]) -> Iterator[Path]:
    """Yield the readable files among some sources of data, in lists of them and in folders."""
    for source in sources:
        if isinstance(source, list | tuple):
            yield from files_among(source)
        elif isinstance(source, str | os.PathLike):
            # Unlike Path's methods, these take any text, such as a long URL.
            path = os.path.expanduser(source)  # noqa: PTH111
            inside = sorted(Path(path).rglob("*")) if os.path.isdir(path) else [path]  # noqa: PTH112
            yield from (Path(p) for p in inside if os.path.isfile(p) and os.access(p, os.R_OK))  # noqa: PTH113


def require_apart(outputs: Iterable[Path], inputs: Iterable[Any]) -> None:
    """Refuse to write a file that is one of the `inputs`, under whatever name or link."""
    existing = list(filter(os.path.isfile, outputs))
    for source in files_among(inputs) if existing else ():
        for path in filter(source.samefile, existing):
            raise UsageError(
                f"Writing would replace {path}, which is an input. Choose another {option('out')}."
            )


@contextmanager
def writing(target: Path, cure: str = "") -> Iterator[None]:
    """Turn the system's refusal to write `target` into an error with a cause and a cure."""
    if has_password(str(target)):  # it would become the name of a folder
        raise UsageError(f"Cannot write to {target}, which is a URL. Give a path on this machine.")
    try:
        yield
    except OSError as error:
        if isinstance(error, WriteFailed) and not cure:
            raise
        cause = error.__cause__ if isinstance(error, WriteFailed) else error
        failure = WriteFailed(
            f"Cannot write {target}: {getattr(cause, 'strerror', None) or cause}. "
            f"Check the path, its permissions and the free space. {cure}".strip()
        )
        failure.errno = error.errno
        raise failure from cause


@contextmanager
def sole_writer(target: Path, wait: float = 0, name: Path | None = None) -> Iterator[None]:
    """Be the only writer of a file or a folder for the block, having checked that it is writable.

    The lock is the operating system's, so it ends with its process, even after a kill. Messages
    speak of `name`, if the lock stands for work on something else.

    Raises:
        GraphrecError: If another writer has `target` for more than `wait` seconds.
        WriteFailed: If nothing can be written there.
    """
    with ExitStack() as held:
        with writing(name := name or target):
            place = Path(os.path.realpath(target))
            with suppress(FileNotFoundError):
                place.stat()  # a link in a circle, say, fails here
            for parent in reversed(place.parents):
                if not parent.exists():
                    parent.mkdir(exist_ok=True)
                    held.callback(_remove_if_empty, parent)
            # A lock inside the folder is seen by every container that mounts it. The one beside it
            # serves a folder that does not exist yet.
            locks = [place / _LOCK] if place.is_dir() else []
            if not locks or (place.name and os.access(place.parent, os.W_OK)):
                locks.insert(0, place.with_name(f".{place.name}.lock"))
            for path in locks:
                if not held.enter_context(_locked(path, wait)):
                    raise GraphrecError(
                        f"Another job is writing {name}. Wait until it ends, or write elsewhere."
                    )
            with _scratch(_unique_beside(locks[-1])) as scratch:
                (scratch / "probe").write_bytes(b"0")
        yield


@contextmanager
def _locked(path: Path, wait: float) -> Iterator[bool]:
    """Try to take a lock whose file is removed afterwards. Yield whether it was taken."""
    lock = filelock.FileLock(path)
    while not lock.is_locked:
        with path.open("ab") as opened:
            try:
                lock.acquire(timeout=wait)
            except filelock.Timeout:
                break
            # The holder before us may have removed the file, and a lock on that guards nothing.
            if not (path.exists() and os.path.samestat(os.fstat(opened.fileno()), path.stat())):
                lock.release()
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with suppress(OSError):  # Windows removes no file that is open
                path.unlink()
            lock.release()


def retrying(change: Callable[..., object], *args: Any, **keywords: Any) -> None:
    """Replace or delete a file, and try again for a while if that is denied.

    Windows denies it for as long as a reader, such as a server or a virus scanner, has the file
    open. So does a Windows share that another system has mounted.
    """
    for pause in _PAUSES:
        with suppress(PermissionError):
            change(*args, **keywords)
            return
        time.sleep(pause)
    change(*args, **keywords)


def _remove_tree(folder: Path) -> None:
    """Delete as much of a folder as can be deleted."""
    try:
        retrying(shutil.rmtree, folder)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _unique_beside(path: Path) -> Path:
    return path.parent / f".partial-{secrets.token_hex(6)}"


@contextmanager
def _scratch(scratch: Path) -> Iterator[Path]:
    """Not `mkdtemp`: on Windows, what is made in its folder stays the owner's alone."""
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        _remove_tree(scratch)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `target` if the block succeeds."""
    target = target.resolve()
    with _scratch(_unique_beside(target)) as scratch:
        draft = scratch / target.name
        yield draft
        if draft.is_dir() and target.is_dir():
            _move_in(draft, target, [path.name for path in target.iterdir()])
            return
        try:
            retrying(draft.replace, target)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            shutil.copyfile(draft, target)  # a file that is mounted alone cannot be renamed over


@contextmanager
def replacing_files(folder: Path, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files all enter `folder`. Others there stay, unless `stale`.

    A folder that exists is never renamed, since it may be a mount point or someone's working
    folder. Call this as its `sole_writer`, and read the files with `read_current`.
    """
    with writing(folder):
        place = folder.resolve()
        exists = place.is_dir()
        path = place / _DRAFT if exists else place.with_name(f".{place.name}.draft")
        _remove_tree(path)  # what a kill left
        with _scratch(path) as draft:
            yield draft
            for each in draft.iterdir():  # or a power cut could leave empty files in their place
                with each.open("ab") as file:
                    os.fsync(file.fileno())
            if exists:
                _move_in(draft, place, stale)
            else:
                retrying(draft.replace, place)


def _move_in(draft: Path, folder: Path, stale: Iterable[str]) -> None:
    incoming, written = folder / _INCOMING, {path.name for path in draft.iterdir()}
    _finish_moving(incoming)  # what a kill left
    retrying(draft.replace, incoming)  # from here on, `read_current` gives the new files
    try:
        for name in set(stale) - written - {_INCOMING}:
            retrying((folder / name).unlink, missing_ok=True)
    finally:
        _finish_moving(incoming)


def _finish_moving(incoming: Path) -> None:
    if incoming.is_dir():
        for path in list(incoming.iterdir()):
            retrying(path.replace, incoming.parent / path.name)
        retrying(incoming.rmdir)


def read_current(folder: Path, name: str) -> bytes:
    """Read a file that `replacing_files` wrote, even if a kill came before it was in place."""
    try:
        return (folder / _INCOMING / name).read_bytes()
    except FileNotFoundError:
        return (folder / name).read_bytes()


def has_current(folder: Path, name: str) -> bool:
    """Tell whether `read_current` would find the file."""
    return (folder / _INCOMING / name).is_file() or (folder / name).is_file()
