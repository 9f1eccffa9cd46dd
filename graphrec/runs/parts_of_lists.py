"""Every user's list under torchrun: each process ranks for its share, and writes one part."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from graphrec.errors import UsageError, option
from graphrec.files import replacing_files, sole_writer
from graphrec.ops.team import Team
from graphrec.runs.run import Run
from graphrec.serving.output import write_rows
from graphrec.store.folder import visible_names

_PARTS = "part-[0-9][0-9][0-9][0-9][0-9].parquet"


def write_parts(run: Run, folder: Path, team: Team, **options: Any) -> int:
    """Write a folder of Parquet parts, whole or not at all. Return the number of their rows."""
    users = run._recommender.users.everyone()
    question = [run.metrics, len(users), options["k"]]
    team.require_same(question, "their runs", "Give all the same command.")
    blocks = run.iter_recommendations(users[team.part(len(users))], **options)
    with ExitStack() as held:
        with team.together():
            draft = Path()
            if team.first:
                held.enter_context(sole_writer(folder))
                draft = held.enter_context(replacing_files(folder, _earlier_parts(folder)))
        part = Path(team.first_says(str(draft)), f"part-{team.rank:05}.parquet")
        if team.max_(torch.tensor(int(not part.parent.is_dir()))):
            raise UsageError(f"Some processes cannot see {folder}. Give a shared {option('out')}.")
        rows = int(team.sum_(torch.tensor(write_rows(blocks, part))))
        with team.together():  # torchrun would end the first process, were another to leave early
            held.close()
    return rows


def _earlier_parts(folder: Path) -> list[str]:
    """Name the files that the new parts replace. Anything else in the way is refused."""
    if folder.is_file() or (not folder.is_dir() and folder.suffix.lower() not in ("", ".parquet")):
        raise UsageError(
            f"Several processes write a folder of Parquet parts, so {option('out')} must name a "
            f"folder, and not {folder}."
        )
    names = [path.name for path in folder.glob(_PARTS)]
    if others := visible_names(folder) - set(names):
        raise UsageError(f"{folder} holds {min(others)}. Choose another {option('out')}.")
    return names
