"""What the caller asked to train, checked before any data is read, and the loading of that data."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from graphrec.core.model import Model, fitted_defaults
from graphrec.data.dataset import Dataset
from graphrec.data.erasures import Erasures
from graphrec.data.inspection import warn_if_thin
from graphrec.data.intake import IntakePolicy
from graphrec.data.loading import load_dataset
from graphrec.data.sources import DataSources, entry_for
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.models.own_code import with_own_loss
from graphrec.models.registry import MODELS, ModelName, find_model
from graphrec.progress import OnProgress, silent
from graphrec.settings.base import EmbeddingSettings, Settings, Shape, TimeSettings
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import Range, parse, specs
from graphrec.settings.resolve import find_preset, read_config

logger = logging.getLogger(__name__)

Config = str | Path | Mapping[str, Any] | None

# For each input that a model may need: its name in a message, and the option that gives it.
_INPUTS = {
    "time": ("times", "time_col"),
    "weight": ("weights", "weight_col"),
    "label": ("labels", "label_col"),
    "features": ("features", "item_features"),
    "relations": ("further edges or node attributes, in a HeteroData", "dataset"),
    "kinds": ("kinds of event", "event_col"),
    "target": ("target events", "target"),
}


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """A model, its settings and its data. Make one with `checked`."""

    model: str
    as_given: ModelName  # its name, class or `file.py:Class`
    model_class: type[Model]
    sources: DataSources
    takes: frozenset[str]  # the inputs that are read for the model, such as `time` or `features`
    given_options: dict[str, Any]
    options: DataOptions  # the given ones, and the defaults of the others
    given_settings: dict[str, Any] = field(default_factory=dict)
    preset_settings: dict[str, Any] = field(default_factory=dict)  # empty if this data has none

    # As `graphrec.train` explains them.
    preset: str = "fast"
    ks: list[int] | None = None
    validate: bool = False
    refit: bool = True
    trending: bool = True

    # What the output folder adds.
    erasures: Erasures = field(default_factory=Erasures)  # the users who were forgotten there
    resumed_settings: dict[str, Any] = field(default_factory=dict)  # the defaults when it began
    # False for a training that an earlier format began. Then a cut in time leaves the ids and their
    # tables whole, no walk picks the half-life, and no fit carries on from an earlier one.
    rewinds: bool = True

    @classmethod
    def checked(
        cls,
        model: ModelName,
        sources: DataSources,
        keywords: Mapping[str, Any],
        config: Config = None,
        among_others: bool = False,
        **choices: Any,
    ) -> Self:
        """Check a call, without its data. `choices` are the fields from `preset` to `trending`.

        `keywords` hold both settings and data options. A model that is compared `among_others` gets
        the same data as they do, even if it cannot use all of it.
        """
        name, model_class = find_model(model)
        takes = frozenset(model_class.needs | model_class.accepts)
        sources = sources.unpacked(model_class.needs, takes)
        if among_others and "features" not in takes:
            takes |= {"features", "text"}  # so that every row ranks the same catalogue

        option_names = specs(DataOptions)
        for_data = {key: value for key, value in keywords.items() if key in option_names}
        for_model = {key: value for key, value in keywords.items() if key not in option_names}
        if not isinstance(config, Mapping):
            config = read_config(config) if config else {}
        given_options = parse(DataOptions, for_data, "data")
        options = DataOptions(**given_options)
        job = cls(
            model=name,
            as_given=model,
            model_class=model_class,
            sources=sources,
            takes=takes,
            given_options=given_options,
            options=options,
            **choices,
        )._with_given_settings({**config, **for_model})

        options.check()
        if job.preset == "plain" and not (job.preset_settings or among_others):
            logger.warning("%s has nothing that %s changes.", name, option("preset", "plain"))
        if sources.features or options.ignore_cols or options.categorical_cols:
            job._require_taken("features")
        if options.weighs_rows and not among_others:
            job._require_taken("weight")
        return job

    def with_settings(self, more: Mapping[str, Any]) -> Self:
        """Add some settings, less any that the others would leave without effect."""
        unused = unused_settings(self.model_class.Settings, {**self.given_settings, **more})
        used = {name: value for name, value in more.items() if name not in unused}
        return self._with_given_settings(self.given_settings | used)

    def settings_for(self, data: Dataset) -> Settings:
        """Lay the caller's settings over the preset or, without one, over defaults for the data."""
        by_time = data.validation_splitter(self.options).name == "time"
        shape = self.model_class.learned_of(data.learnable).shape._replace(timed=by_time)
        defaults = fitted_defaults(self.model_class, shape, self.given_settings)
        base = self.preset_settings or defaults
        if self.preset == "plain":
            shared = self.model_class.plain_defaults(shape, self.given_settings)
            base = defaults | shared | self.preset_settings
        return self.model_class.Settings(**base | self.resumed_settings | self.given_settings)

    def search_space(self, settings: Settings, shape: Shape) -> dict[str, Range]:
        """Say what a search may try. Under `plain`, a trained model keeps the shared recipe."""
        space = self.model_class.search_space(settings, shape)
        if self.preset == "plain" and isinstance(settings, EmbeddingSettings):
            space = {name: space[name] for name in ("lr", "l2") if name in space}
        return {name: span for name, span in space.items() if name not in self.given_settings}

    @property
    def reads(self) -> list[str]:
        """The inputs that the reader must get right. Doubtful times matter only if needed."""
        optional = {"weight"} | ({"time"} - self.model_class.needs)
        return sorted(self.takes - optional)

    def _with_given_settings(self, settings: Mapping[str, Any]) -> Self:
        settings_class = self.model_class.Settings
        given = with_own_loss(settings_class, parse(settings_class, settings, self.model))
        listed_as = self.model_class.preset_name(self.model, settings_class(**given))
        dataset, loss = self.sources.dataset, given.get("loss")
        if "loss" in settings_class(**given).unused():  # then no preset may choose it either
            loss = getattr(settings_class, "loss", None)
        preset = find_preset(self.preset, dataset, listed_as, settings_class, loss)
        if self.preset == "plain" and self.model_class.role == "baseline":
            preset = {}  # without its half-life, `trending` would only be `pop`
        settings_class(**preset | given).check(given)
        return replace(self, given_settings=given, preset_settings=preset)

    def _require_taken(self, needed: str) -> None:
        if needed in self.takes:
            return
        classes = dict(map(find_model, MODELS))
        others = [name for name, each in classes.items() if needed in each.needs | each.accepts]
        noun = _INPUTS[needed][0]
        raise UsageError(f"{self.model} takes no {noun}. These do: {', '.join(others)}.")


def unused_settings(settings_class: type[Settings], given: Mapping[str, Any]) -> dict[str, str]:
    """Name the settings that the `given` ones leave without effect. A user's loss says which."""
    return settings_class(**with_own_loss(settings_class, given)).unused()


def load_data(job: TrainingJob, progress: OnProgress = silent) -> Dataset:
    """Read and split a job's data, and refuse it if it lacks what the model needs."""
    data = read_data(job, progress)
    require_usable_data(job, data)
    return data


def read_data(job: TrainingJob, progress: OnProgress = silent) -> Dataset:
    """Read and split a job's data. A job that only validates never opens a test file."""
    policy = IntakePolicy(job.options, erasures=job.erasures)
    data = load_dataset(job.sources, policy, job.reads, not job.validate, progress)
    pa.default_memory_pool().release_unused()  # torch cannot reuse what reading has freed
    _warn_of_idle_options(job, data)
    if "reading" in data.facts and data.train.label is None:
        warn_if_thin(data.rows.all_kinds.graph())
    return data


def require_usable_data(job: TrainingJob, data: Dataset) -> None:
    """Refuse data that lacks what the model needs, and warn of what the model cannot use."""
    train = data.train
    present = set(train.columns)
    if train.users.features is not None or train.items.features is not None:
        present.add("features")
    if train.relations:
        present.add("relations")
    if train.kind is not None:
        present.add("kinds")
    if train.target:
        present.add("target")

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
    draws_nothing |= job.options.asks_next
    if "split_seed" in given and draws_nothing:
        logger.warning("A cut in time draws nothing, so %s does nothing.", option("split_seed"))
    if not job.trending and data.train.time is None:
        logger.warning("The log has no times, so %s does nothing.", option("trending", False))
    if "encoding" in given and entry_for(job.sources.dataset) and not job.sources.features:
        logger.warning("No file of yours is read, so %s does nothing.", option("encoding"))
