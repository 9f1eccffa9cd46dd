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
from graphrec.models.own import find_class
from graphrec.models.table import ModelName
from graphrec.settings.data import DataOptions


def as_text(model: ModelName) -> str:
    """A class becomes `module:Class`, or for that of a script `file.py:Class`."""
    if isinstance(model, str):
        return model
    kind = find_class(model)
    try:
        file = inspect.getsourcefile(kind)
    except (TypeError, OSError):
        file = None
    if not (file and file.endswith(".py") and Path(file).is_file()) or "." in kind.__qualname__:
        raise UsageError(
            f"Each run has a process of its own, which must import {kind.__name__}. Define it at "
            "the top level of a .py file."
        )
    module = kind.__module__
    return shlex.quote(f"{file if module == '__main__' else module}:{kind.__name__}")


def as_path(source: Any, file: Path) -> str:
    """A name or a path as it is; a DataFrame, a matrix or a graph once it is written to `file`."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if not isinstance(source, pd.DataFrame):
        rows = read_object(source, DataOptions())[0]
        user, item = rows.pairs.numpy()
        source = pd.DataFrame({"user": rows.users[user], "item": rows.items[item]})
        if rows.times is not None:
            source["time"] = rows.times.numpy().astype("datetime64[ns]")
    if any(source.index.names):
        source = source.reset_index(drop=source.index.name in source.columns)
    try:
        with file.open("wb") as handle:
            source.rename(columns=str).to_parquet(handle, index=False)
    except (pa.ArrowException, ValueError) as error:
        raise UsageError(f"Cannot hand this DataFrame to another process: {error}") from None
    return str(file)
