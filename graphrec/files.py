"""Writing files and folders so that a failure or a kill leaves the old ones whole."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `target` if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        yield draft
        if not (draft.is_dir() and target.is_dir()):
            draft.replace(target)
            return
        # A folder cannot be renamed over another, so the old one steps aside first.
        previous = target.replace(Path(scratch, f"{target.name}.previous"))
        try:
            draft.replace(target)
        except BaseException:
            previous.replace(target)
            raise


@contextmanager
def replacing_files(folder: Path, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files all enter `folder` at once. Others stay, unless `stale`."""
    with staged(folder) as draft:
        draft.mkdir()
        yield draft
        if folder.is_dir():
            written = [*stale, *(path.name for path in draft.iterdir())]
            shutil.copytree(
                folder,
                draft,
                symlinks=True,
                ignore=lambda inside, _: written if Path(inside) == folder else [],
                dirs_exist_ok=True,
            )
