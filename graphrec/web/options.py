"""What a server is started with."""

from dataclasses import dataclass
from typing import Any

from graphrec.models.registry import ModelName
from graphrec.settings.data import DataOptions


@dataclass(frozen=True)
class ServerOptions:
    """What each worker is started with. `graphrec.serve` describes all but the `bell`.

    Attributes:
        bell: A file whose content a worker changes after each post, to tell the other workers.
    """

    run: str
    host: str = "127.0.0.1"
    events: str | None = None
    items: Any = None
    encoding: str = DataOptions.encoding
    device: str = "cpu"
    model: ModelName | None = None
    bell: str | None = None
