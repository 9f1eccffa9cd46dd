"""Loading a job's data, and checking that its model can use it."""

import logging

import pyarrow as pa

from graphrec.data.dataset import Dataset
from graphrec.data.inspection import warn_if_thin
from graphrec.data.loading import load_dataset
from graphrec.data.sources import entry_for
from graphrec.errors import GraphrecError, option
from graphrec.progress import OnProgress, silent
from graphrec.runs.job import TrainingJob
from graphrec.settings.base import TimeSettings

logger = logging.getLogger(__name__)

# For each input that a model may need: its name in a message, and the option that gives it.
_INPUTS = {
    "time": ("times", "time_col"),
    "weight": ("weights", "weight_col"),
    "label": ("labels", "label_col"),
    "features": ("features", "item_features"),
    "relations": ("further edges or node attributes, in a HeteroData", "dataset"),
}


def load_data(job: TrainingJob, progress: OnProgress = silent) -> Dataset:
    """Read and split a job's data, and refuse it if it lacks what the model needs."""
    data = read_data(job, progress)
    require_usable_data(job, data)
    return data


def read_data(job: TrainingJob, progress: OnProgress = silent) -> Dataset:
    """Read and split a job's data. A job that only validates never opens a test file."""
    open_test = not job.procedure.validate
    data = load_dataset(job.sources, job.policy, job.reads, open_test, progress)
    pa.default_memory_pool().release_unused()  # torch cannot reuse what reading has freed
    _warn_of_idle_options(job, data)
    if "reading" in data.facts and data.train.label is None:
        warn_if_thin(data.rows.graph())
    return data


def require_usable_data(job: TrainingJob, data: Dataset) -> None:
    """Refuse data that lacks what the model needs, and warn of what the model cannot use."""
    train = data.train
    present = set(train.columns)
    if train.users.features is not None or train.items.features is not None:
        present.add("features")
    if train.relations:
        present.add("relations")

    if lacking := job.model_class.needs - present:
        raise _lacking(job.model, min(lacking), data)
    if issubclass(job.model_class.Settings, TimeSettings) and "time" not in present:
        for name in ("half_life", "trend"):
            if job.given_settings.get(name):
                raise _lacking(option(name), "time", data)

    if job.sources.relations and "relations" not in job.takes:
        used = "interactions and features" if job.sources.features else "interactions"
        logger.warning("%s uses the graph's %s, and nothing else of it.", job.model, used)
    if "weight" in present - job.takes:
        logger.warning("%s takes no weights, so each interaction counts as 1.", job.model)


def _lacking(subject: str, needed: str, data: Dataset) -> GraphrecError:
    noun, source = _INPUTS[needed]
    return GraphrecError(
        f"{subject} needs {noun}, and {data.name} gives none. If it has them, name them with "
        f"{option(source)}."
    )


def _warn_of_idle_options(job: TrainingJob, data: Dataset) -> None:
    given = job.given_options
    draws_nothing = data.split == "time" and job.options.validation_split != "random"
    if "split_seed" in given and draws_nothing:
        logger.warning("A cut in time draws nothing, so %s does nothing.", option("split_seed"))
    if not job.procedure.trending and data.train.time is None:
        logger.warning("The log has no times, so %s does nothing.", option("trending", False))
    if "encoding" in given and entry_for(job.sources.dataset) and not job.sources.features:
        logger.warning("No file of yours is read, so %s does nothing.", option("encoding"))
