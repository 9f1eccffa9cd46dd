"""Where the parts of a training's data come from."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from graphrec.core.relations import Relations
from graphrec.data.named.catalogue import CATALOGUE, Entry, find_entry
from graphrec.data.read.database import is_url
from graphrec.data.read.source_kinds import parts_of, recbole_files
from graphrec.data.schema.relations import features_in, without_node_features, without_relations
from graphrec.errors import UsageError, option

logger = logging.getLogger(__name__)


def entry_for(source: Any) -> Entry | None:
    """Look up a source in the catalogue of named data sets. Return None for a user's own data."""
    source, *others = parts_of(source)
    if others or not isinstance(source, str) or is_url(source):
        return None
    if source not in CATALOGUE and Path(source).exists():
        return None
    looks_like_a_name = not Path(source).suffix and Path(source).name == source
    return find_entry(source) if looks_like_a_name else None


@dataclass(frozen=True)
class DataSources:
    """The data as the caller gave it: names, files, URLs or objects."""

    dataset: Any
    test: Any = None
    valid: Any = None
    features: dict[str, Any] = field(default_factory=dict)  # tables for `user` and `item`
    relations: Relations | None = None  # the rest of a `HeteroData` that `dataset` was taken from

    @classmethod
    def of(
        cls,
        dataset: Any,
        test: Any = None,
        valid: Any = None,
        user_features: Any = None,
        item_features: Any = None,
    ) -> Self:
        tables = {"user": user_features, "item": item_features}
        features = {side: table for side, table in tables.items() if table is not None}
        return cls(dataset, test, valid, features)

    @property
    def own(self) -> list[Any]:
        """The user's input files, which no output may replace."""
        dataset = None if entry_for(self.dataset) else self.dataset
        return [dataset, self.test, self.valid, *self.features.values()]

    def unpacked(self, needs: Collection[str], takes: Collection[str]) -> Self:
        """Take out of a graph, or of a RecBole folder, the parts that a model can use."""
        if (files := recbole_files(self.dataset)) and not entry_for(self.dataset):
            # Features would change a ranking model's figures from those that are published.
            unasked = "features" in needs or ("features" in takes and "text" not in takes)
            return self._from_folder(files, unasked)
        graph, relations, tables = self.dataset, None, dict[str, Any]()
        if "relations" in takes:
            graph, relations = without_relations(graph)
        if "features" in takes and "label" not in takes:
            graph, tables = without_node_features(graph, skip=self.features)
            if self.relations and "relations" not in takes:
                tables = features_in(self.relations)
        relations = relations or self.relations
        return replace(self, dataset=graph, features=tables | self.features, relations=relations)

    def _from_folder(self, files: dict[str, Any], with_features: bool) -> Self:
        for part in ("test", "valid"):
            if part in files and getattr(self, part) is not None:
                raise UsageError(f"The folder has {files[part].name}, so leave {option(part)} out.")
        features = dict(self.features)
        for side in ("user", "item"):
            file = files.pop(f".{side}", None)
            if file and with_features:
                features.setdefault(side, file)
            elif file and side not in features:
                flag = option(f"{side}_features")
                logger.info("%s is read only if you give it as %s.", file.name, flag)
        parts = files.pop("train"), files.pop("test", self.test), files.pop("valid", self.valid)
        if files:
            logger.warning("Not used: %s.", ", ".join(file.name for file in files.values()))
        return type(self)(*parts, features)
