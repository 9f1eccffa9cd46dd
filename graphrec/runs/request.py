"""What a caller asked to train, checked before any data is read."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from graphrec.core.model import fitted_defaults
from graphrec.data.dataset import Dataset
from graphrec.data.erasures import Erasures
from graphrec.data.inspection import warn_if_thin
from graphrec.data.loading import entry_for, load_dataset
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.models.registry import MODELS, ModelName, find_model
from graphrec.models.room import device_with_room
from graphrec.progress import OnProgress, silent
from graphrec.runs.parts import Parts
from graphrec.runs.sources import Sources
from graphrec.runs.stages import Stages
from graphrec.settings.base import Settings, TimeSettings
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse, specs
from graphrec.settings.resolve import added_since, find_preset, read_config

logger = logging.getLogger(__name__)

Config = str | Path | Mapping[str, Any] | None

_INPUTS = {
    "time": ("times", "time_col"),
    "weight": ("weights", "weight_col"),
    "label": ("labels", "label_col"),
    "features": ("features", "item_features"),
    "relations": ("further edges or node attributes, in a HeteroData", "dataset"),
}


class Request:
    """A model, its data, and `keywords`: its settings and the options for reading the data.

    `among_others`, it gets the same data as other models do, whether or not it can use it all.
    """

    def __init__(
        self,
        model: ModelName,
        sources: Sources,
        keywords: Mapping[str, Any],
        preset: str = "fast",
        config: Config = None,
        among_others: bool = False,
        trending: bool = True,
    ) -> None:
        self.model, self.kind = find_model(model)
        self.takes, self.preset_name = self.kind.needs | self.kind.accepts, preset
        self.sources = sources.unpacked(self.kind.needs, self.takes)
        names = specs(DataOptions)
        for_data = {key: value for key, value in keywords.items() if key in names}
        for_model = {key: value for key, value in keywords.items() if key not in names}
        configured = (
            config if isinstance(config, Mapping) else read_config(config) if config else {}
        )
        self.given_options = parse(DataOptions, for_data, "data")
        self.options = DataOptions(**self.given_options)
        self.inherited: dict[str, Any] = {}  # from the training that is resumed
        self.trending, self.rewinds, self.erasures = trending, True, Erasures()
        self._give({**configured, **for_model})

        options = self.options
        _ = options.shares, options.monitored  # which refuse a wrong spelling
        options.require_one_meaning()
        if among_others and "features" not in self.takes:
            self.takes |= {"features", "text"}
        if self.sources.features or options.ignore_cols or options.categorical_cols:
            self._require_taken("features")
        if options.weighs_rows and not among_others:
            self._require_taken("weight")

    def _give(self, settings: Mapping[str, Any]) -> None:
        kind = self.kind.Settings
        self.given = parse(kind, settings, self.model)
        listed_as, loss = (
            self.kind.preset_name(self.model, kind(**self.given)),
            self.given.get("loss"),
        )
        self.preset = find_preset(self.preset_name, self.sources.dataset, listed_as, kind, loss)
        kind(**{**self.preset, **self.given}).check(self.given)

    def with_settings(self, more: Mapping[str, Any]) -> "Request":
        """The request with these settings too, less any that would then have no effect."""
        other, idle = copy.copy(self), self.kind.Settings(**self.given | dict(more)).unused()
        other._give(self.given | {key: value for key, value in more.items() if key not in idle})
        return other

    def _require_taken(self, what: str) -> None:
        if what not in self.takes:
            kinds = dict(map(find_model, MODELS))
            others = [name for name, kind in kinds.items() if what in kind.needs | kind.accepts]
            raise UsageError(
                f"{self.model} takes no {_INPUTS[what][0]}. These do: {', '.join(others)}."
            )

    @property
    def reads(self) -> list[str]:
        """What the reader must know of the model. Doubtful times are an error only if needed."""
        return sorted(self.takes - {"weight"} - ({"time"} - self.kind.needs))

    def load(self, open_test: bool, progress: OnProgress = silent) -> Dataset:
        data = self.read(open_test, progress)
        self.require_fitting(data)
        return data

    def read(self, open_test: bool, progress: OnProgress = silent) -> Dataset:
        sources = self.sources
        data = load_dataset(
            sources.dataset,
            self.options,
            sources.test,
            valid=sources.valid,
            relations=sources.relations if "relations" in self.takes else None,
            takes=self.reads,
            features=sources.features,
            open_test=open_test,
            erasures=self.erasures,
            progress=progress,
        )
        pa.default_memory_pool().release_unused()  # torch cannot reuse what reading has freed
        self._warn_of_idle_options(data)
        if "reading" in data.facts and data.train.label is None:
            warn_if_thin(data.rows.graph())
        return data

    def require_fitting(self, data: Dataset) -> None:
        """Refuse data that lacks what the model needs, and warn of what the model cannot use."""
        has = {*data.train.columns, *(["features"] if data.feature_checksums() else [])}
        has |= {"relations"} if data.train.relations else set()
        for need in sorted(self.kind.needs - has):
            what, source = _INPUTS[need]
            raise GraphrecError(
                f"{self.model} needs {what}, and {data.name} gives none. If it has them, name "
                f"them with {option(source)}."
            )
        for name in ("half_life", "trend"):
            timed = issubclass(self.kind.Settings, TimeSettings) and self.given.get(name)
            if timed and "time" not in has:
                raise GraphrecError(
                    f"{option(name)} needs times, and {data.name} gives none. If it has them, "
                    f"name them with {option('time_col')}."
                )
        if self.sources.relations and "relations" not in self.takes:
            used = "interactions and features" if self.sources.features else "interactions"
            logger.warning("%s uses the graph's %s, and nothing else of it.", self.model, used)
        if "weight" in has - self.takes:
            logger.warning("%s takes no weights, so each interaction counts as 1.", self.model)

    def _warn_of_idle_options(self, data: Dataset) -> None:
        given = self.given_options
        by_time = data.split == "time" and self.options.validation_split != "random"
        if "split_seed" in given and by_time:
            logger.warning("A cut in time draws nothing, so %s does nothing.", option("split_seed"))
        if not self.trending and data.train.time is None:
            logger.warning("The log has no times, so %s does nothing.", option("trending", False))
        if "encoding" in given and entry_for(self.sources.dataset) and not self.sources.features:
            logger.warning("No file of yours is read, so %s does nothing.", option("encoding"))

    def carry_on(self, earlier: Mapping[str, Any]) -> None:
        """To resume a training, keep what was usual when it began, and not what is today."""
        if earlier.get("model") != self.model:
            return
        kind = self.kind.Settings
        self.inherited = added_since(kind, earlier)
        split = earlier.get("split", [""])[0]
        self.rewinds = earlier.get("rewinds", False)
        if "rewinds" not in earlier and split == "random":  # as a log with few users then was
            self.options = replace(self.options, split=self.options.split or "random")
        if "events" not in earlier:  # format 1, which had other defaults and validated at random
            self.inherited |= {name: earlier[name] for name in specs(kind) if name in earlier}
            self.trending = False
            if split == "time" and not self.options.validation_split:
                self.options = replace(self.options, validation_split="random")
        self.inherited = parse(kind, self.inherited, "stored")

    def settings_for(self, data: Dataset) -> Settings:
        """What the user gave, over the preset or, without one, over defaults that fit the data."""
        timed = data.validation_splitter(self.options).name == "time"
        shape = data.learnable.shape._replace(timed=timed)
        fitted = fitted_defaults(self.kind, shape, self.given)  # it may refuse the data
        return self.kind.Settings(**(self.preset or fitted) | self.inherited | self.given)

    def stages(
        self,
        data: Dataset,
        device: torch.device,
        ks: list[int] | None = None,
        validate: bool = False,
        refit: bool = True,
        progress: OnProgress = silent,
        or_cpu: bool = False,
    ) -> Stages:
        settings = self.settings_for(data)
        if or_cpu:
            largest = data.rows if refit and not validate else data.train
            device = device_with_room(self.kind, settings, largest, device)
        validates = settings.needs_validation
        parts = Parts(data, self.options, device, validates, ks, validate, self.rewinds)
        refit = refit and not validate
        return Stages(self.kind, settings, parts, refit, progress, trending=self.trending)
