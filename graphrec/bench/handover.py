"""What the caller holds in memory, in a form that another process can be given."""

import inspect
import os
import shlex
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from graphrec.data.logs.objects import read_object
from graphrec.errors import UsageError
from graphrec.models.own_code import find_class
from graphrec.models.registry import ModelName
from graphrec.settings.data import DataOptions


def as_text(model: ModelName, local: dict[str, type]) -> str:
    """A class becomes `module:Class`, or for that of a script `file.py:Class`.

    One that no other process can import, such as a notebook's, is entered in `local`.
    """
    if isinstance(model, str):
        return model
    kind = find_class(model)
    try:
        file = inspect.getsourcefile(kind)
    except (TypeError, OSError):
        file = None
    at_top = getattr(inspect.getmodule(kind), kind.__name__, None) is kind
    if not (at_top and file and file.endswith(".py") and Path(file).is_file()):
        local[text := f"{len(local)}:{kind.__name__}"] = kind
        return text
    importable = kind.__module__ != "__main__" and not kind.__module__.startswith("graphrec_own_")
    return shlex.quote(f"{kind.__module__ if importable else file}:{kind.__name__}")


def as_path(source: Any, file: Path) -> str:
    """A name or a path as it is; a DataFrame, a matrix or a graph once it is written to `file`."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if not isinstance(source, pd.DataFrame):
        rows = read_object(source, DataOptions())[0]
        source = rows.frame().astype(str)
        if rows.time is not None:
            source["time"] = rows.time.numpy().astype("datetime64[ns]")
    if any(source.index.names):
        source = source.reset_index(drop=source.index.name in source.columns)
    try:
        with file.open("wb") as handle:
            source.rename(columns=str).to_parquet(handle, index=False)
    except (pa.ArrowException, ValueError) as error:
        raise UsageError(f"Cannot hand this DataFrame to another process: {error}") from None
    return str(file)
