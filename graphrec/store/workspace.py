"""Where a run goes, and the checkpoint folder beside it while it trains."""

import itertools
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from graphrec.errors import GraphrecError, option, starting_afresh
from graphrec.files import retrying, staged, writing
from graphrec.ops.team import current_team
from graphrec.store.folder import is_run, stamp
from graphrec.store.record import read_manifest

logger = logging.getLogger(__name__)

_SUFFIX = ".checkpoint"
_REPLACES, _OVERWRITES = "run to replace", "overwrites"


def checkpoint_folder(run: Path) -> Path:
    """Place the checkpoints beside the run, or inside it if nothing can be written beside it."""
    run = run.resolve()
    beside, inside = run.parent / (run.name + _SUFFIX), run / _SUFFIX
    for folder in (inside, beside):
        if (folder / "identity.json").exists():
            return folder
    apart = run.is_dir() and (os.path.ismount(run) or not os.access(run.parent, os.W_OK))
    return inside if apart else beside


def require_room_for_checkpoints(run: Path) -> None:
    """Refuse a run whose checkpoints would go where something else is."""
    with writing(run):
        folder = checkpoint_folder(run)
        taken = folder.is_file() or any(folder.glob("[!.]*"))
        if taken and not (folder / "identity.json").exists():
            raise GraphrecError(
                f"{folder} is in the way of the checkpoints. Choose another {option('out')}."
            )


def open_checkpoints(run: Path, identity: dict[str, Any], resume: bool, overwrite: bool) -> Path:
    """Prepare the checkpoint folder, so that it holds nothing from another training."""
    with writing(run):
        folder = checkpoint_folder(run)
        marker = folder / "identity.json"
        begun = any(path != marker for path in folder.glob("[!.]*"))
        if carrying_on := resume and marker.exists():
            require_same(earlier_identity(run), identity, run)
        if resume and not begun:
            logger.info(
                "There is no checkpoint for %s, so training starts from the beginning.", run
            )
        if carrying_on:
            return folder
        if begun:
            logger.warning("Starting afresh over an unfinished training.")
        discard_checkpoints(run)
        with staged(marker) as draft:
            draft.write_text(json.dumps(identity | {_REPLACES: stamp(run), _OVERWRITES: overwrite}))
    return folder


def has_crashed(run: Path, overwrite: bool) -> bool:
    """Tell whether a training has left checkpoints that a call without `resume` must not lose.

    With `overwrite` a call starts afresh, unless the unfinished one had it too.
    """
    folder = checkpoint_folder(run)
    crashed = (folder / "identity.json").exists() and any(folder.glob("*.safetensors"))
    if not (crashed and overwrite):
        return crashed
    with suppress(GraphrecError):
        return bool(earlier_identity(run).get(_OVERWRITES))
    return False


def was_to_be_replaced(run: Path) -> bool:
    """Tell whether the unfinished training was started with `overwrite` on this very run."""
    return is_run(run) and earlier_identity(run).get(_REPLACES) == stamp(run)


def earlier_identity(run: Path) -> dict[str, Any]:
    """Read the identity of the training that would be resumed. It is empty if there is none."""
    marker = checkpoint_folder(run) / "identity.json"
    if not marker.exists():
        return stored_identity(run) if is_run(run) else {}
    with suppress(ValueError):
        if isinstance(identity := json.loads(marker.read_bytes()), dict) and "model" in identity:
            return identity
    raise GraphrecError(f"{marker} is damaged. {starting_afresh()}")


def stored_identity(run: Path) -> dict[str, Any]:
    """Read the identity of the training that made a saved run. It is empty if that had no `out`."""
    return read_manifest(run).record.identity


def differences(earlier: dict[str, Any], identity: dict[str, Any]) -> list[str]:
    """List the keys in which a training differs from an earlier one."""
    return [key for key, value in identity.items() if earlier.get(key) != value]


def require_same(earlier: dict[str, Any], identity: dict[str, Any], run: Path) -> None:
    """Refuse to resume a training with another one."""
    if changed := differences(earlier, identity):
        raise GraphrecError(
            f"Cannot resume {run}: it was started with another {', '.join(changed)}. "
            f"Repeat the first command. {starting_afresh()}"
        )


def discard_checkpoints(run: Path) -> None:
    folder = checkpoint_folder(run)
    if (folder / "identity.json").exists():
        # The marker goes last: without it, files left by a kill would pass for another run's.
        for checkpoint in folder.glob("*.safetensors"):
            retrying(checkpoint.unlink)
        retrying(shutil.rmtree, folder)


def default_name(model: str, dataset: str) -> str:
    words = f"{model.rpartition(':')[2]}-{Path(dataset).name.split('.')[0]}"
    return re.sub(r"[^\w-]+", "-", words)[:80]


@contextmanager
def default_folder(model: str, dataset: str, resume: bool) -> Iterator[Path]:
    """Reserve a new folder under `runs/`, or for `resume` give the latest unfinished one."""
    team = current_team()
    with _reserved(default_name(model, dataset), resume) if team.first else nullcontext() as folder:
        yield Path(team.first_says(str(folder)))


@contextmanager
def _reserved(name: str, resume: bool) -> Iterator[Path]:
    parent = Path("runs")
    unfinished = [
        marker.parent
        for marker in parent.glob(f"*{_SUFFIX}/identity.json")
        if re.fullmatch(rf"{name}(-\d+)?", marker.parent.stem)
    ]
    if resume and unfinished:
        yield max(unfinished, key=lambda folder: folder.stat().st_mtime).with_suffix("")
        return
    for number in itertools.count(1):
        run = parent / (name if number == 1 else f"{name}-{number}")
        if not run.exists():
            with writing(run), suppress(FileExistsError):  # another process was first
                checkpoint_folder(run).mkdir(parents=True)
                break
    try:
        yield run
    finally:
        for folder in (checkpoint_folder(run), parent):
            with suppress(OSError):  # it is only removed if empty
                folder.rmdir()
