"""Scoring a fitted model on its plan's test, beside the baselines."""

import time
from dataclasses import dataclass

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.evaluation.protocol import Measurement
from graphrec.progress import OnProgress
from graphrec.runs.baselines import Baselines
from graphrec.runs.fitting import Fitted, Stage
from graphrec.runs.plan import Holdout, Plan


@dataclass(frozen=True)
class Evaluation:
    """A model's figures, and what they were measured on.

    Attributes:
        stage: The stage whose model was tested.
        learned: The rows that this model had learned.
        counted: The rows that the baselines had counted.
        freezing_seconds: The time that the model took to become a scorer, as for its final hops.
    """

    measurement: Measurement
    test: Holdout
    baselines: Baselines
    stage: Stage
    learned: Events
    counted: Events
    freezing_seconds: float


def evaluate(tested: Fitted, plan: Plan, progress: OnProgress) -> Evaluation:
    """Measure a model and the baselines. Nothing that is chosen afterwards may use the figures."""
    test = plan.test_on if tested.stage is Stage.RETRAIN else plan.test_of_first_fit()
    started = time.perf_counter()
    scorer = tested.model.frozen()
    freezing_seconds = time.perf_counter() - started

    # Validation rows that the model has not learned are masked in its lists, but are no history.
    history = test.protocol.past
    if len(tested.rows) < len(test.known):
        history = HistoryIndex(tested.rows, plan.device, plan.data.cut)

    baselines = Baselines.tuned_for(plan)
    counted = plan.fit_on.events if plan.data.validation_apart else test.known
    rivals = baselines.scorers(counted, baselines.fallback(counted), plan.device)
    measurement = test.protocol.measure(scorer, history, plan.ks, rivals, progress)
    return Evaluation(
        measurement, test, baselines, tested.stage, tested.rows, counted, freezing_seconds
    )
