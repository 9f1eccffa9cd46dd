"""Fingerprints of the code that a result came from, so that an edit is never hidden by a cache."""

import hashlib
import inspect
import sys
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path

import graphrec
from graphrec.models.own_code import find_class, is_reference
from graphrec.models.registry import ModelName


def digest(path: str | Path) -> str | None:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:20]
    except OSError:
        return None


def own_source() -> list[str]:
    """Fingerprint graphrec's source, and the versions of the libraries that do its arithmetic."""
    files = sorted(Path(graphrec.__file__).parent.rglob("*.py"))
    source = hashlib.sha256(repr([digest(path) for path in files]).encode()).hexdigest()[:20]
    return [source, version("torch"), version("torch-geometric")]


def packages() -> set[str]:
    """Name the packages that are imported by now, and those of the standard library."""
    return {name.partition(".")[0] for name in sys.modules} | sys.stdlib_module_names


def imported_besides(known: Collection[str]) -> dict[str, str | None]:
    """Digest each imported file that belongs to none of the `known` packages."""
    modules = (m for name, m in list(sys.modules.items()) if name.partition(".")[0] not in known)
    files = {getattr(module, "__file__", None) for module in modules}
    return {str(Path(f).resolve()): digest(f) for f in files if f and Path(f).is_file()}


def file_of(given: ModelName) -> dict[str, str | None]:
    """Digest the file of a user's model or loss. A built-in name or a notebook's class has none."""
    if isinstance(given, str) and not is_reference(given):
        return {}
    own_class = find_class(given)
    try:
        file = Path(inspect.getfile(own_class)).resolve()
    except (TypeError, OSError):
        return {}
    return {str(file): digest(file)}
