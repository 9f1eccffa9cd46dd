"""A training's output folder: its lock, its checkpoints, and resuming from them.

This wraps the training from outside. In a team of processes, only the first touches the folder.
"""

import json
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphrec.data.erasures import Erasures
from graphrec.errors import DamagedCheckpoint, GraphrecError, Stopped, option
from graphrec.files import require_apart, sole_writer, writing
from graphrec.ops.team import current_team
from graphrec.runs.job import TrainingJob
from graphrec.runs.plan import Plan
from graphrec.runs.posts import erasures_at
from graphrec.runs.run import Run, open_run
from graphrec.store import migrations, workspace
from graphrec.store.folder import is_finished, is_run, require_free, would_worsen
from graphrec.store.record import FILES

logger = logging.getLogger(__name__)

Training = Callable[[Path], Run]  # from the folder of its checkpoints


class OutputFolder:
    """The folder that a training will be saved in. It stays locked until `held` is closed."""

    def __init__(
        self, path: Path, job: TrainingJob, overwrite: bool, resume: bool, held: ExitStack
    ) -> None:
        team, findings = current_team(), ""
        with team.together():
            if team.first:
                require_apart((path / name for name in FILES), job.sources.own)
                held.enter_context(sole_writer(path))
                require_free(path, overwrite or resume)
                workspace.require_room_for_checkpoints(path)
                erasures = sorted(erasures_at(path).entries)
                findings = json.dumps([workspace.has_crashed(path, overwrite), erasures])
        self.crashed, erasures = json.loads(team.first_says(findings))
        self.path, self.overwrite, self.erasures = path, overwrite, Erasures.of(erasures)
        self.resumes = resume or (self.crashed and not overwrite)
        # The identity of the training that was begun here, if this call may go on with it.
        self.begun = workspace.earlier_identity(path) if self.resumes or self.crashed else {}

    def adapt(self, job: TrainingJob) -> TrainingJob:
        """Leave out the users who were forgotten here, and keep a resumed training's defaults."""
        job = replace(job, erasures=self.erasures)
        if not self.resumes or self.begun.get("model") != job.model:
            return job
        then = migrations.defaults_when_begun(self.begun, job.model_class.Settings, job.options)
        return replace(job, **then)

    def train_and_save(self, plan: Plan, training: Training) -> Run:
        """Run a training from any checkpoints, and save it. One that is finished is only opened."""
        job, identity = plan.job, plan.identity
        if self.resumes:
            identity = migrations.comparable_identity(
                identity, self.begun, job.resumed_settings, job.given_settings
            )
            return self._finished_run(plan, identity) or self._run(training, identity, resume=True)

        # A call with `overwrite` starts afresh, unless it repeats one that crashed.
        if self.crashed and not workspace.differences(self.begun, identity):
            with suppress(DamagedCheckpoint):
                return self._run(training, identity, resume=True)
        return self._run(training, identity, resume=False)

    def _finished_run(self, plan: Plan, identity: dict[str, Any]) -> Run | None:
        """Open the folder's run, if it is the one to be resumed and has nothing left to do."""
        if self.overwrite or not is_run(self.path) or workspace.was_to_be_replaced(self.path):
            return None
        workspace.require_same(workspace.stored_identity(self.path), identity, self.path)
        if not is_finished(self.path):
            return None

        logger.info("%s is finished, so there is nothing to carry on.", self.path)
        team = current_team()
        with team.together():
            run = open_run(self.path, plan.device, plan.job.as_given)
        if team.first:
            workspace.discard_checkpoints(self.path)
        return run

    def _run(self, training: Training, identity: dict[str, Any], resume: bool) -> Run:
        """Train and save. The checkpoints stay afterwards only if there is something to resume."""
        team, opened = current_team(), Path()
        with team.together():
            if team.first:
                opened = workspace.open_checkpoints(self.path, identity, resume, self.overwrite)
        checkpoints = Path(team.first_says(str(opened)))
        had_checkpoints = any(checkpoints.glob("*.safetensors"))
        try:
            run = training(checkpoints)
        except GraphrecError as error:
            if team.first and not (had_checkpoints or isinstance(error, Stopped)):
                workspace.discard_checkpoints(self.path)
            raise
        with team.together():  # torchrun would end the first process, were another to leave early
            if team.first:
                self._save(run, self.overwrite or resume)
        return run

    def _save(self, run: Run, overwrite: bool) -> None:
        record = run._contents.record
        if would_worsen(self.path, record):
            logger.warning(
                "The finished run in %s stays, and the interrupted one is not saved.", self.path
            )
            return
        with writing(self.path, f"Then repeat the command with {option('resume', True)}."):
            run._write(self.path, overwrite)
        if not record.training.interrupted:
            workspace.discard_checkpoints(self.path)
