"""From a log that an update has changed, to the model and the contents that follow it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.data import splits
from graphrec.data.timeline import Settled, Timeline
from graphrec.errors import GraphrecError
from graphrec.progress import OnProgress
from graphrec.runs.baselines import Baselines
from graphrec.runs.fitting import fit_once
from graphrec.runs.forgetting import without_figures
from graphrec.runs.growing_log import GrowingLog
from graphrec.settings.base import Settings
from graphrec.store.contents import Contents


class UpdatedLog(NamedTuple):
    """A changed log, and the events that a model is to learn from it."""

    log: GrowingLog
    timeline: Timeline
    settled: Settled
    events: Events

    @classmethod
    def of(cls, log: GrowingLog) -> "UpdatedLog":
        timeline = log.timeline()
        settled = timeline.settle()
        if not len(settled.events):
            raise GraphrecError("No row would be left. Delete the run's folder instead.")
        return cls(log, timeline, settled, log.events(timeline, settled))

    def stored_in(self, contents: Contents) -> Contents:
        """Put the log and its policy into a run's contents."""
        policy = self.log.policy
        contents = replace(
            contents,
            kinds=policy.kinds,
            erasures=policy.erasures,
            robots=self.timeline.robots(self.settled),
            absorbed=replace(contents.absorbed, items=self.log.posted_items),
        )
        return contents.with_log(self.log.ledger, self.log.side)


@dataclass(frozen=True)
class Refit:
    """A model to be fitted with a training's choices, from the weights of `start` or afresh."""

    model_class: type[Model]
    settings: Settings
    device: torch.device
    start: Model | None = None

    def on(
        self, updated: UpdatedLog, contents: Contents, progress: OnProgress
    ) -> tuple[Model, Contents]:
        """Fit the model on an updated log. Return it, and the run's contents with its new rows."""
        rows, record = updated.events, contents.record
        options, training = updated.log.policy.options, record.training
        like = "time" if training.validation_split == "time" else record.protocol.split
        context = FitContext(
            self.device,
            splits.for_validation(options, like, rows, options.sampled_negatives),
            progress,
            replay=History(kept_epoch=training.kept_epoch, chosen=training.chosen),
            name="Updating",
            repeats=record.protocol.repeats,
            rewind=updated.timeline.at,
        )
        model, history = fit_once(self.model_class, self.settings, rows, context, self.start)
        if history.interrupted:
            raise KeyboardInterrupt

        record = record.replace(
            dataset=record.dataset.replace(
                users=int((~rows.users.unlisted).sum()) or None,
                items=len(rows.items) or None,
                interactions=rows.shape.rows,
            ),
            protocol=record.protocol.replace(before_refit=True),
            training=training.replace(chosen=training.chosen | history.chosen),
        )
        return model.eval(), replace(
            without_figures(contents),
            record=record,
            seen=rows,
            trained=torch.ones(len(rows), dtype=torch.bool),
            fallback=Baselines.of_run(contents).fallback(rows),
            arguments=model.arguments(),
            fitted=True,
        )


def are_the_same(rows: Events, learned: Events) -> bool:
    """Tell whether rows and their tables are those that a model has `learned` already."""
    for ours, theirs in ((rows.users, learned.users), (rows.items, learned.items)):
        tables = [
            None if each.features is None else each.features.to_csv() for each in (ours, theirs)
        ]
        if tables[0] != tables[1] or len(ours) != len(theirs):
            return False
    return rows.checksums() == learned.checksums()
