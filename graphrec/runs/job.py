"""What the caller asked to train. Every usage error is raised here, before any data is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from graphrec.core.model import Model, fitted_defaults
from graphrec.data.dataset import Dataset
from graphrec.data.erasures import Erasures
from graphrec.data.intake import IntakePolicy
from graphrec.data.sources import DataSources
from graphrec.errors import UsageError, require_bools
from graphrec.models.own_code import with_own_loss
from graphrec.models.registry import MODELS, ModelName, find_model
from graphrec.settings.base import Settings
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse, specs
from graphrec.settings.resolve import find_preset, read_config

Config = str | Path | Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Procedure:
    """How a model is to be trained and measured. `graphrec.train` explains the first six.

    Attributes:
        among_others: The model is a row of a comparison. It then gets the same data as the other
            rows, even if it cannot use all of it.
    """

    preset: str = "fast"
    config: Config = None
    ks: list[int] | None = None
    validate: bool = False
    refit: bool = True
    trending: bool = True
    among_others: bool = False

    def __post_init__(self) -> None:
        require_bools(validate=self.validate, refit=self.refit, trending=self.trending)


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """A model, its settings and its data. Make one with `checked`.

    Attributes:
        model: The model's name.
        as_given: Its name, class or `file.py:Class`, as the caller gave it.
        takes: The inputs that are read for it, such as `time` or `features`.
        given_options: The data options that the caller gave.
        options: All data options, with the defaults of the others.
        given_settings: The settings that the caller gave.
        preset_settings: Those of the preset. They are empty if it has none for this data.
        resumed_settings: Those that a resumed training must keep, whatever today's defaults are.
        rewinds: Whether a validation cut in time also rewinds the ids and their tables. It is
            false only to resume a training that began without doing so.
        erasures: The users who were forgotten in the output folder, and so must stay out.
    """

    model: str
    as_given: ModelName
    model_class: type[Model]
    procedure: Procedure
    sources: DataSources
    takes: frozenset[str]
    given_options: dict[str, Any]
    options: DataOptions
    given_settings: dict[str, Any] = field(default_factory=dict)
    preset_settings: dict[str, Any] = field(default_factory=dict)
    resumed_settings: dict[str, Any] = field(default_factory=dict)
    rewinds: bool = True
    erasures: Erasures = field(default_factory=Erasures)

    @classmethod
    def checked(
        cls,
        model: ModelName,
        sources: DataSources,
        keywords: Mapping[str, Any],
        procedure: Procedure | None = None,
    ) -> Self:
        """Check a call. Its `keywords` hold both the model's settings and the data options."""
        procedure = procedure or Procedure()
        name, model_class = find_model(model)
        takes = frozenset(model_class.needs | model_class.accepts)
        sources = sources.unpacked(model_class.needs, takes)
        if procedure.among_others and "features" not in takes:
            takes |= {"features", "text"}  # so that every row ranks the same catalogue

        option_names = specs(DataOptions)
        options = {key: value for key, value in keywords.items() if key in option_names}
        settings = {key: value for key, value in keywords.items() if key not in option_names}
        given_options = parse(DataOptions, options, "data")
        job = cls(
            model=name,
            as_given=model,
            model_class=model_class,
            procedure=procedure,
            sources=sources,
            takes=takes,
            given_options=given_options,
            options=DataOptions(**given_options),
        )
        job = job._with_given_settings(_settings_in(procedure.config) | settings)
        job._require_usable_options()
        return job

    def with_settings(self, more: Mapping[str, Any]) -> Self:
        """Add some settings, less any that the others would leave without effect."""
        unused = self.model_class.Settings(**self.given_settings | dict(more)).unused()
        used = {name: value for name, value in more.items() if name not in unused}
        return self._with_given_settings(self.given_settings | used)

    def settings_for(self, data: Dataset) -> Settings:
        """Lay the caller's settings over the preset or, without one, over defaults for the data."""
        by_time = data.validation_splitter(self.options).name == "time"
        shape = data.learnable.shape._replace(timed=by_time)
        defaults = fitted_defaults(self.model_class, shape, self.given_settings)
        base = self.preset_settings or defaults
        return self.model_class.Settings(**base | self.resumed_settings | self.given_settings)

    @property
    def policy(self) -> IntakePolicy:
        """The rules by which rows are admitted."""
        return IntakePolicy(self.options, erasures=self.erasures)

    @property
    def reads(self) -> list[str]:
        """The inputs that the reader must get right. Doubtful times matter only if needed."""
        optional = {"weight"} | ({"time"} - self.model_class.needs)
        return sorted(self.takes - optional)

    def _with_given_settings(self, settings: Mapping[str, Any]) -> Self:
        settings_class = self.model_class.Settings
        given = with_own_loss(settings_class, parse(settings_class, settings, self.model))
        listed_as = self.model_class.preset_name(self.model, settings_class(**given))
        preset = find_preset(
            self.procedure.preset,
            self.sources.dataset,
            listed_as,
            settings_class,
            given.get("loss"),
        )
        settings_class(**preset | given).check(given)
        return replace(self, given_settings=given, preset_settings=preset)

    def _require_usable_options(self) -> None:
        options = self.options
        options.check()
        if self.sources.features or options.ignore_cols or options.categorical_cols:
            self._require_taken("features", "features")
        if options.weighs_rows and not self.procedure.among_others:
            self._require_taken("weight", "weights")

    def _require_taken(self, needed: str, noun: str) -> None:
        if needed in self.takes:
            return
        classes = dict(map(find_model, MODELS))
        others = [name for name, each in classes.items() if needed in each.needs | each.accepts]
        raise UsageError(f"{self.model} takes no {noun}. These do: {', '.join(others)}.")


def _settings_in(config: Config) -> dict[str, Any]:
    if isinstance(config, Mapping):
        return dict(config)
    return read_config(config) if config else {}
