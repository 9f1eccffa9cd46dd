"""Tables whose columns are divided evenly among a team, in files that any other team can read.

The files are safetensors, since `torch.distributed.checkpoint`'s own format is pickled.
"""

import warnings
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard

from graphrec.ops.team import Team


def save_shards(tables: dict[str, Tensor], folder: Path, team: Team) -> None:
    """Write this process's columns. If any process cannot, all raise `OSError`."""
    files = {name: number for number, name in enumerate(tables, 1)}  # each is copied as it is saved
    writer = dcp.HuggingFaceStorageWriter(str(folder), files, save_distributed=True)
    try:
        team.send(lambda: dcp.save(_as_shards(tables), storage_writer=writer))
    except dcp.CheckpointException as error:
        cause = next(iter(error.failures.values()))[0]
        raise OSError(getattr(cause, "strerror", None) or cause) from None


def load_shards(
    shapes: dict[str, list[int]], folder: Path, parts: Team, device: torch.device
) -> dict[str, Tensor]:
    """Read this process's columns, where `parts` divide them. Raise `ValueError` for damage."""
    tables = {
        name: torch.full((rows, columns // parts.size), torch.nan, device=device)
        for name, (rows, columns) in shapes.items()
    }
    reader = dcp.HuggingFaceStorageReader(str(folder))
    wanted = _as_shards(tables) if parts.size > 1 else dict(tables)
    try:
        with warnings.catch_warnings():
            # It says that it is "disabled", since each process reads alone.
            warnings.filterwarnings("ignore", "torch.distributed is")
            dcp.load(wanted, storage_reader=reader, no_dist=True)
    except dcp.CheckpointException as error:
        raise ValueError(folder) from error
    if any(table.isnan().any() for table in tables.values()):  # a missing file raises nothing
        raise ValueError(folder)
    return tables


def _as_shards(tables: dict[str, Tensor]) -> dict[str, Tensor]:
    """Mark the tables as divided by columns. The default group serves, so no other is made."""
    device = next(iter(tables.values())).device.type
    assert torch.distributed.group.WORLD is not None
    mesh = DeviceMesh.from_group(torch.distributed.group.WORLD, device)
    return {name: DTensor.from_local(table, mesh, [Shard(1)]) for name, table in tables.items()}
