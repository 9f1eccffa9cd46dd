"""The named data sets: where they live, what their files must hold, and published figures."""

import os
import tomllib
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import pooch

from graphrec.errors import unknown_name


@dataclass(frozen=True)
class Entry:
    """One named data set. One without files is synthetic."""

    name: str
    about: str
    users: int
    items: int
    split: str = "published"
    format: str = ""
    url: str = ""
    archive: str = ""  # the zip file that holds the files, if they do not come one by one
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # by role
    metrics: tuple[str, ...] = ("recall@20", "ndcg@20")
    published: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        root = os.environ.get("GRAPHREC_DATA") or pooch.os_cache("graphrec")
        return Path(root).expanduser() / self.name

    def path(self, role: str) -> Path:
        return self.folder / self.files[role]["name"]

    def address(self, file: str) -> str:
        mirror = os.environ.get("GRAPHREC_MIRROR")
        return f"{mirror.rstrip('/')}/{self.name}/{file}" if mirror else f"{self.url}/{file}"

    def published_figures(self) -> dict[str, dict[str, dict[str, float]]]:
        """Return the figures that others have published, by model, source and metric."""
        return {
            model: {
                source: dict(zip(self.metrics, row, strict=True)) for source, row in rows.items()
            }
            for model, rows in self.published.items()
        }


_TABLE = tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text("utf-8"))
CATALOGUE = {name: Entry(name, **values) for name, values in _TABLE.items()}


def find_entry(name: str) -> Entry:
    if name not in CATALOGUE:
        shown = f"{name.partition(':')[0]}:…" if ":" in name else name  # a URL may hold a password
        raise unknown_name("data set", shown, CATALOGUE)
    return CATALOGUE[name]


def list_datasets() -> list[dict[str, Any]]:
    """List each named data set, and whether it can be used without a download."""
    return [
        {
            "name": entry.name,
            "users": entry.users,
            "items": entry.items,
            "present": all(entry.path(role).is_file() for role in entry.files),
            "about": entry.about,
        }
        for entry in CATALOGUE.values()
    ]
