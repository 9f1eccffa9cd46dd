"""What a caller asked to train, checked before any data is read."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from graphrec.data.dataset import Dataset
from graphrec.data.examples import Examples, positives
from graphrec.data.inspection import warn_if_thin
from graphrec.data.loading import load_dataset
from graphrec.errors import UsageError
from graphrec.models.table import ModelName, find_model
from graphrec.progress import OnProgress, silent
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse
from graphrec.settings.fitted import Shape
from graphrec.settings.models import FieldSettings, Settings
from graphrec.settings.resolve import find_preset, read_config, resolve
from graphrec.training.fitting import Fitter

Config = str | Path | Mapping[str, Any] | None


class Request:
    """A model, its data, and `keywords`: its settings and the options for reading the data."""

    def __init__(
        self,
        model: ModelName,
        dataset: Any,
        keywords: Mapping[str, Any],
        preset: str = "fast",
        config: Config = None,
        user_features: Any = None,
        item_features: Any = None,
    ) -> None:
        self.model, self.spec = find_model(model)
        self.dataset = dataset
        kind, names = self.spec.settings, {field.name for field in fields(DataOptions)}
        for_data = {key: value for key, value in keywords.items() if key in names}
        for_model = {key: value for key, value in keywords.items() if key not in names}
        configured = (
            config if isinstance(config, Mapping) else read_config(config) if config else {}
        )
        self.given_options = parse(DataOptions, for_data, "data")
        self.options = DataOptions(**self.given_options)
        self.given = parse(kind, {**configured, **for_model}, self.model)
        self.preset = find_preset(preset, dataset, self.model, kind, self.given)
        kind(**{**self.preset, **self.given}).check(self.given)

        tables = {"user": user_features, "item": item_features}
        self.features = {side: table for side, table in tables.items() if table is not None}
        self.clicks = issubclass(kind, FieldSettings)
        columns = self.options.ignore_cols or self.options.categorical_cols
        if not self.clicks and (self.features or columns):
            raise UsageError(f"{self.model} takes no features. lr, fm, wide-deep and deepfm do.")

    def load(self, test: Any, open_test: bool, progress: OnProgress = silent) -> Dataset:
        data = load_dataset(
            self.dataset,
            self.options,
            test,
            clicks=self.clicks,
            features=self.features,
            open_test=open_test,
            progress=progress,
        )
        if "reading" in data.facts and not isinstance(data.train, Examples):
            warn_if_thin(positives(data.rows))
        return data

    def settings_for(self, data: Dataset) -> Settings:
        rows = data.train
        shape = Shape(len(rows.users), len(rows.items), len(rows), isinstance(rows, Examples))
        return resolve(self.spec.settings, self.preset, self.given, shape)

    def fitter(self, data: Dataset, device: torch.device, progress: OnProgress = silent) -> Fitter:
        settings, categorical = self.settings_for(data), self.options.categorical_cols
        return Fitter(self.spec, settings, device, data.features, categorical, None, progress)
