"""From a log that an update has changed, to the model and the contents that follow it."""

import logging
from dataclasses import replace
from typing import NamedTuple

import torch

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.data.dataset import Dataset
from graphrec.data.timeline import Settled, Timeline
from graphrec.errors import GraphrecError
from graphrec.progress import OnProgress
from graphrec.runs.baselines import Baselines
from graphrec.runs.forgetting import without_figures
from graphrec.runs.growing_log import GrowingLog
from graphrec.runs.stages import fit_once
from graphrec.settings.base import Settings
from graphrec.store.contents import Contents

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """A changed log, and the events that a model is to learn from it."""

    log: GrowingLog
    timeline: Timeline
    settled: Settled
    events: Events

    @classmethod
    def of(cls, log: GrowingLog) -> "Outcome":
        timeline = log.timeline()
        settled = timeline.settle()
        if not len(settled.events):
            raise GraphrecError("No row would be left. Delete the run's folder instead.")
        return cls(log, timeline, settled, log.events(timeline, settled))

    def kept_in(self, contents: Contents) -> Contents:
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


def refitted(
    kind: type[Model],
    settings: Settings,
    start: Model | None,
    contents: Contents,
    outcome: Outcome,
    device: torch.device,
    progress: OnProgress,
) -> tuple[Model, Contents]:
    """Fit a model with the training's choices, from the weights of `start` or else afresh."""
    rows, report, options = outcome.events, contents.report, outcome.log.policy.options
    protocol, training = report["protocol"], report["training"]
    data = Dataset("", protocol["split"], rows, None, sampled=options.sampled_negatives)
    data = replace(data, test_is_later=training.get("validation_split") == "time")
    context = FitContext(
        device,
        data.validation_splitter(options),
        progress,
        replay=History(kept_epoch=training["kept_epoch"], chosen=training.get("chosen") or {}),
        name="Updating",
        repeats=protocol.get("repeats", False),
        rewind=outcome.timeline.at,
    )
    model, history = fit_once(kind, settings, rows, context, start)
    if history.interrupted:
        raise KeyboardInterrupt

    sizes = {
        "users": int((~rows.users.unlisted).sum()) or None,
        "items": len(rows.items) or None,
        "interactions": rows.shape.rows,
    }
    report = report | {
        "dataset": report["dataset"] | sizes,
        "protocol": protocol | {"before_refit": True},
        "training": training | {"chosen": training.get("chosen", {}) | history.chosen},
    }
    baselines = Baselines(protocol["split"] == "time", half_life=contents.trending_half_life)
    return model.eval(), replace(
        without_figures(contents),
        report=report,
        seen=rows,
        trained=torch.ones(len(rows), dtype=torch.bool),
        fallback=baselines.fallback(rows),
        arguments=model.arguments(),
        fitted=True,
    )


def teach_the_same(rows: Events, learned: Events) -> bool:
    """Tell whether a model that has `learned` has nothing to learn from these rows."""
    for ours, theirs in ((rows.users, learned.users), (rows.items, learned.items)):
        tables = [
            None if each.features is None else each.features.to_csv() for each in (ours, theirs)
        ]
        if tables[0] != tables[1] or len(ours) != len(theirs):
            return False
    return rows.checksums() == learned.checksums()
