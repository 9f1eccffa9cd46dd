"""Keeping results from replacing the files that a run was trained on."""

import os
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from graphrec.errors import UsageError, option
from graphrec.files import require_apart, sole_writer
from graphrec.serving.output import writer_for
from graphrec.store.folder import read_inputs
from graphrec.store.inputs import Fingerprint, is_among
from graphrec.store.record import FILES, read_manifest

_HEAD = 1 << 16


@contextmanager
def guarding_rows(
    out: Path, run: Path, inputs: Iterable[Path | None], marks: Collection[str]
) -> Iterator[None]:
    """Check a file for rows before they are made, and be its only writer for the block.

    Args:
        out: The file to be written.
        run: The run's folder.
        inputs: The other files that are being read.
        marks: Columns that tell an earlier file of such rows from a log.
    """
    require_apart([out], [*inputs, *(run / name for name in FILES)])
    if out.is_file():
        require_not_trained_on(
            [out], read_inputs(run), read_manifest(run).record.dataset.name, marks
        )
    writer_for(out)
    with sole_writer(out):
        yield


def require_not_trained_on(
    outputs: Iterable[Path],
    inputs: Sequence[Fingerprint],
    log_name: str,
    marks: Collection[str] = (),
) -> None:
    """Refuse to write a file that is among a run's `inputs`.

    A log that was edited since the training is known only by its name. So a file called
    `log_name` is refused too, unless it has all the `marks` of an earlier output.
    """
    for path in filter(os.path.isfile, outputs):
        namesake = path.name.casefold() == log_name.casefold()
        if is_among(path, inputs) or (namesake and not set(marks) <= _names_in(path)):
            raise UsageError(
                f"Writing would replace {path}, which is an input of the training. "
                f"Choose another {option('out')}."
            )


def _names_in(path: Path) -> set[str]:
    """Find a table's columns, or the first words of a JSON file."""
    suffix = path.suffix.lower()
    with suppress(ValueError, KeyError, zipfile.BadZipFile), path.open("rb") as file:
        if suffix == ".parquet":
            return set(pq.read_schema(file).names)
        if suffix == ".xlsx":
            return set(pd.read_excel(file, nrows=0))
        head = file.read(_HEAD) if suffix == ".json" else file.readline(_HEAD)
        return set(re.findall(r"\w+", head.decode("latin-1")))
    return set()
