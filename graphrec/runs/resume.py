"""A training's output folder: its lock, its checkpoints, and resuming from them.

This wraps the training from outside. In a team of processes, only the first touches the folder.
"""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from graphrec.data.erasures import Erasures
from graphrec.errors import DamagedCheckpoint, GraphrecError, Stopped, option
from graphrec.files import require_apart, sole_writer, writing
from graphrec.ops.team import current_team
from graphrec.runs.job import TrainingJob
from graphrec.runs.plan import Plan
from graphrec.runs.posts import erasures_at
from graphrec.runs.recording import describe_settings
from graphrec.runs.run import Run, open_run
from graphrec.store import migrations, workspace
from graphrec.store.folder import is_finished, is_run, require_free, would_worsen
from graphrec.store.record import FILES

logger = logging.getLogger(__name__)

Identity = dict[str, Any]
Training = Callable[[Path, Identity], Run]  # from its checkpoints' folder and its identity


@dataclass(frozen=True)
class OutputFolder:
    """The folder that a training will be saved in. Get one from `locked`.

    Attributes:
        resumes: Whether the training must go on from the checkpoints.
        may_resume: Whether a call with `overwrite` has crashed here. If this one is the same, it
            goes on from the checkpoints, and otherwise it starts afresh.
        erasures: The users who were forgotten here.
    """

    path: Path
    overwrite: bool
    resumes: bool
    may_resume: bool
    erasures: Erasures

    @classmethod
    @contextmanager
    def locked(cls, path: Path, job: TrainingJob, overwrite: bool, resume: bool) -> Iterator[Self]:
        """Be the folder's only writer for the block. A folder that is not free is refused."""
        team, findings = current_team(), ""
        with ExitStack() as lock:
            with team.together():
                if team.first:
                    require_apart((path / name for name in FILES), job.sources.own)
                    lock.enter_context(sole_writer(path))
                    require_free(path, overwrite or resume)
                    workspace.require_room_for_checkpoints(path)
                    erasures = sorted(erasures_at(path).entries)
                    findings = json.dumps([workspace.has_crashed(path, overwrite), erasures])
            crashed, erasures = json.loads(team.first_says(findings))
            resumes = resume or (crashed and not overwrite)
            yield cls(path, overwrite, resumes, crashed and not resumes, Erasures.of(erasures))

    def adapt(self, job: TrainingJob) -> TrainingJob:
        """Leave out the users who were forgotten here, and keep a resumed training's defaults."""
        job = replace(job, erasures=self.erasures)
        begun = workspace.earlier_identity(self.path) if self.resumes else {}
        if begun.get("model") != job.model:
            return job
        then = migrations.defaults_when_begun(begun, job.model_class.Settings, job.options)
        return replace(
            job,
            options=then.options,
            resumed_settings=then.settings,
            rewinds=then.rewinds,
            procedure=replace(job.procedure, trending=job.procedure.trending and then.trending),
        )

    def train_or_resume(self, plan: Plan, training: Training) -> Run:
        """Run a training with checkpoints, and save it. One that is finished is only opened."""
        identity = compared = identity_of(plan)
        begun = workspace.earlier_identity(self.path) if self.resumes or self.may_resume else {}
        if self.resumes and begun:
            compared = migrations.comparable_identity(
                identity, begun, plan.job.resumed_settings, plan.job.given_settings
            )
        if finished := self._finished_run(plan, compared):
            return finished

        def train(checkpoints: Path) -> Run:
            return training(checkpoints, identity)

        if self.may_resume and not workspace.differences(begun, identity):
            with suppress(DamagedCheckpoint):
                return self._train_and_save(train, identity, resume=True)
        return self._train_and_save(train, compared, self.resumes)

    def _finished_run(self, plan: Plan, identity: Identity) -> Run | None:
        """Open the folder's run, if it is the one to be resumed and has nothing left to do."""
        if not self.resumes or self.overwrite or not is_run(self.path):
            return None
        if workspace.was_to_be_replaced(self.path):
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

    def _train_and_save(
        self, train: Callable[[Path], Run], identity: Identity, resume: bool
    ) -> Run:
        """Checkpoints stay afterwards only if there is something to resume."""
        team, opened = current_team(), ""
        with team.together():
            if team.first:
                opened = str(
                    workspace.open_checkpoints(self.path, identity, resume, self.overwrite)
                )
        checkpoints = Path(team.first_says(opened))
        had_checkpoints = any(checkpoints.glob("*.safetensors"))
        try:
            run = train(checkpoints)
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


def identity_of(plan: Plan) -> Identity:
    """List all that two calls must have in common to be the same training."""
    procedure = plan.job.procedure
    return {
        "model": plan.job.model,
        **describe_settings(plan.settings),
        **plan.identity(),
        "refit": procedure.refit and not procedure.validate,
    }
